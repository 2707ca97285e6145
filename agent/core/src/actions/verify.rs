//! Fails the plan unless a goal comes to hold, together with the results of the steps before it.

use serde::{Deserialize, Serialize};

use super::{Change, Goal, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verify(pub Goal);

impl Change for Verify {
    fn words(&self) -> String {
        format!("verify that {}", self.0)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Verifies(&self.0)
    }

    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    /// The waiting is the executor's.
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
