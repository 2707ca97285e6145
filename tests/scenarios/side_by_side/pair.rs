//! The two programs on one node, and what each reports.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use nodetend_lab::{Node, holds, http_get, until};
use serde_json::Value;

const DIR: &str = "/opt/npd";
const API: &str = "'https://192.168.77.1?inClusterConfig=false&auth=/etc/kubernetes/kubelet.conf'";

fn path_from(variable: &str, what: &str) -> PathBuf {
    let path = std::env::var_os(variable).filter(|path| !path.is_empty());
    path.unwrap_or_else(|| panic!("set {variable} to {what}; see docs/testing.md"))
        .into()
}

pub fn source() -> PathBuf {
    path_from("NPD_SOURCE", "a checkout of node-problem-detector")
}

pub fn binary() -> PathBuf {
    path_from("NPD", "a node-problem-detector binary that is built with journald")
}

/// Copies the files of these names from upstream's `config/`, byte for byte.
pub fn install(node: &Node, files: impl IntoIterator<Item = String>) {
    node.write(
        &format!("{DIR}/node-problem-detector"),
        std::fs::read(binary()).unwrap(),
    );
    for name in files {
        let content = std::fs::read(source().join("config").join(&name)).unwrap();
        node.write(&format!("{DIR}/config/{name}"), content);
    }
    node.sh(&format!("chmod -R +x {DIR}"));
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Counts and messages have to be the same too.
    Logs,
    /// How often a plugin has run differs, and the built-in helpers have their own words.
    Plugins,
}

pub struct Pair<'a> {
    node: &'a Node<'a>,
    kind: Kind,
}

impl<'a> Pair<'a> {
    pub fn start(node: &'a Node<'a>, kind: Kind, monitors: &[&str]) -> Self {
        let flag = match kind {
            Kind::Logs => "--config.system-log-monitor",
            Kind::Plugins => "--config.custom-plugin-monitor",
        };
        let files: Vec<_> = monitors.iter().map(|name| format!("config/{name}.json")).collect();
        let flags = format!(
            "{flag}={} --logtostderr --address=0.0.0.0 --prometheus-address=0.0.0.0",
            files.join(",")
        );
        let run = format!("systemd-run -q --collect --working-directory={DIR}");
        node.lab.sh("kubectl delete events --all");
        node.sh(&format!(
            "{run} -u theirs {DIR}/node-problem-detector {flags} --apiserver-override={API}
             {run} -u ours /lab/agent/nodetend run {flags} --listen=:21260 --port=21256 --prometheus-port=21257"
        ));
        let pair = Self { node, kind };
        until("both serve", || {
            pair.get(20257, "/metrics").is_some() && pair.get(21257, "/metrics").is_some()
        });
        pair
    }

    pub fn stop(self) {
        self.node.sh("systemctl stop theirs ours");
    }

    fn get(&self, port: u16, path: &str) -> Option<String> {
        http_get(&format!("{}:{port}", self.node.address()), path)
    }

    fn words(&self, object: &Value, pointers: &[&str]) -> String {
        let message = (self.kind == Kind::Logs).then_some(&"/message");
        let word = |pointer: &&str| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        pointers.iter().chain(message).map(word).collect::<Vec<_>>().join(" ")
    }

    /// One line for each condition, series and Event.
    fn view(&self, is_ours: bool) -> BTreeSet<String> {
        let port = if is_ours { 21256 } else { 20256 };
        let mut view = BTreeSet::new();
        let conditions: Value = serde_json::from_str(&self.get(port, "/conditions").unwrap()).unwrap();
        for condition in conditions.as_array().into_iter().flatten() {
            view.insert(format!(
                "condition {}",
                self.words(condition, &["/type", "/status", "/reason"])
            ));
        }
        let metrics = self.get(port + 1, "/metrics").unwrap();
        for line in metrics.lines().filter(|line| line.starts_with("problem_")) {
            match (self.kind, line.rsplit_once(' ').unwrap()) {
                (Kind::Logs, _) => view.insert(line.into()),
                (Kind::Plugins, (_, "0")) => continue,
                (Kind::Plugins, (series, _)) => view.insert(series.into()),
            };
        }
        for event in self.node.lab.list("/api/v1/namespaces/default/events") {
            let component = event["source"]["component"].as_str().unwrap_or_default();
            let is_a_monitors = ["-monitor", "-adaptor", "-checker"]
                .iter()
                .any(|end| component.ends_with(end));
            // Only nodetend labels its Events.
            if is_a_monitors && event["metadata"]["labels"].is_object() == is_ours {
                view.insert(format!(
                    "event {}",
                    self.words(&event, &["/source/component", "/type", "/reason"])
                ));
            }
        }
        view
    }

    /// Waits until both report the same, and node-problem-detector's report has a line that starts with each of `wanted`.
    #[track_caller]
    pub fn agree_on(&self, wanted: &[&str]) {
        let mut shown = Instant::now();
        let mut agree = || {
            let (theirs, ours) = (self.view(false), self.view(true));
            let mut missing = wanted.to_vec();
            missing.retain(|start| !theirs.iter().any(|line| line.starts_with(start)));
            if shown.elapsed().as_secs() >= 30 {
                shown = Instant::now();
                let (only_theirs, only_ours) = (&theirs - &ours, &ours - &theirs);
                eprintln!("not yet: {missing:#?}\nonly theirs: {only_theirs:#?}\nonly ours: {only_ours:#?}");
            }
            theirs == ours && missing.is_empty()
        };
        until("both report the same", &mut agree);
        holds(3, "both report the same", agree);
        println!("both report {:#?}", self.view(true));
    }
}
