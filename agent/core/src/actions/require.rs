//! Gives the plan up unless a goal holds.

use serde::{Deserialize, Serialize};

use super::{Change, Goal, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Require(pub Goal);

impl Change for Require {
    fn words(&self) -> String {
        format!("make sure that {}", self.0)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Requires
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        self.0.met(snapshot, None, snapshot.node.seen())
    }

    async fn perform(&self, _: &impl Machine) -> StepResult {
        Ok(Performed::Done)
    }

    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
