//! What has changed on a node, and when.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One thing whose changes go into the timeline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    /// Never a secret.
    pub shown: String,
    /// What tells a change, where `shown` says too little or too much. It may be a secret's digest, so no output has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// When it took this value, if the node says. Otherwise a change counts from when it is noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl Tracked {
    pub fn value(shown: impl Into<String>) -> Self {
        Self {
            shown: shown.into(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn known_by(mut self, identity: impl Into<String>) -> Self {
        self.identity = Some(identity.into());
        self
    }

    #[must_use]
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        self.identity.as_ref().unwrap_or(&self.shown) != other.identity.as_ref().unwrap_or(&other.shown)
    }
}

/// By the name under which an operator knows each.
pub type TrackedItems = BTreeMap<String, Tracked>;

/// Items that are read together, by the name of their group. A group that could not be read is left out.
pub type TrackedGroups = BTreeMap<String, TrackedItems>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TimelineEntry {
    pub at: Timestamp,
    pub what: String,
    /// `None` if it was not there before.
    pub old: Option<String>,
    /// `None` if it is gone.
    pub new: Option<String>,
}
