//! Restarts flanneld, in its container or its unit.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, Service, StepResult, Undo};
use crate::facts;
use crate::model::{FlannelOwner, NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestartFlannel(pub FlannelOwner);

impl Change for RestartFlannel {
    fn words(&self) -> String {
        match &self.0 {
            FlannelOwner::Unit(unit) => format!("restart {unit}, which runs flannel"),
            FlannelOwner::Container { pod, name } => format!("restart container {name} of {pod}"),
        }
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Restarts(Service::Flanneld)
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        if facts::network::flannel::owner(snapshot) != Some(&self.0) {
            return unknown("flanneld is no longer the one that the plan names");
        }
        facts::network::restart::prove(snapshot).or_else(|obstacle| unknown(obstacle.to_string()))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        match &self.0 {
            FlannelOwner::Unit(unit) => machine.host().restart_unit(unit).await?,
            FlannelOwner::Container { pod, name } => machine.host().stop_container(pod, name).await?,
        }
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        Service::Flanneld.uptime(snapshot).map(drop)
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
