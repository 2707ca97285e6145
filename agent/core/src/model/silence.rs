//! An operator's word that a finding is known, and is not to alert for a while.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const SILENCE_SCHEMA: u8 = 1;

/// The value of the annotation `silence.nodetend.io/CHECK`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenSilence {
    #[serde(default = "first_schema")]
    pub schema: u8,
    pub until: super::config::Moment,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Empty means all that the check finds. Otherwise a finding with another subject alerts as usual.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
    /// A finding that has become critical alerts again.
    #[serde(default, rename = "unlessCritical", skip_serializing_if = "std::ops::Not::not")]
    pub unless_critical: bool,
}

fn first_schema() -> u8 {
    1
}

/// What a finding shows of its silence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Silenced {
    /// The check that the annotation is named after. That of the cause, for a finding that follows from it.
    pub check: String,
    pub until: Timestamp,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// "silenced until 2027-01-07 13:00Z by alice: the disk is on order".
impl fmt::Display for Silenced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "silenced until {}", self.until.strftime("%F %RZ"))?;
        if let Some(user) = &self.by {
            write!(f, " by {user}")?;
        }
        write!(f, ": {}", self.reason)
    }
}
