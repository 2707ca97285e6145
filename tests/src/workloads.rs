//! Pods to put on the nodes.

use serde_json::{Value, json};

use crate::{Lab, until};

/// A pod on `node` with an emptyDir at /scratch. It runs `script`, and then stays.
pub fn pod(name: &str, node: &str, script: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "containers": [{"name": "app", "image": "lab.test/app:1", "command": ["sh", "-c", format!("trap exit TERM; {script}\nsleep 1000000 & wait")],
                        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}],
        "volumes": [{"name": "scratch", "emptyDir": {}}]}})
}

pub fn deployment(pod: &Value, replicas: usize) -> Value {
    let labels = &pod["metadata"]["labels"];
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": pod["metadata"]["name"]},
           "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}})
}

impl Lab {
    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"))
    }

    pub fn running(&self, app: &str) -> Vec<Value> {
        let running =
            |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        self.pods(app).into_iter().filter(running).collect()
    }

    /// Creates a pod or a Deployment, and returns its first pod once all run.
    #[track_caller]
    pub fn start(&self, object: &Value) -> Value {
        self.create(object);
        let app = object["metadata"]["name"].as_str().expect("a name");
        let replicas = object["spec"]["replicas"].as_u64().unwrap_or(1);
        until(&format!("{app} runs"), || self.running(app).len() as u64 == replicas);
        self.running(app).remove(0)
    }

    /// Deletes the pod or Deployment, and waits until its pods are gone.
    pub fn stop(&self, app: &str) {
        let deployment = format!("/apis/apps/v1/namespaces/default/deployments/{app}");
        self.delete(&if self.get(&deployment).is_null() {
            format!("/api/v1/namespaces/default/pods/{app}")
        } else {
            deployment
        });
        until(&format!("{app} is gone"), || self.pods(app).is_empty());
    }

    /// Whether the first running pod of one app reaches that of the other, on every address.
    pub fn pings(&self, from: &str, to: &str) -> bool {
        let from = self.running(from);
        let to = self.running(to);
        let Some((name, addresses)) = from
            .first()
            .and_then(|pod| pod["metadata"]["name"].as_str())
            .zip(to.first().and_then(|pod| pod["status"]["podIPs"].as_array()))
        else {
            return false;
        };
        let ping = |address: &str| {
            self.output(&["kubectl", "exec", name, "--", "ping", "-c1", "-W2", address], b"")
                .status
                .success()
        };
        addresses.iter().all(|address| address["ip"].as_str().is_some_and(ping))
    }
}
