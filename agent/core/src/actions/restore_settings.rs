//! Returns a restarted service to its last working settings.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, Service, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot};

/// No plan contains this action. The executor runs it first in the rollback of every protected restart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestoreSettings {
    pub service: Service,
}

impl Change for RestoreSettings {
    fn words(&self) -> String {
        format!("restore the last working settings of {}", self.service)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Restarts(self.service)
    }

    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    /// Returns `Performed::Done` if no file had to be restored.
    async fn perform(&self, machine: &impl Machine) -> StepResult {
        let note = machine.host().restore_settings().await?;
        Ok(note.map_or(Performed::Done, Performed::Noted))
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        self.service.uptime(snapshot).map(drop)
    }

    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
