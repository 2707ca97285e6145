//! Clears the Node of an agent that stops and has no successor. A rollout leaves it as it is, so no condition flaps.

use std::collections::BTreeMap;

use crate::cluster::objects::{List, Metadata, NodeObject, objects};
use crate::cluster::traces::{self, Extent};
use crate::cluster::{Api, ApiError};
use crate::sources::Observer;

objects! {
    Namespace { metadata: Metadata }
    DaemonSet { metadata: Metadata, spec: DaemonSetSpec }
    DaemonSetSpec { template: PodTemplate }
    PodTemplate { spec: PodPlacement }
    PodPlacement { node_selector: BTreeMap<String, String> }
}

/// For an agent in a pod, after its last report. It fails if the RBAC permissions were deleted first.
pub async fn clear_node_if_removed(observer: &Observer, namespace: &str) -> anyhow::Result<()> {
    let (api, node_name) = (&observer.api, &observer.node_name);
    let node: NodeObject = api.get(&format!("/api/v1/nodes/{node_name}")).await?;
    if has_successor(api, namespace, &node).await? {
        return Ok(());
    }
    traces::remove(api, node_name, Extent::AgentOutput).await
}

/// Whether a DaemonSet will start another agent on `node`. Node affinity is not evaluated, and counts as a match.
async fn has_successor(api: &Api, namespace: &str, node: &NodeObject) -> Result<bool, ApiError> {
    let namespace_object: Namespace = api.get(&format!("/api/v1/namespaces/{namespace}")).await?;
    if namespace_object.metadata.deletion_timestamp.is_some() {
        return Ok(false);
    }
    let path =
        format!("/apis/apps/v1/namespaces/{namespace}/daemonsets?labelSelector=app.kubernetes.io%2Fname%3Dnodetend");
    let daemon_sets: List<DaemonSet> = api.get(&path).await?;
    Ok(daemon_sets.items.iter().any(|daemon_set| {
        let mut selector = daemon_set.spec.template.spec.node_selector.iter();
        daemon_set.metadata.deletion_timestamp.is_none()
            && selector.all(|(key, value)| node.metadata.labels.get(key) == Some(value))
    }))
}
