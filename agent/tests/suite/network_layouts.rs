//! Each backend and plugin is quiet while it is healthy, and judged only as far as it is understood.

use nodetend::actions::Action;
use nodetend::model::{FlannelOwner, IPV4_FORWARD, Observed, Peer, Status};
use serde_json::json;

use crate::fixture::Case;
use crate::network::{canal, dual_stack, flannel, host_gw, host_local};

const FLANNEL_CHECKS: [&str; 6] = [
    "network.flanneld",
    "network.subnet-env",
    "network.vxlan-address",
    "network.vtep-mac",
    "network.peer-routes",
    "network.mtu",
];

#[test]
fn flannel_is_quiet_with_every_backend_and_owner() {
    Case::healthy().assert_quiet();

    let mut wireguard = Case::healthy();
    wireguard.backend("wireguard");
    let device = wireguard.link("flannel.1");
    device.name = "flannel-wg".into();
    device.kind = "wireguard".into();
    device.vni = None;
    device.uplink = None;
    wireguard.link("eth0").mtu = 1530;
    wireguard.assert_quiet_skipping(&["network.peer-routes"]);
    assert_eq!(wireguard.status("network.vxlan-address"), Status::Pass);
    wireguard.link("eth0").mtu = 1500;
    assert_eq!(wireguard.finds("network.mtu", "WireGuard").evidence["right_mtu"], 1420);

    let mut switched_to_host_gw = Case::healthy();
    switched_to_host_gw.backend("host-gw");
    switched_to_host_gw.addresses("flannel.1", &["10.244.77.0/32"]);
    switched_to_host_gw.assert_quiet_skipping(&["network.vxlan-address", "network.vtep-mac", "network.mtu"]);

    let mut on_etcd = Case::healthy();
    let flanneld = on_etcd.cni().flanneld.as_mut().unwrap();
    flanneld.follows_pod_cidr = false;
    flanneld.owner = Some(FlannelOwner::Unit("flanneld.service".into()));
    on_etcd.node().annotations.clear();
    on_etcd.node().pod_cidrs = vec!["10.99.0.0/24".parse().unwrap()];
    on_etcd.assert_quiet_skipping(&["network.vtep-mac", "network.peer-routes"]);

    let mut one_family_of_two = Case::healthy();
    one_family_of_two
        .node()
        .pod_cidrs
        .insert(0, "fd00::/64".parse().unwrap());
    one_family_of_two.assert_quiet();
}

#[test]
fn host_local_layouts_are_quiet_and_judged() {
    let layouts = [
        ("mine", "bridge", "cni0"),
        ("mine", "ptp", ""),
        ("kubenet", "bridge", "cbr0"),
        ("mynet", "bridge", "kube-bridge"),
        ("kindnet", "ptp", ""),
    ];
    for (name, plugin, bridge) in layouts {
        let mut case = Case::healthy().without_flannel();
        case.cni_files(&[("10-net.conflist", host_local(name, plugin, bridge, "10.244.0.0/24"))]);
        case.link("cni0").name = bridge.into();
        let mut case = if plugin == "ptp" { case.without_bridge() } else { case };
        let mut skipped = FLANNEL_CHECKS.to_vec();
        if plugin == "ptp" {
            skipped.extend(["network.bridge-address", "network.bridge"]);
        }
        case.assert_quiet_skipping(&skipped);
        assert_eq!(case.status("network.pod-address"), Status::Pass);

        case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
        if name == "mine" {
            case.assert_quiet_skipping(&skipped);
        } else {
            case.finds(
                "network.cni-config",
                "hands out 10.244.0.0/24, but this Node's podCIDR is 10.244.9.0/24",
            );
        }
    }
}

