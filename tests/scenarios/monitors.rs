//! node-problem-detector's monitors in the DaemonSet, installed as `docs/node-problem-detector.md` shows.

use nodetend_lab::{Lab, Node, QUICK, cache, holds, http_get, repository, until};
use serde_json::{Value, json};

const PAGE: &str = include_str!("../../docs/node-problem-detector.md");
const SCRIPT: &str = "#!/bin/bash\n[[ ! -e /run/degraded ]] || { echo sdb is missing, Pwd=PLANTED; exit 1; }\n";

fn condition(kind: &str) -> Value {
    json!({"type": kind, "reason": format!("No{kind}"), "message": "all is well"})
}

fn log_monitor() -> Value {
    json!({
        "plugin": "journald", "pluginConfig": {"source": "app"}, "lookback": "5m", "source": "app-monitor",
        "conditions": [condition("KernelDeadlock"), condition("NotInThePolicy")],
        "rules": [
            {"type": "temporary", "reason": "TaskHung", "pattern": r"task \d+ hangs"},
            {"type": "permanent", "condition": "KernelDeadlock", "reason": "Stuck", "pattern": "all is stuck"},
        ],
    })
}

fn plugin_monitor(kinds: &[&str]) -> Value {
    let rule = |kind: &&str| {
        let (path, arguments) = match *kind {
            "RaidDegraded" => ("/config/check-raid.sh", json!([])),
            "KubeletUnhealthy" => ("/home/kubernetes/bin/health-checker", json!(["--enable-repair=true"])),
            "ContainerRuntimeUnhealthy" => ("/home/kubernetes/bin/health-checker", json!(["--component=cri"])),
            _ => (
                "/home/kubernetes/bin/log-counter",
                json!([
                    "--journald-source=app",
                    "--lookback=20m",
                    "--count=3",
                    r"--pattern=task \d+ hangs"
                ]),
            ),
        };
        json!({"type": "permanent", "condition": kind, "reason": format!("Is{kind}"), "path": path, "args": arguments})
    };
    json!({
        "plugin": "custom", "pluginConfig": {"invoke_interval": "2s", "timeout": "20s"}, "source": "plugin-monitor",
        "conditions": kinds.iter().copied().map(condition).collect::<Value>(),
        "rules": kinds.iter().map(rule).collect::<Value>(),
    })
}

fn apply(lab: &Lab, overlay: &str, plugins: &[&str]) {
    let dir = format!("{}/run/move", cache().display());
    lab.sh(&format!(
        "mkdir -p {dir}/nodetend; cp -r {}/manifests {dir}/nodetend",
        repository().display()
    ));
    let overlay = overlay.replace(
        "registry.example.com/nodetend, newTag: 0.2.0",
        "lab.test/nodetend, newTag: '1'",
    );
    let files = [
        ("kustomization.yaml", overlay),
        ("nodetend/manifests/base/config.yaml", QUICK.into()),
        ("log-monitor.json", log_monitor().to_string()),
        ("plugin-monitor.json", plugin_monitor(plugins).to_string()),
        ("check-raid.sh", SCRIPT.into()),
    ];
    for (name, content) in files {
        std::fs::write(lab.file(&format!("move/{name}")), content).unwrap();
    }
    lab.sh(&format!("kubectl apply --validate=false -k {dir}"));
}

#[track_caller]
fn wait_reason(node: &Node, kind: &str, status: &str, reason: &str) {
    until(&format!("{kind} is {status} for {reason}"), || {
        let condition = node.condition(kind);
        condition["status"] == status && condition["reason"] == reason
    });
}

#[test]
fn monitors_keep_their_conditions_events_and_metrics_and_leave_nothing_behind() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let overlay = PAGE.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let plugins = [
        "FrequentKubeletRestart",
        "KubeletUnhealthy",
        "ContainerRuntimeUnhealthy",
        "RaidDegraded",
    ];
    apply(&lab, overlay, &plugins);
    for kind in plugins.into_iter().chain(["KernelDeadlock"]) {
        wait_reason(&node, kind, "False", &format!("No{kind}"));
    }
    until("it has said what it will not do", || {
        node.events("ConditionRefused").concat().contains("NotInThePolicy")
            && node.events("NotSupported").concat().contains("--enable-repair")
    });

    node.sh("touch /run/degraded; { seq -f 'task %g hangs' 500; echo all is stuck; } | systemd-cat -t app");
    wait_reason(&node, "KernelDeadlock", "True", "Stuck");
    wait_reason(&node, "RaidDegraded", "True", "IsRaidDegraded");
    wait_reason(&node, "FrequentKubeletRestart", "True", "IsFrequentKubeletRestart");
    assert_eq!(
        node.condition("RaidDegraded")["message"],
        "sdb is missing, Pwd=[redacted]"
    );
    let counter = r#"problem_counter{reason="TaskHung"}"#;
    assert_eq!(node.metric(counter), Some(500.0));
    let on_its_port = http_get(&format!("{}:20257", node.address()), "/metrics").unwrap();
    assert!(on_its_port.contains(r#"problem_gauge{reason="Stuck",type="KernelDeadlock"} 1"#));
    until("the Events are there", || !node.events("Stuck").is_empty());
    assert_eq!(node.events("TaskHung").len(), 20);
    assert!(
        lab.sh("kubectl get events --field-selector source=app-monitor")
            .contains("task 1 hangs")
    );

    // A new agent, with one rule fewer, and a policy that no longer allows that rule's condition.
    let since = node.condition("KernelDeadlock")["lastTransitionTime"].clone();
    apply(&lab, &overlay.replace("'RaidDegraded'", ""), &plugins[..3]);
    node.sh("echo task 501 hangs | systemd-cat -t app");
    until("the removed rule's condition has gone", || {
        assert!(node.is("KernelDeadlock"));
        node.condition("RaidDegraded").is_null() && node.metric(counter) == Some(501.0)
    });
    assert_eq!(node.condition("KernelDeadlock")["lastTransitionTime"], since);
    node.sh("rm /run/nodetend/rules/*-monitor-app-monitor-*");
    wait_reason(&node, "KernelDeadlock", "False", "NoKernelDeadlock");

    node.sh("systemctl stop kubelet");
    wait_reason(&node, "KubeletUnhealthy", "True", "IsKubeletUnhealthy");
    holds(3, "nobody starts the kubelet", || {
        !node.succeeds("systemctl is-active kubelet")
    });
    node.sh("systemctl start kubelet");
    wait_reason(&node, "KubeletUnhealthy", "False", "NoKubeletUnhealthy");

    lab.workstation()
        .nodetend("uninstall --yes")
        .expect(0, &["is uninstalled"]);
    let object = node.object();
    let left = json!([object["status"]["conditions"], object["metadata"]["annotations"]]).to_string();
    assert!(
        !left.contains("KernelDeadlock") && !left.contains("Unhealthy"),
        "{left}"
    );
    assert_eq!(node.events("TaskHung"), [""; 0]);
}
