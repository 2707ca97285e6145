//! The Job that looks at one node.
//!
//! It is a Job and not a bare pod, since the cluster then removes it even if this command is killed.

use std::time::Duration;

use serde_json::{Value, json};

use super::Launch;

pub const RUN_LABEL: &str = "nodetend.io/look";
/// How long a finished pod stays, for its log to be read.
const LINGER: Duration = Duration::from_secs(20);

/// `is_critical` lets the pod onto a node that is short of disk or memory.
pub fn job(launch: &Launch, name: &str, run: &str, node: &str, is_critical: bool) -> Value {
    let labels = json!({"app.kubernetes.io/name": "nodetend-look", RUN_LABEL: run});
    // Kubernetes would expand `$(NAME)` in a value.
    let config = launch.config.replace('$', "$$");
    let container = json!({
        "name": "look",
        "image": launch.image,
        "args": ["look", "--host-root", "/host", "--node-name", node],
        "env": [{"name": "NODETEND_CONFIG_TEXT", "value": config}],
        // Any request could make it not fit.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "256Mi"}},
        "securityContext": {"privileged": true, "readOnlyRootFilesystem": true},
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"}],
    });
    let secrets: Vec<_> = launch.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    let pod = json!({
        "nodeName": node,
        "restartPolicy": "Never",
        "hostNetwork": true,
        "hostPID": true,
        "dnsPolicy": "Default",
        "enableServiceLinks": false,
        // It reads the API with the kubelet's credentials, so no role has to be made for it.
        "automountServiceAccountToken": false,
        "priorityClassName": is_critical.then_some("system-node-critical"),
        "tolerations": [{"operator": "Exists"}],
        // A deletion then waits for no kubelet.
        "terminationGracePeriodSeconds": 0,
        "imagePullSecrets": secrets,
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": launch.timeout.as_secs().max(1),
            "ttlSecondsAfterFinished": LINGER.as_secs(),
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
