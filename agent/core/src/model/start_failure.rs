//! An error that keeps a pod from starting.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartFailure {
    pub stage: StartStage,
    /// The telling part of the error.
    pub words: String,
    /// The error is of a kind that no pod's spec causes.
    pub surely_the_nodes: bool,
    /// `None` for an error that a pod's status shows as current.
    pub at: Option<Timestamp>,
    /// The last progress that the pod's status shows. The container has not failed like this for longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartStage {
    /// With all that comes before it: the pod's directories, cgroup and local volumes.
    Sandbox,
    Container,
}
