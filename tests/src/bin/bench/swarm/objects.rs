//! The Nodes, pods and tokens of the simulated fleet.

use nodetend::cluster::Api;
use nodetend::model::Snapshot;
use serde_json::{Value, json};

pub const PODS_ON_A_NODE: usize = 10;

/// The example's Node under another name, with as many images as a real one lists.
fn node(name: &str, example: &Snapshot) -> Value {
    let like = example.node.seen().expect("the example's Node");
    let conditions = like
        .conditions
        .iter()
        .filter(|condition| !condition.kind.starts_with("Nodetend"));
    let conditions = conditions.map(|condition| json!({"type": condition.kind, "status": condition.status}));
    json!({"metadata": {"name": name, "annotations": like.annotations}, "spec": {"podCIDRs": like.pod_cidrs}, "status": {
        "conditions": conditions.collect::<Vec<_>>(),
        "images": crate::fleet::images(),
        "allocatable": {"pods": "110"},
        "nodeInfo": {"kubeletVersion": like.kubelet_version, "operatingSystem": "linux"},
    }})
}

pub fn pod(name: &str, node: &str) -> Value {
    let mut pod = nodetend_lab::pod(name, node, "");
    pod["spec"]["nodeName"] = node.into();
    pod
}

/// Returns the token of the Node's agent. Like a pod's, it names the Node to the admission policy.
pub async fn create(admin: &Api, name: &str, example: &Snapshot) -> String {
    let create = async |path: &str, object: Value| admin.create::<Value>(path, &object).await.expect("creating");
    create("/api/v1/nodes", node(name, example)).await;
    for number in 0..PODS_ON_A_NODE {
        create(
            "/api/v1/namespaces/default/pods",
            pod(&format!("{name}-{number}"), name),
        )
        .await;
    }
    let bound = json!({"apiVersion": "v1", "kind": "Node", "name": name});
    let request = json!({"spec": {"boundObjectRef": bound, "expirationSeconds": 7200}});
    let answer = create("/api/v1/namespaces/nodetend/serviceaccounts/nodetend/token", request).await;
    answer["status"]["token"].as_str().expect("a token").into()
}
