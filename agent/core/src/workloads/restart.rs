//! What a restart of the kubelet does to the pods that stay on its node.

use super::assessment::PodAtRisk;
use super::pod::SchedulingPod;
use super::reader::{ClusterReader, ReadError};
use super::rollout::list_owned_pods;
use crate::model::is_replacing_controller;

/// A starting kubelet reports each pod with a probe as not ready until that probe has run again, which removes the pod
/// from its Services. Returns those of `own_pods` whose workload would have no ready pod meanwhile.
pub async fn list_pods_losing_readiness(
    reader: &impl ClusterReader,
    own_pods: &[SchedulingPod],
) -> Result<Vec<PodAtRisk>, ReadError> {
    let mut at_risk = Vec::new();
    for pod in own_pods {
        let mut containers = pod.list_containers();
        let has_probe =
            containers.any(|container| container.readiness_probe.is_some() || container.startup_probe.is_some());
        if has_probe && pod.is_ready() && !is_redundant(reader, pod).await? {
            at_risk.push(PodAtRisk {
                id: pod.id(),
                reason: "is not ready for a while after a kubelet restart, and no replica on another node is known to be ready"
                    .into(),
                has_destination: true,
            });
        }
    }
    Ok(at_risk)
}

async fn is_redundant(reader: &impl ClusterReader, pod: &SchedulingPod) -> Result<bool, ReadError> {
    let Some(owner) = pod.find_controller() else {
        return Ok(false);
    };
    // These exist once per node, so no restart could avoid them.
    if matches!(owner.kind.as_str(), "DaemonSet" | "Node") {
        return Ok(true);
    }
    if !is_replacing_controller(&owner.api_version, &owner.kind) {
        return Ok(false);
    }
    let Some(controller) = reader.find_controller(&pod.metadata.namespace, owner).await? else {
        return Ok(false);
    };
    let replicas = list_owned_pods(reader, &controller).await?;
    Ok(replicas
        .iter()
        .any(|replica| replica.is_ready() && replica.spec.node_name != reader.node_name()))
}
