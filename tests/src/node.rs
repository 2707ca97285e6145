//! One node of the lab.

use std::path::PathBuf;
use std::process::Output;

use serde_json::{Value, json};

use crate::cluster::stdout;
use crate::{Lab, until};

pub struct Node<'a> {
    pub lab: &'a Lab,
    pub number: u8,
    pub name: String,
}

impl Node<'_> {
    pub fn output(&self, script: &str) -> Output {
        self.lab
            .output(&["exec", &self.number.to_string(), "bash", "-ec", script], b"")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        stdout(script, &self.output(script))
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.output(script).status.success()
    }

    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let arguments = [
            "exec",
            &self.number.to_string(),
            "sh",
            "-c",
            r#"mkdir -p "${1%/*}" && cat >"$1""#,
            "sh",
            path,
        ];
        stdout(path, &self.lab.output(&arguments, content.as_ref()));
    }

    #[track_caller]
    pub fn has(&self, path: &str) -> bool {
        self.sh(&format!("if [ -e '{path}' ]; then echo yes; fi")) == "yes"
    }

    /// A file of a namespace node, for reading it without starting a process. A virtual machine's are out of reach.
    pub fn file(&self, path: &str) -> PathBuf {
        let init = std::fs::read_to_string(self.lab.file(&format!("{}/pid", self.name))).expect("the node's PID");
        format!("/proc/{}/root/proc/{}/root{path}", self.lab.id, init.trim()).into()
    }

    pub fn address(&self) -> String {
        format!("192.168.77.1{}", self.number)
    }

    pub fn object(&self) -> Value {
        self.lab.get(&format!("/api/v1/nodes/{}", self.name))
    }

    pub fn condition(&self, kind: &str) -> Value {
        let conditions = self.object()["status"]["conditions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        conditions
            .into_iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or_default()
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        until("the Node is Ready", || {
            self.is("Ready") && self.object()["spec"]["taints"].is_null()
        });
    }

    pub fn version(&self) -> String {
        self.object()["status"]["nodeInfo"]["kubeletVersion"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    pub fn cordoned(&self) -> bool {
        self.object()["spec"]["unschedulable"] == true
    }

    pub fn tainted(&self) -> bool {
        self.object()["spec"]["taints"].to_string().contains("disk-pressure")
    }

    /// The first three parts of the IPv4 podCIDR, such as "10.244.2".
    pub fn subnet(&self) -> String {
        self.object()["spec"]["podCIDR"]
            .as_str()
            .expect("a podCIDR")
            .trim_end_matches(".0/24")
            .to_owned()
    }

    /// Sets or, with null, removes annotations or labels.
    pub fn set(&self, field: &str, values: &Value) {
        self.lab
            .request(
                "PATCH",
                &format!("/api/v1/nodes/{}", self.name),
                &json!({"metadata": {field: values}}),
            )
            .expect("patching the Node");
    }

    pub fn allow(&self, repairs: &str, disruption: bool) {
        self.set(
            "annotations",
            &json!({"nodetend.io/repair": repairs, "nodetend.io/allow-disruption": disruption.to_string()}),
        );
    }

    /// The messages of nodetend's Events on this Node with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.lab.list(&format!(
            "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{},reason%3D{reason}",
            self.name
        ));
        events
            .iter()
            .filter_map(|event| event["message"].as_str().map(Into::into))
            .collect()
    }
}
