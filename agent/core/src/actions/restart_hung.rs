//! Restarts a kubelet or a runtime that runs and does not answer.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, Service, StepResult, Undo};
use crate::facts::hang::Patient;
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestartHung {
    pub patient: Patient,
    pub unit: String,
    /// So an approval is for this one hang.
    pub pid: u32,
}

impl RestartHung {
    fn service(&self) -> Service {
        match self.patient {
            Patient::Kubelet => Service::Kubelet,
            Patient::Runtime => Service::Runtime,
        }
    }
}

impl Change for RestartHung {
    fn words(&self) -> String {
        let cost = match self.patient {
            Patient::Kubelet => "",
            Patient::Runtime => "; every exec ends, and so may a container whose shim does not answer",
        };
        format!("restart {}, whose process {} hangs{cost}", self.unit, self.pid)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Restarts(self.service())
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        if self.patient.hang(snapshot).is_none_or(|hang| hang.pid != self.pid) {
            return unknown(format!("process {} no longer hangs", self.pid));
        }
        let proof = self.patient.prove(snapshot);
        proof.or_else(|objection| unknown(objection.to_string()))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine.host().restart_unit(&self.unit).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        self.service().uptime(snapshot).map(drop)
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
