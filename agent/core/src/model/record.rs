//! One run of a plan, as the journal keeps it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{IpFamily, Plan, Step};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub plan: Plan,
    /// The annotation or policy that allowed it.
    pub allowed_by: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// How many steps were begun. The last of them may not have happened.
    pub begun: usize,
    /// What takes those steps back, in the order in which to run it.
    pub undo: Vec<Step>,
    /// Set while undoing: how the run ends if the undo works.
    pub undoing: Option<Outcome>,
    /// Unset while the run is open.
    pub outcome: Option<Outcome>,
    pub notes: Vec<String>,
    /// Whether the API still has to hear of the end: an uncordon, a halt, a slot to release.
    pub owes_api: bool,
    /// Missing for an undo by hand, and in what the first release wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted: Option<Admitted>,
    /// For an undo by hand, the plan that it takes back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
    /// The user who approved it or asked for the undo, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Set while the current step waits for something outside the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Box<Waiting>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: String,
    pub since: Timestamp,
    /// When the step is given up unless it makes progress.
    pub timeout_at: Timestamp,
}

/// The times are absolute, so that the text in the Node's report does not change while the wait lasts.
impl std::fmt::Display for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [since, timeout_at] = [self.since, self.timeout_at].map(|time| time.strftime("%TZ"));
        write!(f, "{} since {since}; timeout at {timeout_at}", self.reason)
    }
}

/// How far a run has got, in short.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// For an undo, the plan that it takes back.
    pub plan: String,
    pub check: String,
    /// As `history` names it.
    pub outcome: String,
    /// "step 2 of 5: …", while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
}

/// Why a journal that could be read cannot be used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct JournalFault {
    pub path: String,
    pub problem: String,
}

/// How things stood when the plan was let in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are independent facts of a stored format"
)]
pub struct Admitted {
    pub node_uid: String,
    pub node_ready: bool,
    /// A Node stays Ready for up to 50 s after its kubelet has stopped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kubelet_down: bool,
    /// The fleet's Leases that the run holds.
    pub leases: Vec<String>,
    /// Whether the other nodes wait for this run's verdict.
    pub canary: bool,
    /// Whether its approval allows the evictions that cause downtime.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepts_downtime: bool,
    /// Cleared when the run ends.
    #[serde(skip_serializing_if = "Baseline::is_empty")]
    pub baseline: Box<Baseline>,
}

/// What worked at admission. The final verification fails if any of it has stopped working.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    pub passing_checks: Vec<String>,
    pub default_routes: Vec<IpFamily>,
    /// As `Pod::local_uid` returns them.
    pub running_pods: Vec<String>,
}

impl Baseline {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Repaired,
    /// Every step worked, but too little space came free.
    Insufficient,
    /// Stopped for a reason that is no fault of the repair. Undone, unless its Node was deleted after the last change.
    Abandoned,
    /// The agent was stopped or killed midway, and the plan undone.
    Interrupted,
    /// A step or the verification failed, and the plan was undone.
    RolledBack,
    /// A step or the verification failed, and there was nothing that could be undone.
    Failed,
    UndoFailed,
    /// Taken back with `nodetend undo`.
    Undone,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Repaired,
        Self::Insufficient,
        Self::Abandoned,
        Self::Interrupted,
        Self::RolledBack,
        Self::Failed,
        Self::UndoFailed,
        Self::Undone,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Repaired => "repaired",
            Self::Insufficient => "insufficient",
            Self::Abandoned => "abandoned",
            Self::Interrupted => "interrupted",
            Self::RolledBack => "rolled_back",
            Self::Failed => "failed",
            Self::UndoFailed => "undo_failed",
            Self::Undone => "undone",
        }
    }

    /// Whether it casts doubt on the repair itself, so that no other node should try it.
    pub fn halts_fleet(self) -> bool {
        matches!(self, Self::RolledBack | Self::Failed | Self::UndoFailed)
    }

    /// Whether the node may be broken now, so that no pod should be sent there.
    pub fn keeps_cordon(self) -> bool {
        matches!(self, Self::Failed | Self::UndoFailed)
    }
}

impl Record {
    pub fn new(plan: Plan, allowed_by: String, now: Timestamp) -> Self {
        Self {
            plan,
            allowed_by,
            started_at: now,
            finished_at: None,
            begun: 0,
            undo: Vec::new(),
            undoing: None,
            outcome: None,
            notes: Vec::new(),
            owes_api: true,
            admitted: None,
            undoes: None,
            by: None,
            waiting: None,
        }
    }

    /// Its outcome's name, or what it is doing.
    pub fn state(&self) -> &'static str {
        match (self.outcome, self.undoing) {
            (Some(outcome), _) => outcome.name(),
            (None, Some(_)) => "undoing",
            (None, None) => "running",
        }
    }

    pub fn accepts_downtime(&self) -> bool {
        self.admitted.as_ref().is_some_and(|admitted| admitted.accepts_downtime)
    }

    pub fn settled(&self) -> bool {
        self.outcome.is_some() && !self.owes_api
    }
}
