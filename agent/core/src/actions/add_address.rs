//! Gives a device an address.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AddAddress {
    pub device: String,
    pub address: IpNet,
}

impl Change for AddAddress {
    fn words(&self) -> String {
        format!("add {} to {}", self.address, self.device)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        match snapshot.network.need()?.link(&self.device) {
            Some(_) => Ok(()),
            None => unknown(format!("{} is gone", self.device)),
        }
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().add_address(&self.device, self.address).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let link = snapshot.network.need()?.link(&self.device);
        if link.is_some_and(|link| link.addresses.contains(&self.address)) {
            return Ok(());
        }
        unknown(format!("{} lacks {}", self.device, self.address))
    }

    /// Plans add only the address that the CNI plugin would add itself, and new pods may already use it.
    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