#[test]
fn canal_has_a_tunnel_and_no_bridge() {
    let mut case = Case::healthy().without_bridge();
    case.cni_files(&[("10-canal.conflist", json!({"name": "k8s-pod-network", "plugins": [{"type": "calico", "ipam": {"type": "host-local", "subnet": "usePodCidr"}}]}))]);
    case.assert_quiet_skipping(&["network.bridge-address", "network.bridge"]);
    assert_eq!(
        (
            case.status("network.vxlan-address"),
            case.status("network.bridge-address")
        ),
        (Status::Pass, Status::Skipped)
    );

    // With host-gw, and subnet.env inside its container as on RKE2.
    case.backend("host-gw");
    case.cni().subnet_env = Observed::Absent("none".into());
    let uplink = case.link("eth0").index;
    case.links().retain(|link| link.name != "flannel.1");
    case.network().routes.iter_mut().for_each(|route| route.link = uplink);
    case.0.peers = Observed::Seen(vec![Peer {
        name: "n2".into(),
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()],
        endpoints: Vec::new(),
    }]);
    case.assert_quiet_skipping(&[
        "network.bridge-address",
        "network.bridge",
        "network.flanneld",
        "network.subnet-env",
        "network.vxlan-address",
        "network.vtep-mac",
        "network.mtu",
    ]);
    case.network().routes.retain(|route| route.to.prefix_len() == 0);
    case.finds("network.peer-routes", "the route to 10.244.1.0/24 on n2");
}

#[test]
fn canal_with_ipv4_alone_is_quiet_on_a_dual_stack_node() {
    let mut case = Case::healthy();
    canal(&mut case);
    case.node().pod_cidrs.push("fd00:0:0:1::/64".parse().unwrap());
    let pod_cidrs = vec!["10.244.1.0/24".parse().unwrap(), "fd00:0:0:2::/64".parse().unwrap()];
    case.0.peers = Observed::Seen(vec![Peer {
        name: "n2".into(),
        pod_cidrs,
        endpoints: Vec::new(),
    }]);
    assert_eq!(case.status("network.peer-routes"), Status::Pass);
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);
}

#[test]
fn plugins_that_ignore_pod_cidr_and_unknown_ones_get_no_verdict() {
    for plugin in ["calico", "cilium-cni", "aws-cni", "weave-net", "multus", "home-made"] {
        let mut case = Case::healthy().without_flannel();
        let chained =
            json!({"type": "egress-cni", "ipam": {"type": "host-local", "ranges": [[{"subnet": "169.254.172.0/22"}]]}});
        case.cni_files(&[(
            "10-net.conflist",
            json!({"name": "net", "plugins": [{"type": plugin, "ipam": {"type": "own"}}, chained]}),
        )]);
        case.node().pod_cidrs = vec!["192.168.5.0/24".parse().unwrap()];
        case.assert_quiet_skipping(&["network", "capacity.addresses"]);
        assert_eq!(case.status("network.pod-address"), Status::Skipped);

        case.host().sysctls.insert(IPV4_FORWARD.into(), "0".into());
        let routed = ["calico", "aws-cni", "weave-net"].contains(&plugin);
        assert_eq!(
            case.status("network.forwarding"),
            if routed { Status::Fail } else { Status::Skipped }
        );
    }
}

#[test]
fn a_sample_config_alone_is_a_choice_and_beside_flannel_is_the_cause() {
    let sample = (
        "10-crio-bridge.conflist",
        host_local("crio", "bridge", "cni0", "10.85.0.0/16"),
    );
    let mut alone = Case::example("rejoined-node").without_flannel();
    alone.cni_files(std::slice::from_ref(&sample));
    alone.addresses("cni0", &["10.85.0.1/16"]);
    alone.assert_quiet_skipping(&FLANNEL_CHECKS);

    let mut case = Case::healthy();
    case.cni_files(&[sample.clone(), flannel()]);
    assert!(matches!(
        Action::from(&case.plan("network.cni-config").steps[0]),
        Action::Rename { .. }
    ));
    let bridge = case.finds("network.bridge-address", "cni0 has");
    assert!(bridge.caused_by.as_deref() == Some("network.cni-config") && bridge.plan.is_none());

    case.cni_files(&[sample, flannel(), ("20-calico.conflist", json!({"type": "calico"}))]);
    assert!(case.finds("network.cni-config", "wins over").plan.is_none());
}

#[test]
fn host_gw_with_ipv6_alone_announces_a_public_ip_that_is_none() {
    let mut case = Case::healthy();
    dual_stack(&mut case);
    host_gw(&mut case);
    case.announce("public-ip", "0.0.0.0");
    case.announce("backend-data", "null");
    case.announce("backend-v6-data", "null");
    case.network().routes.retain(|route| route.via.is_ipv6());
    case.0.peers = Observed::Seen(vec![Peer {
        name: "n2".into(),
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap(), "fd00:10:244:1::/64".parse().unwrap()],
        endpoints: Vec::new(),
    }]);
    assert_eq!(case.status("network.peer-routes"), Status::Pass);
    assert_eq!(case.status("network.mtu"), Status::Pass);
}
