//! Sets the live value of a sysctl.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::facts::network::forwarding;
use crate::model::{IpFamily, NoVerdict, Snapshot, format_device_sysctl, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SetSysctl {
    pub key: String,
    pub from: String,
    pub to: String,
    /// Devices whose IPv4 `forwarding` is set to 1 afterwards. Writing `ip_forward` overwrites that of every device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forwarding_devices: Vec<String>,
}

impl SetSysctl {
    fn value<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a str, NoVerdict> {
        match snapshot.host.need()?.sysctls.get(&self.key) {
            Some(value) => Ok(value),
            None => unknown(format!("cannot read {}", self.key)),
        }
    }
}

impl Change for SetSysctl {
    fn words(&self) -> String {
        format!("set {} to {}", self.key, self.to)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let value = self.value(snapshot)?;
        if value == self.to {
            return Ok(());
        }
        if value == self.from {
            return forwarding::find_side_effect(snapshot, &self.key)?.map_or(Ok(()), unknown);
        }
        unknown(format!("someone has set {} to {value}", self.key))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().set_sysctl(&self.key, &self.to).await?;
        for device in &self.forwarding_devices {
            let key = format_device_sysctl(IpFamily::Ipv4, device, "forwarding");
            machine.host().set_sysctl(&key, "1").await?;
        }
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let value = self.value(snapshot)?;
        if value == self.to {
            return Ok(());
        }
        unknown(format!("{} is {value}", self.key))
    }

    fn undo(&self) -> Undo {
        Undo::by(Self {
            key: self.key.clone(),
            from: self.to.clone(),
            to: self.from.clone(),
            forwarding_devices: self.forwarding_devices.clone(),
        })
    }
}
