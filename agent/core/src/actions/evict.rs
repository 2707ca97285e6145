//! Evicts named pods, within their disruption budgets, and waits until they are gone.

use serde::{Deserialize, Serialize};

use super::evacuate::Evacuate;
use super::{Change, Machine, Nature, StepResult, Undo};
use crate::model::{NoVerdict, Pod, PodId, Snapshot, find_eviction_blockers, unknown};
use crate::text::list;
use crate::workloads::EvictionScope;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evict {
    pub pods: Vec<PodId>,
    /// The data that goes with them.
    pub loses: Vec<String>,
}

impl Evict {
    /// Those of its pods that are still there.
    pub fn targets<'a>(&self, pods: &'a [Pod]) -> Vec<&'a Pod> {
        pods.iter()
            .filter(|pod| !pod.finished() && self.pods.contains(&pod.id))
            .collect()
    }
}

pub(super) fn losing(loses: &[String]) -> String {
    if loses.is_empty() {
        return String::new();
    }
    format!("; loses {}", loses.join(", "))
}

pub(super) fn require_evictable(pods: Vec<&Pod>) -> Result<(), NoVerdict> {
    find_eviction_blockers(pods).map_or(Ok(()), unknown)
}

impl Change for Evict {
    fn words(&self) -> String {
        format!("evict {}{}", list(&self.pods), losing(&self.loses))
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Evicts
    }

    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        require_evictable(self.targets(snapshot.pods.need()?))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        let pods = machine.pods().await?;
        Evacuate::new(EvictionScope::Pods, &self.targets(&pods))
            .perform(machine)
            .await
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let sandboxes = &snapshot.runtime.need()?.sandboxes;
        match sandboxes
            .iter()
            .find(|sandbox| sandbox.ready && self.pods.contains(&sandbox.pod))
        {
            Some(sandbox) => unknown(format!("{} still runs", sandbox.pod)),
            None => Ok(()),
        }
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
