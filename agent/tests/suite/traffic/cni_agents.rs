//! The configs and the containers' names are those of the upstream manifests.

use nodetend::facts::network::pods;
use nodetend::model::{Link, Lookup, PodRules, Severity, Status, Token};
use serde_json::json;

use super::{add_daemon, addressed, with_plugin};
use crate::fixture::Case;

const CHECK: &str = "network.cni-agent";
const AGENTS: [(&str, &str); 3] = [
    ("calico", "calico-node"),
    ("cilium-cni", "cilium-agent"),
    ("aws-cni", "aws-node"),
];

fn miss(case: &mut Case, plugin: &str) {
    case.0.cni_agents.seen_mut().unwrap().missing = vec![plugin.into()];
}

#[test]
fn an_agent_is_missed_until_its_pod_is_there() {
    for (plugin, container) in AGENTS {
        let mut case = with_plugin(plugin);
        assert_eq!(case.status(CHECK), Status::Pass, "{plugin} may run as a unit");
        miss(&mut case, plugin);
        case.finds(CHECK, "has no pod on this node");
        add_daemon(&mut case, container);
        assert_eq!(case.status(CHECK), Status::Pass, "{plugin}");
    }
    assert_eq!(addressed().status(CHECK), Status::Skipped);
}

#[test]
fn an_agent_that_is_being_replaced_is_no_finding() {
    let mut case = with_plugin("calico");
    miss(&mut case, "calico");
    case.0.cni_agents.seen_mut().unwrap().missing_since = Some(case.ago(2));
    assert_eq!(case.status(CHECK), Status::Unknown);
}

#[test]
fn an_agent_that_stays_unready_is_named() {
    let unready_for = |seconds| {
        let mut case = with_plugin("cilium-cni");
        add_daemon(&mut case, "cilium-agent").unready_since = Some(addressed().ago(seconds));
        case
    };
    assert_eq!(unready_for(20).status(CHECK), Status::Unknown);
    unready_for(3600).finds(CHECK, "Cilium's pod kube-system/cilium-agent has not been ready");
}

#[test]
fn an_expired_token_is_critical() {
    let expired_for = |seconds| {
        let mut case = with_plugin("calico");
        add_daemon(&mut case, "calico-node");
        case.0.cni_agents.seen_mut().unwrap().tokens = vec![Token {
            plugin: "calico".into(),
            file: "/etc/cni/net.d/calico-kubeconfig".into(),
            expires_at: case.ago(seconds),
        }];
        case
    };
    assert_eq!(expired_for(-60).status(CHECK), Status::Pass);
    let finding = expired_for(60).finds(CHECK, "calico-kubeconfig expired");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.fix[0].starts_with("kubectl -n kube-system delete pod calico-node"));
}

#[test]
fn cilium_is_needed_behind_another_plugin_too() {
    let mut case = with_plugin("aws-cni");
    let config =
        json!({"name": "pods", "cniVersion": "0.4.0", "plugins": [{"type": "aws-cni"}, {"type": "cilium-cni"}]});
    case.cni_files(&[("05-cilium.conflist", config)]);
    miss(&mut case, "cilium-cni");
    case.finds(CHECK, "Cilium has no pod");
}

#[test]
fn under_multus_the_default_network_is_checked() {
    let shim = json!({"name": "multus-cni-network", "cniVersion": "0.3.1", "type": "multus-shim",
                      "clusterNetwork": "/host/etc/cni/net.d/10-calico.conflist"});
    let calico = json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [{"type": "calico"}]});
    let mut case = with_plugin("multus-shim");
    case.cni_files(&[("00-multus.conf", shim.clone()), ("10-calico.conflist", calico)]);
    case.cni().look_behind_multus();
    assert_eq!(case.status(CHECK), Status::Pass);
    miss(&mut case, "calico");
    case.finds(CHECK, "Calico has no pod");

    let mut case = with_plugin("multus-shim");
    case.cni_files(&[("00-multus.conf", shim)]);
    case.cni().look_behind_multus();
    case.finds(
        CHECK,
        "/etc/cni/net.d/10-calico.conflist, the default network of Multus, is gone",
    );
}

#[test]
fn on_eks_a_pods_lost_rule_and_emptied_table_are_named() {
    let mut case = with_plugin("aws-cni");
    add_daemon(&mut case, "aws-node");
    let pods = pods::live(&case.0).unwrap();
    let address = pods[0].addresses[0];
    let device = case.link("eth0");
    device.name = "eni0123".into();
    let lookup = Lookup {
        to: address,
        link: Some(device.index),
        via: None,
    };
    case.network().lookups = vec![lookup];
    let mut with_rules = |to: &[_], from_into_nothing: &[_]| {
        let rules = PodRules {
            to: to.into(),
            from_into_nothing: from_into_nothing.into(),
        };
        case.0.cni_agents.seen_mut().unwrap().rules = Some(rules);
        Case(case.0.clone())
    };
    assert_eq!(with_rules(&[address], &[]).status(CHECK), Status::Pass);
    with_rules(&[], &[]).finds(CHECK, &format!("the routing rule to {address}"));
    with_rules(&[address], &[address]).finds(CHECK, "has no default route");
}

#[test]
fn pods_with_a_larger_mtu_than_the_uplink_are_named() {
    for (plugin, name, kind) in [
        ("calico", "cali1", "veth"),
        ("cilium-cni", "lxc1", "netkit"),
        ("aws-cni", "eni1", "veth"),
    ] {
        let with_mtu = |mtu| {
            let mut case = with_plugin(plugin);
            let device = Link {
                index: 900,
                name: name.into(),
                kind: kind.into(),
                mtu,
                ..Link::default()
            };
            case.network().links.push(device);
            case
        };
        assert_eq!(with_mtu(1500).status("network.mtu"), Status::Pass, "{plugin}");
        with_mtu(9001).finds("network.mtu", "pods have MTU 9001");
    }
}
