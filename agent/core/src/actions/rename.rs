//! Renames a CNI config, so that the runtime no longer loads it.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

impl Change for Rename {
    fn words(&self) -> String {
        format!("rename {} to {}", self.from, self.to)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let files = &snapshot.cni.need()?.files;
        if files.iter().any(|file| file.path != self.from && file.config.is_ok()) {
            return Ok(());
        }
        unknown(format!("without {} the node would have no CNI config", self.from))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().rename(&self.from, &self.to).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        if snapshot.cni.need()?.files.iter().any(|file| file.path == self.from) {
            return unknown(format!("{} is still there", self.from));
        }
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::by(Self {
            from: self.to.clone(),
            to: self.from.clone(),
        })
    }
}
