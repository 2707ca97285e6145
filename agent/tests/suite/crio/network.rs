//! Which CNI config CRI-O takes, and the verdicts on that.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodetend::host::Root;
use nodetend::model::{Severity, Status};
use serde_json::json;

use super::{Node, SANDBOX, SOCKET, healthy_under_crio, run_pod};
use crate::fixture::Case;

const CHECK: &str = "network.cni-config";
const CONFIG: &str = "[crio.network]\nnetwork_dir = \"/net.d/\"\nplugin_dirs = [\"/plugins/\"]\n";

fn list(name: &str, plugins: &[&str]) -> String {
    let plugins: Vec<_> = plugins.iter().map(|plugin| json!({"type": plugin})).collect();
    json!({"name": name, "plugins": plugins}).to_string()
}

fn sample() -> String {
    let bridge = json!({"type": "bridge", "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.85.0.0/16"}]]}});
    json!({"name": "crio", "plugins": [bridge]}).to_string()
}

fn with_plugins(plugins: &[&str]) -> Node {
    let node = Node::new();
    for plugin in plugins {
        node.write(&format!("/plugins/{plugin}"), "");
    }
    node
}

fn active(node: &Node) -> Option<String> {
    let snapshot = node.snapshot();
    snapshot.cni.need().unwrap().active_file().map(|file| file.path.clone())
}

/// The healthy flannel node, with this node's config files.
fn judged(node: &Node) -> Case {
    let read = node.snapshot().cni.need().unwrap().clone();
    let mut case = healthy_under_crio();
    case.0.taken_at = Timestamp::now().max(case.0.taken_at) + SignedDuration::from_hours(1);
    case.cni().files.clone_from(&read.files);
    case.cni().active = read.active;
    case.cni().unusable.clone_from(&read.unusable);
    case
}

#[test]
fn crio_chooses_its_config_by_its_own_rule() {
    let node = with_plugins(&["bridge", "portmap"]);
    node.write("/net.d/1-broken.conflist", "{");
    node.write("/net.d/2-uninstalled.conflist", &list("two", &["bridge", "firewall"]));
    node.write("/net.d/3-list-by-another-name.conf", &list("three", &["bridge"]));
    node.write("/net.d/4-no-list.conflist", r#"{"name": "four", "type": "bridge"}"#);
    node.write("/net.d/5.conflist", &list("five", &["bridge", "portmap"]));
    node.write("/net.d/6.conf", r#"{"name": "six", "type": "bridge"}"#);
    let crio = node.start_crio(CONFIG);
    assert_eq!(active(&node).unwrap(), "/net.d/5.conflist");

    crio.serve_config(&format!("{CONFIG}cni_default_network = \"six\""));
    assert_eq!(active(&node).unwrap(), "/net.d/6.conf");
    crio.serve_config(&format!("{CONFIG}cni_default_network = \"two\""));
    assert_eq!(active(&node), None);
}

#[test]
fn a_config_that_a_newer_pod_did_not_get_is_not_the_active_one() {
    let node = with_plugins(&["bridge", "flannel"]);
    node.write("/net.d/10-crio.conflist", &sample());
    node.write("/net.d/10-flannel.conflist", &list("cbr0", &["flannel"]));
    node.write(&format!("/var/lib/cni/results/cbr0-{SANDBOX}-eth0"), "{}");
    let crio = node.start_crio(CONFIG);

    run_pod(&crio, Timestamp::now() + SignedDuration::from_mins(1));
    assert_eq!(active(&node).unwrap(), "/net.d/10-flannel.conflist");
    assert_eq!(judged(&node).status(CHECK), Status::Pass);

    run_pod(&crio, Timestamp::now() - SignedDuration::from_hours(1));
    assert_eq!(active(&node).unwrap(), "/net.d/10-crio.conflist");
    let finding = judged(&node).finds(CHECK, "the sample config");
    assert!(finding.fix[0].starts_with("mv -n"));
    assert_eq!(finding.plan, None);
}

#[test]
fn a_pod_from_before_crios_start_says_nothing_of_its_choice() {
    let node = with_plugins(&["bridge", "flannel"]);
    node.write("/net.d/10-flannel.conflist", &list("cbr0", &["flannel"]));
    node.write("/net.d/20-crio.conflist", &sample());
    node.write(&format!("/var/lib/cni/results/crio-{SANDBOX}-eth0"), "{}");
    // Files take their time from a clock that moves in steps of some milliseconds.
    std::thread::sleep(Duration::from_millis(20));
    let crio = node.start_crio(CONFIG);
    let started_at = Root::new(node.0.path()).changed_at(SOCKET);
    run_pod(&crio, started_at - SignedDuration::from_nanos(1));
    assert_eq!(active(&node).unwrap(), "/net.d/10-flannel.conflist");
}

#[test]
fn the_sample_is_not_moved_away_while_flannels_plugin_is_missing() {
    let node = with_plugins(&["bridge"]);
    node.write("/net.d/10-crio.conflist", &sample());
    node.write("/net.d/10-flannel.conflist", &list("cbr0", &["flannel"]));
    node.start_crio(CONFIG);
    let finding = judged(&node).finds(CHECK, "its plugin flannel is not in /plugins");
    assert_eq!(finding.plan, None);
    assert!(finding.fix[0].contains("plugin_dirs"));
}

#[test]
fn the_only_usable_config_is_not_moved_away_for_any_other() {
    let node = with_plugins(&["bridge"]);
    node.write("/net.d/10-crio.conflist", &sample());
    node.write("/net.d/20-antrea.conflist", &list("antrea", &["antrea"]));
    node.start_crio(CONFIG);
    let finding = judged(&node).finds(CHECK, "its plugin antrea is not in /plugins");
    assert!(finding.fix[0].contains("plugin_dirs"));
}

#[test]
fn no_usable_config_is_critical_although_the_node_stays_ready() {
    let node = with_plugins(&["bridge"]);
    node.write("/net.d/10-flannel.conflist", &list("cbr0", &["flannel"]));
    node.start_crio(CONFIG);
    let finding = judged(&node).finds(CHECK, "no pod can get a network");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(
        finding.evidence["passed_over"]
            .to_string()
            .contains("its plugin flannel")
    );

    // CRI-O may be able to read what nodetend cannot.
    node.write("/net.d/20-other.conflist", r#"{"name": "other"}"#);
    assert_eq!(judged(&node).status(CHECK), Status::Unknown);
}
