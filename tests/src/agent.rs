//! Deploying the agent, and reading what it says.

use std::io::{Read, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Lab, Node, cache, repository, until};

/// The production waits, shortened. It ends inside `timing`, so that a scenario can add to that section.
pub const QUICK: &str = "
limits: {coolDown: 0s, attempts: 20}
timing:
  poll: 3s
  diskPoll: 500ms
  sourceDeadline: 10s
  retry: 2s
  grace: 5s
  settle: 4s
  verify: 90s
  stayUp: 4s
  slot: 40s
";

pub fn http_get(address: &str, path: &str) -> Option<String> {
    let mut stream = std::net::TcpStream::connect_timeout(&address.parse().ok()?, Duration::from_secs(5)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(15))).ok()?;
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    response
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.contains(" 200 "))
        .map(|(_, body)| body.to_owned())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    Plain,
    WithDrain,
}

impl Lab {
    /// Applies `manifests/` through an overlay that names the lab's image and sets the config, as a user would.
    pub fn apply_manifests(&self, config: &str, deployment: Deployment) {
        self.sh(&format!(
            "mkdir -p {0}/run/overlay; cp -r {1}/manifests {0}/run/overlay",
            cache().display(),
            repository().display()
        ));
        let overlay = json!({
            "resources": ["manifests"],
            "components": if deployment == Deployment::WithDrain { json!(["manifests/components/drain"]) } else { json!([]) },
            "images": [{"name": "nodetend", "newName": "lab.test/nodetend", "newTag": "1"}],
        });
        std::fs::write(self.file("overlay/kustomization.yaml"), overlay.to_string()).expect("writing the overlay");
        std::fs::write(self.file("overlay/manifests/base/config.yaml"), config).expect("writing the config");
        self.sh(&format!(
            "kubectl apply --validate=false -k {}/run/overlay",
            cache().display()
        ));
    }

    /// Also waits until every node's agent has reported.
    pub fn deploy(&self, config: &str, deployment: Deployment) {
        self.apply_manifests(config, deployment);
        for object in self.list("/api/v1/nodes") {
            let node = self.node(
                object["metadata"]["name"]
                    .as_str()
                    .and_then(|name| name[1..].parse().ok())
                    .expect("a lab node"),
            );
            node.write("/etc/nodetend.yaml", config);
            until("the agent has reported", || {
                !node.condition("NodetendNetworkProblem").is_null()
            });
        }
    }

    /// Replaces the agents' config. A kubelet renews the volume at once only if the pod changes too.
    pub fn set_config(&self, config: &str) {
        let path = "/api/v1/namespaces/nodetend/configmaps/nodetend";
        self.request("PATCH", path, &json!({"data": {"config.yaml": config}}))
            .expect("patching the ConfigMap");
        self.sh("sleep 1; kubectl -n nodetend annotate pods --all --overwrite nudge=$(date +%s%N)");
    }

    /// `nodetend fleet`, as JSON.
    #[track_caller]
    pub fn fleet(&self, before: &str) -> Value {
        let output = self.sh(&format!(
            "{before} {}/agent/nodetend fleet --output json || [ $? -le 2 ]",
            cache().display()
        ));
        serde_json::from_str(&output).expect("JSON from fleet")
    }
}

/// The output of `nodetend check --output json`.
#[derive(Debug)]
pub struct Findings(pub Value);

impl Findings {
    pub fn of(&self, id: &str) -> &Value {
        self.0["checks"]
            .as_array()
            .and_then(|checks| checks.iter().find(|check| check["id"] == id))
            .expect("a check of that id")
    }

    pub fn first(&self, id: &str) -> &Value {
        &self.of(id)["findings"][0]
    }

    pub fn with_status(&self, status: &str) -> Vec<&str> {
        self.0["checks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|check| check["status"] == status)
            .filter_map(|check| check["id"].as_str())
            .collect()
    }

    /// Asserts that the check fails, and that its findings hold each of `parts`.
    #[track_caller]
    pub fn fails(&self, id: &str, parts: &[&str]) -> &Value {
        let check = self.of(id);
        assert!(
            check["status"] == "fail" && parts.iter().all(|part| check.to_string().contains(part)),
            "wanted {parts:?} in {check:#}"
        );
        self.first(id)
    }
}

impl Node<'_> {
    /// Runs the image's binary on the node, with the kubelet's credentials.
    #[track_caller]
    pub fn nodetend(&self, arguments: &str) -> String {
        self.sh(&format!(
            "/lab/agent/nodetend --config /etc/nodetend.yaml {arguments} || [ $? = 1 ]"
        ))
    }

