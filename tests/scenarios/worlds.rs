//! A node of each world, with every repair allowed: silent while healthy, and healed after a rejoin.

use std::time::{Duration, Instant};

use nodetend_lab::{Deployment, Lab, Node, deployment, http_get, pod, until};
use serde_json::Value;

const CONFIG: &str = "
timing: {grace: 2m, sourceDeadline: 10s, retry: 2s, stayUp: 4s}
policies: {all: {repair: [all], allowDisruption: true}}
";
const GRACE: Duration = Duration::from_mins(2);

/// Stops after the kubelet and the runtime, and takes longer than `timing.settle`, as a busy mount or a database does.
const SLOW_TO_STOP: &str = "[Unit]
Before=containerd.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=sleep 40
";

#[test]
fn debian_12_with_containerd_1_6_is_silent_while_healthy_and_healed_after_a_rejoin() {
    live_through("debian12", "containerd://1.6.");
}

#[test]
fn debian_13_with_containerd_1_7_is_silent_while_healthy_and_healed_after_a_rejoin() {
    live_through("debian13", "containerd://1.7.");
}

#[test]
fn containerd_2_is_silent_while_healthy_and_healed_after_a_rejoin() {
    live_through("containerd2", "containerd://2.");
}

fn live_through(world: &str, runtime: &str) {
    let lab = Lab::bare(&[]);
    lab.apply_manifests(CONFIG, Deployment::WithDrain);
    lab.install_flannel(&[]);
    let labels = "--node-labels=nodetend.io/policy=all";
    let node = lab.boot(1, &[("LAB_WORLD", world), ("LAB_KUBELET_ARGS", labels)]);
    let joined = Instant::now();
    node.write("/etc/nodetend.yaml", CONFIG);
    // Unlike the DaemonSet, it sees a boot from before the runtime and the kubelet start.
    node.install_host_service(true);
    let reported = node.object()["status"]["nodeInfo"]["containerRuntimeVersion"].to_string();
    assert!(reported.contains(runtime), "{reported}");
    assert_silent(&node, "joined");

    node.sh("systemctl restart containerd");
    assert_silent(&node, "runtime-restarted");

    // A young node is excused anyway.
    std::thread::sleep(GRACE.saturating_sub(joined.elapsed()));
    node.write("/etc/systemd/system/slow.service", SLOW_TO_STOP);
    node.sh("systemctl start slow");
    lab.run(&["reboot", "1"]);
    assert_silent(&node, "rebooted");

    lose_a_plugin(&node);
    rejoin_and_heal(&node);
}

/// Starts a pod of that name, and waits for every verdict. Events last, so they show what was raised on the way.
#[track_caller]
fn assert_silent(node: &Node, step: &str) {
    node.lab.start(&pod(step, "n1", ""));
    until("every check has a verdict", || node.quiet());
    until("the host service is ready", || {
        http_get(&format!("{}:20261", node.address()), "/readyz").is_some()
    });
    let events = node
        .lab
        .list("/api/v1/namespaces/default/events?fieldSelector=source%3Dnodetend");
    let raised: Vec<_> = events.iter().map(|event| event["message"].to_string()).collect();
    assert!(raised.is_empty(), "{step}: {raised:#?}");
    assert!(node.history().is_empty(), "{step}: {:#?}", node.history());
    node.lab.stop(step);
}

fn lose_a_plugin(node: &Node) {
    node.write("/etc/nodetend.yaml", "timing: {grace: 0s, settle: 0s}");
    assert_eq!(node.check().of("network.cni-config")["status"], "pass");
    node.sh("mv /usr/lib/cni/portmap /root/");
    let findings = node.check();
    node.sh("mv /root/portmap /usr/lib/cni/");
    findings.fails("network.cni-config", &["its plugin portmap is not in /usr/lib/cni"]);
    node.write("/etc/nodetend.yaml", CONFIG);
}

fn rejoin_and_heal(node: &Node) {
    node.lab.start(&deployment(&pod("web", "n1", ""), 1));
    node.rejoin();
    node.repair(1, "repaired");
    let prefix = format!("{}.", node.subnet());
    let in_new_range = |pod: &Value| {
        pod["status"]["podIP"]
            .as_str()
            .is_some_and(|ip| ip.starts_with(&prefix))
    };
    until("the pod runs in the new range", || {
        node.lab.running("web").iter().any(in_new_range)
    });
    until("the node is healthy again", || node.quiet());
}
