//! Evicts every pod that is neither static nor of a DaemonSet.

use serde::{Deserialize, Serialize};

use super::evacuate::Evacuate;
use super::evict::{losing, require_evictable};
use super::{Change, Machine, Nature, StepResult, Undo};
use crate::model::{NoVerdict, Pod, Snapshot};
use crate::workloads::EvictionScope;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    /// The data that goes with the pods.
    pub loses: Vec<String>,
}

impl Drain {
    pub fn targets(pods: &[Pod]) -> Vec<&Pod> {
        pods.iter().filter(|pod| pod.drained()).collect()
    }
}

impl Change for Drain {
    fn words(&self) -> String {
        format!("drain the Node{}", losing(&self.loses))
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Evicts
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        require_evictable(Self::targets(snapshot.pods.need()?))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        let pods = machine.pods().await?;
        Evacuate::new(EvictionScope::Drain, &Self::targets(&pods))
            .perform(machine)
            .await
    }

    /// The step itself waits for its pods, and others may tolerate the cordon.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