    #[track_caller]
    pub fn check(&self) -> Findings {
        Findings(serde_json::from_str(&self.nodetend("check --output json")).expect("JSON from check"))
    }

    pub fn history(&self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.nodetend("history --output json")).expect("JSON from history")["repairs"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until the journal's record number `count` is settled, and returns it.
    #[track_caller]
    pub fn repair(&self, count: usize, outcome: &str) -> Value {
        until(&format!("repair {count} has ended"), || {
            self.history()
                .get(count - 1)
                .is_some_and(|record| record["settled"] == true)
        });
        let record = self.history().remove(count - 1);
        assert_eq!(record["outcome"], outcome, "{record:#}");
        record
    }

    pub fn metrics(&self) -> String {
        http_get(&format!("{}:20260", self.address()), "/metrics").unwrap_or_default()
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        self.metrics()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// The checks to which the DaemonSet's agent gives this status.
    pub fn checks_with(&self, status: &str) -> Vec<String> {
        let suffix = format!("\",status=\"{status}\"}} 1");
        self.metrics()
            .lines()
            .filter_map(|line| {
                line.strip_prefix("nodetend_check_status{check=\"")?
                    .strip_suffix(&suffix)
                    .map(Into::into)
            })
            .collect()
    }

    #[track_caller]
    pub fn wait_status(&self, check: &str, status: &str) {
        until(&format!("{check} is {status}"), || {
            self.checks_with(status).iter().any(|id| id == check)
        });
    }

    pub fn quiet(&self) -> bool {
        !self.checks_with("pass").is_empty()
            && self.checks_with("fail").is_empty()
            && self.checks_with("unknown").is_empty()
    }

    /// The findings that the agent has left on its Node.
    pub fn reported(&self) -> Vec<Value> {
        let report: Value = self.object()["metadata"]["annotations"]["nodetend.io/report"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        report["findings"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until the agent withholds a plan for this reason, and returns the plan.
    #[track_caller]
    pub fn withheld(&self, reason: &str) -> Value {
        let mut found = None;
        until(&format!("a plan is withheld because {reason}"), || {
            found = self
                .reported()
                .into_iter()
                .map(|finding| finding["repair"].clone())
                .find(|repair| repair["withheld"].as_str().is_some_and(|why| why.contains(reason)));
            found.is_some()
        });
        found.unwrap_or_default()
    }

    /// Installs `systemd/nodetend.service`, with the kubelet's credentials or with its own.
    pub fn install_host_service(&self, own_credentials: bool) {
        self.write(
            "/etc/systemd/system/nodetend.service",
            include_str!("../../systemd/nodetend.service"),
        );
        let kubeconfig = if own_credentials {
            "NODETEND_KUBECONFIG=/etc/nodetend.conf"
        } else {
            ""
        };
        self.write(
            "/etc/default/nodetend",
            format!("NODETEND_CONFIG=/etc/nodetend.yaml\n{kubeconfig}\n"),
        );
        self.sh("sed s/kubelet-token/agent-token/ /etc/kubernetes/kubelet.conf >/etc/nodetend.conf
                 ln -sf /lab/agent/nodetend /usr/local/bin/; systemctl daemon-reload; systemctl enable nodetend; systemctl restart nodetend");
        until("the host service is ready", || {
            http_get(&format!("{}:20261", self.address()), "/readyz").is_some()
        });
    }

    /// The RBAC and the admission policy, without a DaemonSet.
    pub fn grant_host_services(&self) {
        let manifests = repository().join("manifests");
        self.lab.sh(&format!("cd {}; kubectl apply --validate=false -f base/namespace.yaml -f base/rbac.yaml -f base/admission.yaml -f components/drain/rbac.yaml", manifests.display()));
    }

    /// The PID of the DaemonSet's or the host service's agent.
    pub fn agent_pid(&self) -> String {
        self.sh("pgrep -of 'nodetend run'")
    }
}
