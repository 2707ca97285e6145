//! Deletes rotated logs and the remains of pods, until enough is free.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, RemovableKind, Selection, Snapshot, SpaceGoal};
use crate::text::list;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoveFiles {
    pub paths: Vec<(RemovableKind, String)>,
    pub until: SpaceGoal,
}

impl Change for RemoveFiles {
    fn words(&self) -> String {
        let paths = list(self.paths.iter().map(|(kind, path)| Selection::new(kind, path)));
        format!("until {}, delete {paths}", self.until)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Deletes
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        snapshot.disks.need().map(drop)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine
            .host()
            .remove_files(&self.paths, &self.until)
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
