//! The API objects from which the agent would have read a snapshot's Node and pods.

use nodetend::model::{Node, Pod};
use serde_json::{Value, json};

pub fn node_object(node: &Node) -> Value {
    let mut conditions = Vec::new();
    for condition in &node.conditions {
        conditions
            .push(json!({"type": condition.kind, "status": condition.status, "lastTransitionTime": condition.since}));
    }
    json!({
        "metadata": {"name": node.name, "uid": node.uid, "creationTimestamp": node.created_at, "annotations": node.annotations},
        "spec": {"podCIDRs": node.pod_cidrs, "unschedulable": node.unschedulable},
        "status": {
            "conditions": conditions,
            "nodeInfo": {"kubeletVersion": node.kubelet_version, "operatingSystem": "linux"},
            "allocatable": {"pods": node.allocatable_pods.unwrap_or(110).to_string()},
        },
    })
}

pub fn pod_object(pod: &Pod, node: &str) -> Value {
    let containers = pod.containers.iter().zip(&pod.images);
    let containers: Vec<_> = containers
        .map(|(name, image)| json!({"name": name, "image": image}))
        .collect();
    let owners: Vec<_> = pod
        .controller
        .iter()
        .map(|kind| json!({"kind": kind, "controller": true}))
        .collect();
    json!({
        "metadata": {"name": pod.id.name, "namespace": pod.id.namespace, "uid": pod.id.uid, "ownerReferences": owners},
        "spec": {"nodeName": node, "hostNetwork": pod.host_network, "containers": containers},
        "status": {"phase": pod.phase},
    })
}
