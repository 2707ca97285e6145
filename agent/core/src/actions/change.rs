//! What every action has to say about itself. No method has a default, so the compiler finds a forgotten one.

use super::{Action, Goal, Machine, Service, StepError};
use crate::model::{NoVerdict, Snapshot};

#[expect(
    async_fn_in_trait,
    reason = "the agent's loop has one thread, so no future has to be Send"
)]
pub trait Change {
    /// What it does, as an instruction: "remove 10.244.0.1/24 from cni0".
    fn words(&self) -> String;

    fn nature(&self) -> Nature<'_>;

    /// What has to be true just before it runs. An undo does not ask.
    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict>;

    /// Has to be harmless to repeat, since a kill may come between it and its journal entry.
    async fn perform(&self, machine: &impl Machine) -> StepResult;

    /// What has to be true once it has run. Every later verification asks.
    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict>;

    fn undo(&self) -> Undo;
}

/// What the executor has to know of an action.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Nature<'a> {
    /// Changes nothing. Its guard is all there is to it.
    Requires,
    /// Changes nothing. The plan fails unless the goal comes to hold.
    Verifies(&'a Goal),
    Cordons,
    /// Waits for the plan's verdict, on which it depends.
    Uncordons,
    /// Makes the plan disruptive.
    Evicts,
    /// Removes what is dead. If that fails, the node is no worse off.
    Deletes,
    Reconfigures,
    /// Changes what the kubelet's unit starts. The rollback watchdog reverts that if the agent dies.
    RepointsKubelet,
    /// The service then has to come back and stay up.
    Restarts(Service),
}

impl Nature<'_> {
    /// The service for which a rollback checkpoint has to be armed before the action runs.
    pub fn get_protected_service(self) -> Option<Service> {
        match self {
            Self::RepointsKubelet => Some(Service::Kubelet),
            Self::Restarts(service @ (Service::Kubelet | Service::Runtime)) => Some(service),
            _ => None,
        }
    }

    /// Whether it needs the Node's permission.
    pub fn is_change(self) -> bool {
        match self {
            Self::Requires | Self::Verifies(_) | Self::Uncordons => false,
            Self::Cordons
            | Self::Evicts
            | Self::Deletes
            | Self::Reconfigures
            | Self::RepointsKubelet
            | Self::Restarts(_) => true,
        }
    }

    /// Whether its failure speaks against the repair itself, and not only against this attempt.
    pub fn failure_is_the_repairs(self) -> bool {
        match self {
            Self::Requires | Self::Cordons | Self::Uncordons | Self::Evicts | Self::Deletes => false,
            Self::Verifies(_) | Self::Reconfigures | Self::RepointsKubelet | Self::Restarts(_) => true,
        }
    }
}

pub enum Undo {
    By(Vec<Action>),
    Unneeded,
    Impossible,
}

impl Undo {
    pub fn by(action: impl Into<Action>) -> Self {
        Self::By(vec![action.into()])
    }
}

pub type StepResult = Result<Performed, StepError>;

#[derive(Debug, Clone, PartialEq)]
pub enum Performed {
    Done,
    /// Done, with a line for the history.
    Noted(String),
    /// `rest` finishes it later, if the plan is still allowed then.
    Partly {
        rest: Box<Action>,
        /// What it waits for.
        reason: String,
        progress: StepProgress,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StepProgress {
    /// Part of the step was completed, which restarts its timeout.
    Advanced,
    Waiting,
    /// What the step has done so far causes harm. It is given up if that lasts.
    Stalled,
}
