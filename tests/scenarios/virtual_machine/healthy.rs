//! What happens to every node, and is no fault.

use nodetend_lab::{Node, deployment, pod, until};
use serde_json::{Value, json};

use super::{look_again, wait_healthy};

pub fn join(node: &Node) {
    assert_eq!(node.sh("stat --file-system --format=%T /sys/fs/cgroup"), "cgroup2fs");
    let machine = &node.object()["status"]["nodeInfo"];
    eprintln!(
        "         Linux {}, {}",
        machine["kernelVersion"], machine["containerRuntimeVersion"]
    );
    node.lab.start(&deployment(&pod("web", "n1", ""), 1));
    assert!(
        node.has("/sys/fs/cgroup/kubepods.slice"),
        "the systemd driver is not in use"
    );
    assert_silent(node);
}

pub fn restart_runtime(node: &Node) {
    node.sh("systemctl restart containerd");
    look_again(node);
    assert_silent(node);
}

/// The pod `web` stays. From here on, nothing is repaired unless a step allows it.
pub fn reboot(node: &Node) {
    node.lab.run(&["reboot", "1"]);
    let boot = node.sh("cat /proc/sys/kernel/random/boot_id");
    until("the Node tells of the new boot", || {
        node.object()["status"]["nodeInfo"]["bootID"] == boot
    });
    until("the pod has started again", || {
        node.lab.running("web").iter().any(has_restarted)
    });
    node.wait_ready();
    assert_silent(node);
    node.set("labels", &json!({"nodetend.io/policy": null}));
}

fn has_restarted(pod: &Value) -> bool {
    let container = &pod["status"]["containerStatuses"][0];
    container["restartCount"].as_u64() > Some(0) && container["ready"] == true
}

/// Events last, so they show what was raised on the way.
#[track_caller]
fn assert_silent(node: &Node) {
    wait_healthy(node);
    let events = node
        .lab
        .list("/api/v1/namespaces/default/events?fieldSelector=source%3Dnodetend");
    let raised: Vec<_> = events.iter().map(|event| event["message"].to_string()).collect();
    assert!(raised.is_empty(), "{raised:#?}");
    assert!(node.history().is_empty(), "{:#?}", node.history());
}
