//! Keeps new pods off the Node.

use serde::{Deserialize, Serialize};

use super::{Change, Machine, Nature, Performed, StepResult, Uncordon, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cordon;

impl Change for Cordon {
    fn words(&self) -> String {
        "cordon the Node".into()
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Cordons
    }

    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.cordon().await?;
        Ok(Performed::Done)
    }

    /// An operator may lift it at any time, which is no failure of the repair.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::by(Uncordon)
    }
}
