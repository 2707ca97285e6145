//! What the agents of a cluster tell each other through Leases. `policy::fleet` has the rules.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Grade;

/// The slot that a control-plane node takes besides its usual one.
pub const CONTROL_PLANE_LEASE: &str = "control-plane";

pub fn halt_lease(check: &str) -> String {
    format!("halt-{check}")
}

pub fn canary_lease(check: &str) -> String {
    format!("canary-{check}")
}

/// One of the slots that limit how many Nodes have nodetend's taint.
pub fn taint_lease(index: usize) -> String {
    format!("taint-{index}")
}

pub fn is_fleet_lease(name: &str) -> bool {
    name == CONTROL_PLANE_LEASE
        || ["halt-", "canary-", "safe-", "disruptive-"]
            .iter()
            .any(|kind| name.starts_with(kind))
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FleetLease {
    pub name: String,
    /// A write succeeds only if the Lease still has this UID and version. Both are empty for one that is to be created.
    pub uid: String,
    pub version: String,
    /// Empty once released.
    pub holder: String,
    pub renewed_at: Timestamp,
    /// What the holder is doing, or why it halted the fleet.
    pub note: String,
    pub state: LeaseState,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseState {
    #[default]
    Free,
    /// Its holder has changed nothing yet, and has to turn it into `Running` before it does.
    Claimed(Work),
    /// Its holder may have changed its node. Only the holder or an operator frees it.
    Running(Work),
    /// A canary's Lease, once its repair has proved itself.
    Verified {
        grade: Grade,
        /// The kubelet's version, if the repair installed one. It says nothing about another.
        #[serde(default)]
        kubelet: Option<String>,
    },
    /// `node` is where the repair went wrong, which is not the holder if a peer had to write the halt.
    Halt { node: String },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// Empty if the holder did not say.
    pub plan: String,
    /// Empty if the holder did not say, and then it may be any.
    pub checks: Vec<String>,
    /// The holder renews the Lease several times within this.
    pub period: Duration,
}

impl FleetLease {
    pub fn work(&self) -> Option<&Work> {
        match &self.state {
            LeaseState::Claimed(work) | LeaseState::Running(work) => Some(work),
            LeaseState::Free | LeaseState::Verified { .. } | LeaseState::Halt { .. } => None,
        }
    }

    /// The check whose repairs this Lease halts.
    pub fn halts(&self) -> Option<&str> {
        self.name.strip_prefix("halt-")
    }

    /// The check whose canary holds, or has held, this Lease.
    pub fn canary_of(&self) -> Option<&str> {
        self.name.strip_prefix("canary-")
    }

    /// The grade of the repairs that share this slot; `None` for the other kinds of Lease.
    pub fn slot_of(&self) -> Option<Grade> {
        match self.name.split_once('-') {
            Some(("safe", _)) => Some(Grade::Safe),
            Some(("disruptive", _)) => Some(Grade::Disruptive),
            _ => None,
        }
    }
}
