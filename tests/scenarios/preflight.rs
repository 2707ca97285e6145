//! `preflight --to 1.34` on older kubelets, held against what happens when each is switched to 1.34.

use nodetend_lab::{Lab, Node, pod, until};
use serde_json::Value;

use crate::kubelet::starts;
use crate::preflight_table::kubelet;

const CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";
const DROP_IN: &str = "/etc/kubernetes/kubelet.conf.d/10-old.conf";
const CONFIG_DIR: &str = "--config-dir=/etc/kubernetes/kubelet.conf.d";
const API_VERSION: &str = "apiVersion: kubelet.config.k8s.io/v1beta1";

/// What a node has beyond the lab's settings.
#[derive(Debug, Clone, Copy)]
enum Setting {
    Flags(&'static str),
    Config(&'static str),
    DropIn(&'static str),
    /// One without an apiVersion.
    BareDropIn(&'static str),
    /// A line of the config, and a flag that overrides it.
    Overridden(&'static str, &'static str),
}
use Setting::{BareDropIn, Config, DropIn, Flags, Overridden};

/// A kubelet's minor, a setting that it runs with, and a word by which both preflight and 1.34 name the fault.
type Fatal = (u32, Setting, &'static str);

const FATAL: [Fatal; 15] = [
    (24, Flags("--container-runtime=remote"), "container-runtime"),
    (
        24,
        Config("featureGates: {DynamicKubeletConfig: false}"),
        "DynamicKubeletConfig",
    ),
    (25, Flags("--logtostderr=true"), "logtostderr"),
    (25, Flags("--feature-gates=CSIMigration=true"), "CSIMigration"),
    (
        29,
        Flags("--azure-container-registry-config="),
        "azure-container-registry-config",
    ),
    (
        29,
        Config("featureGates: {NodeSwap: true}\nmemorySwap: {swapBehavior: UnlimitedSwap}"),
        "UnlimitedSwap",
    ),
    (30, Flags("--keep_terminated_pod_volumes"), "terminated"),
    (
        30,
        Config("enforceNodeAllocatable: [pods, pods]"),
        "enforceNodeAllocatable",
    ),
    (31, DropIn("featureGates: {AppArmor: true}"), "AppArmor"),
    (
        31,
        Overridden(
            "featureGates: {SidecarContainers: false}",
            "--feature-gates=SidecarContainers=true",
        ),
        "SidecarContainers",
    ),
    (31, BareDropIn("maxPods: 50"), "apiVersion"),
    (
        32,
        Config("featureGates: {SidecarContainers: false}"),
        "SidecarContainers",
    ),
    (32, Flags("--register-schedulable=true"), "register-schedulable"),
    (33, Flags("--cloud-config /dev/null"), "cloud-config"),
    (33, DropIn("featureGates: {NodeSwap: false}"), "NodeSwap"),
];

/// These are harmless on cgroup v2.
const FATAL_ON_CGROUP_V1: [Fatal; 2] = [
    (
        29,
        Config("featureGates: {NodeSwap: true}\nmemorySwap: {swapBehavior: LimitedSwap}"),
        "LimitedSwap",
    ),
    (30, Config("failCgroupV1: true"), "cgroup v1"),
];

/// Settings that look as old, and that 1.34 starts with.
const HARMLESS: [(u32, Setting); 8] = [
    (24, Flags("")),
    (
        25,
        Flags("--pod-infra-container-image=lab.test/pause:1 -v2 --max-pods 50"),
    ),
    (29, Config("featureGates: {NodeSwap: true}")),
    (
        30,
        Config("iptablesDropBit: 15\ndynamicConfigDir: /nowhere\nfailCgroupV1: false"),
    ),
    (31, DropIn("featureGates: {SidecarContainers: true}\nnoSuchField: 1")),
    (32, Config("mergeDefaultEvictionSettings: true")),
    (33, Flags("--feature-gates=GracefulNodeShutdown=false")),
    (33, Flags("--containerd=/run/containerd/containerd.sock")),
];

fn install(node: &Node, minor: u32) {
    node.sh("systemctl stop kubelet");
    node.write("/usr/bin/kubelet", std::fs::read(kubelet(minor)).unwrap());
}

fn configure(node: &Node, setting: Setting) {
    node.sh(&format!("cp -n {CONFIG} /root/config || :; cp /root/config {CONFIG}"));
    let flags = match setting {
        Flags(flags) => flags,
        Config(text) => {
            node.sh(&format!("echo '{text}' >>{CONFIG}"));
            ""
        }
        Overridden(text, flag) => {
            node.sh(&format!("echo '{text}' >>{CONFIG}"));
            flag
        }
        DropIn(text) => {
            node.write(DROP_IN, format!("{API_VERSION}\nkind: KubeletConfiguration\n{text}\n"));
            CONFIG_DIR
        }
        BareDropIn(text) => {
            node.write(DROP_IN, format!("kind: KubeletConfiguration\n{text}\n"));
            CONFIG_DIR
        }
    };
    let endpoint = "--container-runtime-endpoint=unix:///run/containerd/containerd.sock";
    let line = format!("KUBELET_EXTRA_ARGS=--node-ip={} {endpoint} {flags}\n", node.address());
    node.write("/etc/default/kubelet", line);
}

fn wait_until_it_serves(node: &Node, minor: u32) {
    let version = format!("v1.{minor}.");
    until("the Node is Ready with that kubelet", || {
        node.version().starts_with(&version) && node.is("Ready")
    });
}

/// Starts that kubelet, with none of the checkpoints that a newer one has left.
fn run_old(node: &Node, minor: u32, setting: Setting) {
    install(node, minor);
    node.sh("rm -f /var/lib/kubelet/*_state /var/lib/kubelet/device-plugins/*checkpoint");
    configure(node, setting);
    assert!(starts(node), "1.{minor} {setting:?}: {}", last_words(node));
    wait_until_it_serves(node, minor);
}

/// The exit code, and the causes that are no mere notes.
fn preflight(node: &Node) -> (i32, Vec<Value>) {
    node.nodetend("snapshot >/run/snapshot.json");
    let output = node.output("/lab/agent/nodetend preflight --to 1.34 --from /run/snapshot.json --output json");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut causes = answer["causes"].as_array().unwrap().clone();
    causes.retain(|cause| cause["effect"] != "note");
    (output.status.code().unwrap(), causes)
}

fn last_words(node: &Node) -> String {
    node.sh("journalctl --sync; journalctl -u kubelet -o cat | grep -E 'command failed|^Error: |^panic: ' | tail -n 1")
}

#[track_caller]
fn foresees_failure(node: &Node, cause: &str) -> Vec<Value> {
    let (code, causes) = preflight(node);
    let fatal: Vec<_> = causes
        .iter()
        .filter(|found| found["effect"] == "fails_upgrade")
        .collect();
    assert_eq!((code, fatal.len()), (1, 1), "{cause}: {causes:#?}");
    assert!(fatal[0].to_string().contains(cause), "{causes:#?}");
    causes
}

#[track_caller]
fn then_fails(node: &Node, words: &str) {
    install(node, 34);
    assert!(!starts(node), "1.34 starts in spite of {words}");
    let said = last_words(node);
    assert!(said.contains(words), "{words}: {said}");
}

#[test]
#[ignore = "needs the older kubelets, and switches the kubelet 50 times"]
fn preflight_foresees_which_older_kubelets_can_be_switched_to_1_34() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let (mut harmless, mut fatal) = (HARMLESS.to_vec(), FATAL.to_vec());
    if node.sh("stat -fc %T /sys/fs/cgroup") == "cgroup2fs" {
        harmless.extend(FATAL_ON_CGROUP_V1.map(|(minor, setting, _)| (minor, setting)));
    } else {
        fatal.extend(FATAL_ON_CGROUP_V1);
    }

    for (minor, setting) in harmless {
        run_old(&node, minor, setting);
        assert_eq!(preflight(&node), (0, vec![]), "1.{minor} {setting:?}");
        install(&node, 34);
        assert!(starts(&node), "1.{minor} {setting:?}: {}", last_words(&node));
        wait_until_it_serves(&node, 34);
    }
    lab.start(&pod("web", "n1", ""));

    for (minor, setting, cause) in fatal {
        run_old(&node, minor, setting);
        let causes = foresees_failure(&node, cause);
        assert_eq!(causes.len(), 1, "1.{minor} {setting:?}: {causes:#?}");
        then_fails(&node, cause);
    }

    // A kubelet that has this provider would look for its cloud, so the flag only goes into the files.
    run_old(&node, 33, Flags(""));
    configure(&node, Flags("--cloud-provider=aws"));
    foresees_failure(&node, "cloud-provider");
    then_fails(&node, "aws");
}
