//! Removes unused images that can be pulled again, until enough is free.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, SpaceGoal};
use crate::text::list;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoveImages {
    /// IDs with names, least recently used first.
    pub images: Vec<(String, String)>,
    pub until: SpaceGoal,
}

impl Change for RemoveImages {
    fn words(&self) -> String {
        let names = list(self.images.iter().map(|(_, name)| name));
        format!("until {}, remove unused images {names}", self.until)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Deletes
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        snapshot.disks.need()?;
        snapshot.runtime.need().map(drop)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine
            .host()
            .remove_images(&self.images, &self.until)
            .await
            .map(Performed::Noted)
    }

    /// It may stop early and keeps what is in use, so only the free space counts.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
