//! One thing that preflight has to say about one node.

use serde::{Deserialize, Serialize};

/// In the order of the report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The kubelet or the runtime does not come back from a restart.
    FailsRestart,
    FailsReboot,
    /// The target's kubelet does not start.
    FailsUpgrade,
    /// The node has a fault that outlasts a restart, so evicted pods could not come back.
    Unhealthy,
    /// It may start, but Kubernetes does not support it.
    Unsupported,
    /// It starts, but warns, or ignores or changes something.
    Note,
    /// Also any effect that only a newer release knows.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Effect {
    pub fn is_problem(self) -> bool {
        self <= Self::Unsupported
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Concern {
    pub effect: Effect,
    /// The same on every node that has this cause.
    pub cause: String,
    pub detail: String,
    /// Shell commands, and remarks that start with "#".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fix: Vec<String>,
}

impl Concern {
    pub(super) fn new(effect: Effect, cause: &str, detail: &str) -> Self {
        Self {
            effect,
            cause: cause.into(),
            detail: detail.into(),
            fix: Vec::new(),
        }
    }

    pub(super) fn unknown(cause: &str, detail: &str) -> Self {
        Self::new(Effect::Unknown, cause, detail)
    }

    #[must_use]
    pub(super) fn advise(mut self, remark: &str) -> Self {
        self.fix.push(format!("# {remark}"));
        self
    }
}
