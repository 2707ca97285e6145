//! Sets a device's `accept_ra` to 2, so that it keeps the routes from router advertisements once IPv6 forwarding is on.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{AcceptRa, IpFamily, NoVerdict, Snapshot, format_device_sysctl, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AcceptRouterAdvertisements {
    pub device: String,
}

impl AcceptRouterAdvertisements {
    fn format_key(&self) -> String {
        format_device_sysctl(IpFamily::Ipv6, &self.device, "accept_ra")
    }

    fn get_value(&self, snapshot: &Snapshot) -> Result<AcceptRa, NoVerdict> {
        match snapshot.network.need()?.link(&self.device) {
            Some(link) => Ok(link.accept_ra),
            None => unknown(format!("{} no longer exists", self.device)),
        }
    }
}

impl Change for AcceptRouterAdvertisements {
    fn words(&self) -> String {
        format!(
            "set {} to 2, to keep the routes from router advertisements",
            self.format_key()
        )
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        match self.get_value(snapshot)? {
            AcceptRa::Never => unknown(format!("{} has been set to 0", self.format_key())),
            AcceptRa::UnlessForwarding | AcceptRa::Always => Ok(()),
        }
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().set_sysctl(&self.format_key(), "2").await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        match self.get_value(snapshot)? {
            AcceptRa::Always => Ok(()),
            AcceptRa::Never | AcceptRa::UnlessForwarding => unknown(format!("{} is not 2", self.format_key())),
        }
    }

    /// Without forwarding, 2 behaves like 1. With 1, the CNI plugin would delete the routes when it enables forwarding.
    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
