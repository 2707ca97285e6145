//! Takes an address off a device.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{AddAddress, Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::facts::network::bridge;
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoveAddress {
    pub device: String,
    pub address: IpNet,
}

impl Change for RemoveAddress {
    fn words(&self) -> String {
        format!("remove {} from {}", self.address, self.device)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    /// Nothing but pods may be on a bridge. Whether those may still use the address is for the plan to say, with a `Require`.
    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let link = snapshot.network.need()?.link(&self.device);
        if link.is_some_and(|link| link.kind == "bridge") {
            bridge::users(snapshot, &self.device, self.address)?;
        }
        Ok(())
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().remove_address(&self.device, self.address).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let link = snapshot.network.need()?.link(&self.device);
        if link.is_some_and(|link| link.addresses.contains(&self.address)) {
            return unknown(format!("{} still has {}", self.device, self.address));
        }
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::by(AddAddress {
            device: self.device.clone(),
            address: self.address,
        })
    }
}
