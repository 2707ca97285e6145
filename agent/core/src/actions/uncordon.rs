//! Lifts the cordon of this plan.

use serde::{Deserialize, Serialize};

use super::{Change, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Uncordon;

impl Change for Uncordon {
    fn words(&self) -> String {
        "uncordon the Node".into()
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Uncordons
    }

    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.uncordon().await?;
        Ok(Performed::Done)
    }

    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
