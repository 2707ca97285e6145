//! Restarts the kubelet's unit.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, Service, StepResult, Undo};
use crate::facts;
use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestartUnit {
    pub unit: String,
    /// The binary that is meant to run. Given only after an `OverrideKubelet`, whose undo covers this restart.
    pub unless_running: Option<String>,
}

impl Change for RestartUnit {
    fn words(&self) -> String {
        format!("restart {}", self.unit)
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Restarts(Service::Kubelet)
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        facts::restart::prove_next(snapshot).or_else(|obstacle| unknown(obstacle.to_string()))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        if let Some(binary) = &self.unless_running
            && super::goal::kubelet_runs(&machine.host().snapshot().await, binary).is_ok()
        {
            return Ok(Performed::Done);
        }
        machine.host().restart_unit(&self.unit).await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        Service::Kubelet.uptime(snapshot).map(drop)
    }

    fn undo(&self) -> Undo {
        match self.unless_running {
            Some(_) => Undo::Unneeded,
            None => Undo::Impossible,
        }
    }
}
