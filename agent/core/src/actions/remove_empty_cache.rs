//! Removes CNI cache files that a crash left empty.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, unknown};
use crate::text::count;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoveEmptyCache {
    pub names: Vec<String>,
}

impl Change for RemoveEmptyCache {
    fn words(&self) -> String {
        format!("remove {}", count(self.names.len(), "empty CNI cache file"))
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Deletes
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        snapshot.cni.need()?.cache.need().map(drop)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().remove_empty_cache(&self.names).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let cache = snapshot.cni.need()?.cache.need()?;
        match cache.iter().find(|file| file.empty && self.names.contains(&file.name)) {
            Some(file) => unknown(format!("{} is still there", file.name)),
            None => Ok(()),
        }
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
