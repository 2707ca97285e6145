//! Has systemd read its unit files again.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReloadSystemd;

impl Change for ReloadSystemd {
    fn words(&self) -> String {
        "reload systemd".into()
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        snapshot.unit.need().map(drop)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().reload_systemd().await?;
        Ok(Performed::Done)
    }

    /// systemd also asks for a reload when any other unit changes, so its flag proves nothing.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
