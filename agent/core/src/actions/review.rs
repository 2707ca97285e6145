//! Checks a step that evicts pods or restarts the kubelet against the cluster, before its plan starts.

use super::{Action, Drain};
use crate::model::{Pod, find_eviction_blockers};
use crate::text::clean;
use crate::workloads::{
    ClusterReader, EvictionScope, NodeUsage, PodAtRisk, PodQuery, ReadError, assess_eviction, find_budget_blockers,
    find_overcommitment, list_pods_losing_readiness,
};

/// What stands in the way of a plan in the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Review {
    /// No approval overrides these.
    pub blockers: Vec<String>,
    /// An approval that accepts downtime overrides these.
    pub at_risk: Vec<PodAtRisk>,
    /// The pods that the plan would evict, as `namespace/name`.
    pub evicted: Vec<String>,
}

impl Action {
    /// Whether it restarts a kubelet that may be working. The pods of a hung one lose their readiness anyway.
    pub fn resets_readiness(&self) -> bool {
        matches!(self, Self::RestartUnit(_))
    }
}

impl Review {
    /// Adds the result for a restart of the kubelet with its pods still there, which it then admits again.
    pub async fn add_restart(&mut self, reader: &impl ClusterReader, action: &Action) -> Result<(), ReadError> {
        let name = reader.node_name();
        let mut usage = NodeUsage::default();
        let own_pods = reader.list_pods(&PodQuery::OnNode(name.into())).await?;
        for pod in &own_pods {
            usage.add_pod(pod);
        }
        if action.resets_readiness() {
            self.at_risk
                .extend(list_pods_losing_readiness(reader, &own_pods).await?);
        }
        let reason = reader
            .find_node(name)
            .await?
            .and_then(|node| find_overcommitment(&node, &usage));
        self.blockers
            .extend(reason.map(|reason| clean(&format!("a restarted kubelet would kill a running pod: {reason}"))));
        Ok(())
    }

    /// Adds the result for `action`. `own_pods` are the pods of the agent's Node.
    pub async fn add_eviction(
        &mut self,
        reader: &impl ClusterReader,
        action: &Action,
        own_pods: &[Pod],
    ) -> Result<(), ReadError> {
        let (scope, targets) = match action {
            Action::Evict(evict) => (EvictionScope::Pods, evict.targets(own_pods)),
            Action::Drain(_) => (EvictionScope::Drain, Drain::targets(own_pods)),
            _ => return Ok(()),
        };
        self.evicted.extend(targets.iter().map(|pod| pod.id.to_string()));
        if let Some(blockers) = find_eviction_blockers(targets.iter().copied()) {
            self.blockers.push(blockers);
            return Ok(());
        }
        let present = reader.list_pods(&PodQuery::OnNode(reader.node_name().into())).await?;
        let mut running: Vec<_> = present.iter().filter(|pod| !pod.is_terminating()).collect();
        running.retain(|pod| targets.iter().any(|target| target.id.uid == pod.metadata.uid));
        let assessment = assess_eviction(reader, scope, &running).await?;
        self.blockers
            .extend(find_budget_blockers(reader, &running, &assessment).await?);
        self.at_risk.extend(assessment.at_risk);
        Ok(())
    }
}
