//! A repair, fully spelled out before anything is done.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Step;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Stops no workload, takes no working network away, and deletes only what is dead or can be fetched again.
    Safe,
    Disruptive,
}

impl fmt::Display for Grade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Safe => "safe",
            Self::Disruptive => "disruptive",
        })
    }
}

/// `actions::plan` makes one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    /// The checks that it repairs, the cause first. Permission has to cover all of them.
    pub checks: Vec<String>,
    pub grade: Grade,
    pub steps: Vec<Step>,
    /// Why it must not run in the node's present state, whatever the permission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
}

impl Plan {
    /// The first reason given stays.
    #[must_use]
    pub fn blocked_by(mut self, reason: Option<String>) -> Self {
        self.blocked = self.blocked.or(reason.map(|reason| text::clean(&reason)));
        self
    }

    /// The check of the cause.
    pub fn check(&self) -> &str {
        self.checks.first().map_or("", String::as_str)
    }

    pub fn shares_a_check_with(&self, other: &Self) -> bool {
        self.checks.iter().any(|check| other.checks.contains(check))
    }
}

/// "safe plan 7cb44e6c for network.bridge-address". Every release reads this form in a Lease.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} plan {} for {}", self.grade, self.id, self.check())
    }
}
