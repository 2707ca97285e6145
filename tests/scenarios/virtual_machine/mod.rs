//! A node with a kernel of its own. A boot takes minutes, so one node goes through every step, and each leaves it healthy.

mod custom;
mod healthy;
mod host;
mod incidents;
mod kernel;
mod kernel_flood;
mod kernel_log;
mod nfs;
mod reboot;
mod tables;

use std::time::Instant;

use nodetend_lab::{Deployment, Lab, Node, http_get, slow_down, until};

use crate::disk::SOFT_EVICTION;

/// The grace periods are those of production. The deadlines are longer, since emulation is many times slower.
const CONFIG: &str = "
timing: {poll: 20s, sourceDeadline: 60s, mountDeadline: 20s, verify: 10m, kernelQuiet: 2m}
policies: {all: {repair: [all], allowDisruption: true}}
";

type Step = (&'static str, fn(&Node));

const KERNEL_STEPS: &[Step] = &[
    ("a join raises nothing", kernel_log::join),
    ("a pod is OOM-killed", kernel_log::oom_kill),
    ("a pod's volume hangs, then fails", kernel_log::pods_volume),
    ("a task of the node hangs", kernel_log::hung_task),
    ("the node's disk fails", kernel_log::nodes_disk),
    ("the node runs out of memory", kernel_log::nodes_memory),
    ("a program floods /dev/kmsg", kernel_flood::by_a_program),
    ("errors flood the log", kernel_flood::by_the_kernel),
    ("the log overtakes the agent", kernel_flood::overrun),
    ("the agent restarts", kernel_flood::restart),
    ("a page of memory goes bad", kernel_log::bad_memory),
    ("the kernel panics", kernel_log::panic),
    ("Prometheus shows that", kernel_log::in_prometheus),
];

const STEPS: &[Step] = &[
    ("a join raises nothing", healthy::join),
    ("a restart of the runtime raises nothing", healthy::restart_runtime),
    ("a reboot raises nothing", healthy::reboot),
    ("br_netfilter is missing", kernel::missing_module),
    ("swap is on", kernel::swap),
    ("ext4 turns read-only", kernel::failing_disk_under_ext4),
    ("XFS shuts down", kernel::failing_disk_under_xfs),
    ("pods mount NFS", nfs::mount),
    ("the NFS server dies", nfs::dead_server),
    ("one NFS volume goes stale", nfs::stale_volume),
    ("incident 1: a rejoin", incidents::rejoin),
    ("incident 2: a full disk", incidents::full_disk),
    ("incident 5: an old ExecStart", incidents::old_exec_start),
    ("incident 3: a broken provisioner", incidents::broken_provisioner),
    ("incident 4: a full node", incidents::full_node),
];

#[test]
#[ignore = "long suite"]
fn on_a_real_kernel_health_is_silent_faults_are_named_and_incidents_are_healed() {
    go_through(STEPS);
}

#[test]
#[ignore = "long suite"]
fn the_kernels_faults_are_named_with_their_owners_and_clear() {
    go_through(KERNEL_STEPS);
}

fn go_through(steps: &[Step]) {
    slow_down();
    let began = Instant::now();
    let lab = Lab::bare(&[]);
    let node = boot(&lab);
    for (name, step) in steps {
        eprintln!("{:>5} s  {name}", began.elapsed().as_secs());
        step(&node);
    }
}

/// With the agent there from the first moment, and every repair allowed.
fn boot(lab: &Lab) -> Node<'_> {
    lab.apply_manifests(CONFIG, Deployment::WithDrain);
    lab.install_flannel(&[]);
    let kubelet_config = format!("maxPods: 5\n{SOFT_EVICTION}");
    let environment = [
        ("LAB_WORLD", "vm"),
        ("LAB_DISK", "2G"),
        ("LAB_KUBELET_CONFIG", &kubelet_config),
    ];
    let node = lab.boot(1, &environment);
    node.write("/etc/nodetend.yaml", CONFIG);
    node.set("labels", &serde_json::json!({"nodetend.io/policy": "all"}));
    node
}

/// Waits until a finding on the Node holds all of `parts`, and returns its summary.
/// The metrics, the health check and the area's condition have to keep working meanwhile.
#[track_caller]
fn wait_named(node: &Node, check: &str, condition: &str, parts: &[&str]) -> String {
    let has_parts = |summary: &String| parts.iter().all(|part| summary.contains(part));
    let mut named = None;
    until(&format!("a finding says {parts:?}"), || {
        named = summaries(node).into_iter().find(has_parts);
        named.is_some()
    });
    node.wait_status(check, "fail");
    until(&format!("{condition} is True"), || node.is(condition));
    assert!(http_get(&format!("{}:20260", node.address()), "/healthz").is_some());
    named.unwrap()
}

fn look_again(node: &Node) {
    let looked_at = || node.metric("nodetend_last_look_timestamp_seconds");
    let before = looked_at();
    until("the agent has looked again", || looked_at() > before);
}

fn summaries(node: &Node) -> Vec<String> {
    let findings = node.reported();
    let summaries = findings.iter().map(|finding| finding["summary"].as_str().unwrap());
    summaries.map(Into::into).collect()
}

#[track_caller]
fn wait_healthy(node: &Node) {
    until("every check has a verdict, and none fails", || node.quiet());
    until("the Node carries no finding", || node.reported().is_empty());
    for area in ["Network", "Kubelet", "Disk", "Capacity", "Storage", "Kernel", "Host"] {
        until(&format!("the condition for {area} is False"), || {
            node.condition(&format!("Nodetend{area}Problem"))["status"] == "False"
        });
    }
}
