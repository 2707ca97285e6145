//! Puts a raised limit back, but never below what is in use.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::facts::host::limits;
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestoreLimit {
    pub key: String,
    pub from: u64,
    pub to: u64,
}

impl Change for RestoreLimit {
    fn words(&self) -> String {
        format!("set {} back to {}, if less than that is in use", self.key, self.to)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let Self { key, from, to } = self;
        let resources = snapshot.resources.need()?;
        match resources.limits.get(key) {
            None => return unknown(format!("cannot read {key}")),
            Some(value) if value == to => return Ok(()),
            Some(value) if value != from => return unknown(format!("someone has set {key} to {value}")),
            Some(_) => {}
        }
        match limits::in_use(resources, key)? {
            used if used < *to => Ok(()),
            used => unknown(format!("{used} are in use, so {key} cannot go back to {to}")),
        }
    }

    /// A rollback asks no guard, and a limit that stays high harms nothing.
    async fn perform(&self, machine: &impl Machine) -> StepResult {
        if let Err(why) = self.guard(&machine.host().snapshot().await) {
            return Ok(Performed::Noted(format!("left the limit as it is: {}", why.reason())));
        }
        machine.host().set_sysctl(&self.key, &self.to.to_string()).await?;
        Ok(Performed::Done)
    }

    /// Either value is a right result.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
