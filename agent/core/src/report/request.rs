//! What a workstation can ask of an agent through its Node, and what the agent answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::Run;
use crate::model::Repair;

pub const SCHEMA: u32 = 1;
/// An undo that nobody waits for any more must not run when its agent comes back.
pub const LIFE: Duration = Duration::from_mins(2);

/// The value of the annotation `ops.nodetend.io/request`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request<Question = Ask> {
    pub schema: u32,
    /// The answer repeats it.
    pub id: String,
    pub ask: Question,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Snapshot,
    /// What would hold this plan back if it were approved now.
    Obstacles {
        plan: String,
    },
    Undo {
        plan: String,
        without_drain: bool,
        dry_run: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub reply: Reply,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Refused(String),
    /// As JSON, which a workstation of another release passes on whole.
    Snapshot(String),
    Obstacles(Box<Prospect>),
    /// The undo that has begun, or that would.
    Undo(Box<Run>),
}

/// How a plan would fare if it were approved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prospect {
    pub check: String,
    /// The finding that it repairs.
    pub summary: String,
    pub repair: Repair,
    /// These last until someone acts.
    pub obstacles: Vec<String>,
    /// The halted checks among those.
    pub halted: Vec<String>,
    /// This passes when another node's repair ends.
    pub wait: Option<String>,
    /// What it would cost that its steps do not show.
    #[serde(default)]
    pub caution: Option<String>,
    /// Each pod whose eviction would cause downtime, with the reason. An approval that accepts downtime overrides these.
    #[serde(default)]
    pub at_risk: Vec<String>,
}
