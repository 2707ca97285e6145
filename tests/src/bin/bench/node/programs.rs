//! The programs that are measured side by side on one node.

use std::path::Path;

use nodetend_lab::{Node, cache, http_get, until};
use serde_json::json;

pub struct Program {
    pub name: &'static str,
    pub pid: String,
    /// Where it serves `/metrics`.
    pub address: String,
}

/// The condition that node-problem-detector's plugin sets while the bridge has a stale address.
pub const STALE_BRIDGE: &str = "StaleBridge";

pub fn has_detector() -> bool {
    std::env::var_os("NPD").is_some_and(|path| !path.is_empty())
}

pub fn start(node: &Node) -> Vec<Program> {
    let agent = Program {
        name: "nodetend",
        pid: node.agent_pid(),
        address: format!("{}:20260", node.address()),
    };
    copy(
        node,
        &cache().join("servers/usr/bin/prometheus-node-exporter"),
        "node_exporter",
    );
    let mut all = vec![agent, run(node, "node_exporter", "/opt/bin/node_exporter", 9100)];
    if has_detector() {
        all.push(detector(node));
    }
    all
}

/// Under systemd, with the kubelet's credentials.
pub fn second_agent(node: &Node, config: &str) -> Program {
    node.write("/etc/second/config.yaml", config);
    let command = "/lab/agent/nodetend run --dry-run --config /etc/second/config.yaml --listen 0.0.0.0:20270";
    run(node, "nodetend-without-probes", command, 20270)
}

fn copy(node: &Node, binary: &Path, name: &str) {
    node.write(
        &format!("/opt/bin/{name}"),
        std::fs::read(binary).expect("the peer's binary"),
    );
    node.sh(&format!("chmod +x /opt/bin/{name}"));
}

fn run(node: &Node, name: &'static str, command: &str, port: u16) -> Program {
    node.sh(&format!("systemd-run -q -u {name} {command}"));
    let address = format!("{}:{port}", node.address());
    until(&format!("{name} serves metrics"), || {
        http_get(&address, "/metrics").is_some()
    });
    Program {
        name,
        pid: node.sh(&format!("systemctl show {name} -P MainPID")),
        address,
    }
}

/// With the kernel and read-only monitors of its own checkout, and one plugin.
fn detector(node: &Node) -> Program {
    let binary = std::env::var("NPD").expect("the path of node-problem-detector");
    let configs = std::env::var("NPD_SOURCE").expect("NPD_SOURCE, the path of node-problem-detector's checkout");
    copy(node, binary.as_ref(), "node-problem-detector");
    for monitor in ["kernel-monitor.json", "readonly-monitor.json"] {
        let rules = std::fs::read(Path::new(&configs).join("config").join(monitor)).expect("its monitor");
        node.write(&format!("/etc/npd/{monitor}"), rules);
    }
    let plugin = json!({
        "plugin": "custom",
        "pluginConfig": {"invoke_interval": "10s"},
        "source": "bench",
        "conditions": [{"type": STALE_BRIDGE, "reason": "Fine", "message": "fine"}],
        "rules": [{"type": "permanent", "condition": STALE_BRIDGE, "reason": "Stale", "path": "/opt/bin/bridge-check"}],
    });
    node.write("/etc/npd/plugin.json", plugin.to_string());
    node.write(
        "/opt/bin/bridge-check",
        "#!/bin/sh\n! ip address show cni0 | grep -q 10.244.99.1\n",
    );
    node.sh("chmod +x /opt/bin/bridge-check");
    let command = "/opt/bin/node-problem-detector --prometheus-address=0.0.0.0 \
        --config.system-log-monitor=/etc/npd/kernel-monitor.json,/etc/npd/readonly-monitor.json \
        --config.custom-plugin-monitor=/etc/npd/plugin.json \
        --apiserver-override='https://192.168.77.1?inClusterConfig=false&auth=/etc/kubernetes/kubelet.conf'";
    run(node, "node-problem-detector", command, 20257)
}
