//! What a drain does to workloads. The tests stand in for the controllers and the scheduler.

mod destinations;
mod waves;

use super::*;

const HOSTNAME: &str = "kubernetes.io/hostname";

fn merge(target: &mut Value, patch: &Value) {
    match (target.as_object_mut(), patch.as_object()) {
        (Some(fields), Some(changes)) => {
            for (key, value) in changes {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        _ => *target = patch.clone(),
    }
}

/// A Ready Node with 2 CPUs in the zone `a`, changed by `patch`.
fn add_node(server: &Shared, name: &str, patch: &Value) {
    let mut node = json!({
        "metadata": {"name": name, "labels": {HOSTNAME: name, "zone": "a"}},
        "status": {
            "allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    merge(&mut node, patch);
    lock(server).put(Kind::Node, node);
}

fn add_replica_set(server: &Shared, app: &str, patch: &Value) {
    let mut controller = json!({
        "metadata": {"name": app, "namespace": "shop", "uid": app},
        "spec": {"selector": {"matchLabels": {"app": app}}, "replicas": 10},
        "status": {"readyReplicas": 10},
    });
    merge(&mut controller, patch);
    let url = format!("/apis/apps/v1/namespaces/shop/replicasets/{app}");
    lock(server).responses.entry(url).or_insert(controller);
}

/// A ready pod, changed by `patch`. The pod `web-1` belongs to the ReplicaSet `web`.
fn add_pod(server: &Shared, name: &str, node: &str, patch: &Value) {
    let app = name.split('-').next().unwrap();
    add_replica_set(server, app, &json!({}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app": app}, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app:1"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    merge(&mut pod, patch);
    lock(server).put(Kind::Pod, pod);
}

fn add_starting_pod(server: &Shared, name: &str, reason: &str) {
    let containers = json!([{"name": "app", "state": {"waiting": {"reason": reason}}}]);
    let status = json!({"phase": "Pending", "conditions": [], "containerStatuses": containers});
    add_pod(server, name, "n2", &json!({"status": status}));
}

fn add_budget(server: &Shared, app: &str, healthy: usize, required: usize) {
    let budget = json!({
        "metadata": {"name": app, "namespace": "shop"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"currentHealthy": healthy, "desiredHealthy": required, "disruptionsAllowed": healthy - required},
    });
    let path = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets";
    lock(server).responses.insert(path.into(), json!({"items": [budget]}));
}

/// The node n1, whose kubelet repair needs a drain. It has no permission yet.
async fn start_upgradable_node(server: &Shared) -> TestNode {
    // The fake server derives its patch version from this, and has to be as new as the new kubelet.
    lock(server).oldest_position = 3;
    lock(server).position += 3;
    let mut case = Case::example("stale-kubelet-unit");
    case.pods().retain(nodetend::model::Pod::daemon);
    let node = TestNode::started(server, "n1", case);
    node.patch(&json!({"metadata": {"labels": {HOSTNAME: "n1", "zone": "a", "cores": "8", "pool": "gpu"}}}));
    seconds(5).await;
    node
}

async fn allow_drain(node: &TestNode) {
    node.annotate(keys::REPAIR, "kubelet");
    node.annotate(keys::ALLOW_DISRUPTION, "true");
    seconds(6).await;
}

fn list_evicted(server: &Shared) -> Vec<String> {
    lock(server).evicted.clone()
}

fn is_cordoned(node: &TestNode) -> bool {
    node.object()["spec"]["unschedulable"] == true
}
