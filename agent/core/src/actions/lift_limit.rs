//! Raises the live limit of PIDs, file handles or inotify. Unlike that of a kernel table, it can be put back.

use serde::{Deserialize, Serialize};

use super::{Change, Machine, Nature, RaiseLimit, RestoreLimit, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LiftLimit(pub RaiseLimit);

impl Change for LiftLimit {
    fn words(&self) -> String {
        self.0.words()
    }

    fn nature(&self) -> Nature<'_> {
        self.0.nature()
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        self.0.guard(snapshot)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        self.0.perform(machine).await
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        self.0.holds(snapshot)
    }

    fn undo(&self) -> Undo {
        Undo::by(RestoreLimit {
            key: self.0.key.clone(),
            from: self.0.to,
            to: self.0.from,
        })
    }
}
