//! What passes between the executor and whoever drives it. Each effect is answered by one event.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::actions::{Action, Review, Service, StepResult};
use crate::config::Config;
use crate::model::{FleetLease, Node, Plan, Pod, Record, Report, Snapshot};
use crate::policy::{Fleet, Withheld};

/// The clocks and the config at the moment of an event.
#[derive(Clone, Copy)]
pub struct Now<'a> {
    pub wall: Timestamp,
    /// A steady clock. Every wait is measured on it, so that a step of the wall clock ends none.
    pub uptime: Duration,
    pub config: &'a Config,
}

#[derive(Debug, Clone)]
#[expect(
    clippy::large_enum_variant,
    reason = "one exists at a time, and it is consumed at once"
)]
pub enum Task {
    /// Run the plan if the Node and the fleet allow it.
    Attempt(Attempt),
    /// Finish the journal's open or unsettled record. An undo by hand starts as such a record.
    Resume(Record),
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub plan: Plan,
    pub control_plane: bool,
    pub history: Vec<Record>,
    /// Decide everything, and write nothing.
    pub dry_run: bool,
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// Read the node afresh and run the checks.
    Inspect,
    ReadNode,
    ReadLeases,
    ReadCluster,
    /// Ask the API whether these credentials, the disruption budgets and the other Nodes would let the plan through.
    Rehearse(Plan),
    Write(ApiWrite),
    /// Put the record into the journal: as a new one the first time, and from then on in its place.
    Save(Record),
    Perform(Action),
    /// Save the service's last working settings on the host, and start the watchdog that restores them without an agent.
    ArmRollback(Service),
    DisarmRollback,
    Sleep(Duration),
    /// The task is over. No event follows.
    Finish(Ending),
}

#[derive(Debug, Clone, PartialEq)]
pub enum ApiWrite {
    Lease(FleetLease),
    /// Remove the approval, if the Node still has this version.
    SpendApproval {
        node: Box<Node>,
        version: String,
    },
    /// Remove our mark and leave the cordon, which is the operator's from then on.
    HandOverCordon,
}

#[derive(Debug, Clone)]
pub enum Event {
    Inspected(Inspection),
    /// `None` if the API has no such Node.
    NodeRead(Result<Option<Node>, ApiFailure>),
    LeasesRead(Result<Fleet, ApiFailure>),
    ClusterRead(Result<Cluster, ApiFailure>),
    Rehearsed(Review),
    Written(Result<(), ApiFailure>),
    Saved(Result<(), String>),
    Performed(StepResult),
    RollbackArmed(Result<(), String>),
    RollbackDisarmed {
        fired: bool,
    },
    Woke,
    /// The agent is asked to stop. This may come in place of the answer to a `Sleep` or a `Perform`, and only once.
    Stop,
}

#[derive(Debug, Clone)]
pub struct Inspection {
    pub snapshot: Arc<Snapshot>,
    pub report: Arc<Report>,
    /// Whether the rollback watchdog has restored files since it was last armed.
    pub rolled_back: bool,
}

/// Straight from the API. The Node is read last, so that its permission is the freshest part.
#[derive(Debug, Clone)]
pub struct Cluster {
    pub fleet: Fleet,
    pub pods: Vec<Pod>,
    pub node: Option<Node>,
    pub node_version: String,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ApiFailure {
    #[error("another write came first")]
    Conflict,
    /// No answer, or a refusal. A write may have happened all the same, or may still happen.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Withheld(Withheld),
    /// If the record is open or unsettled, it has to be resumed.
    Ran(Box<Record>),
}

/// What the driver tells people. It needs no answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Announcement {
    Progress(String),
    Started(Record),
    /// The outcome is known.
    Ended(Record),
    /// The fleet knows it too.
    Settled(Record),
    /// This agent has halted the fleet on behalf of a silent node.
    Halted(String),
}

#[derive(Debug)]
pub struct Output {
    pub announcements: Vec<Announcement>,
    pub effect: Effect,
}
