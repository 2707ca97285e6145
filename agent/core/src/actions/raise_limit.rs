//! Raises the live limit of a kernel table.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RaiseLimit {
    pub key: String,
    pub from: u64,
    pub to: u64,
}

impl RaiseLimit {
    fn value(&self, snapshot: &Snapshot) -> Result<u64, NoVerdict> {
        let value = snapshot.host.need()?.sysctls.get(&self.key);
        match value.and_then(|value| value.parse().ok()) {
            Some(value) => Ok(value),
            None => unknown(format!("cannot read {}", self.key)),
        }
    }
}

impl Change for RaiseLimit {
    fn words(&self) -> String {
        format!("raise {} from {} to {}", self.key, self.from, self.to)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let value = self.value(snapshot)?;
        if value == self.from || value == self.to {
            return Ok(());
        }
        unknown(format!("someone has set {} to {value}", self.key))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().set_sysctl(&self.key, &self.to.to_string()).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let value = self.value(snapshot)?;
        if value >= self.to {
            return Ok(());
        }
        unknown(format!("{} is {value}", self.key))
    }

    /// The table may have grown past the old limit by then, and under that would drop every new entry.
    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
