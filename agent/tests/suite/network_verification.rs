//! A plan for the pod network verifies only what can pass after it.

use nodetend::actions::Action;
use nodetend::model::{BRIDGE_IPTABLES, IPV4_FORWARD, Observed, Status};

use crate::fixture::Case;
use crate::network::{Change, canal, host_gw, verified};

const LAYOUTS: [(&str, Change); 8] = [
    ("vxlan", |_| {}),
    ("host-gw", host_gw),
    ("host-gw beside an earlier backend's device", |case| {
        let device = case.link("flannel.1").clone();
        host_gw(case);
        case.links().push(device);
    }),
    ("wireguard", |case| {
        case.backend("wireguard");
        let device = case.link("flannel.1");
        device.name = "flannel-wg".into();
        device.kind = "wireguard".into();
        device.vni = None;
    }),
    ("etcd", |case| {
        case.node().annotations.clear();
        case.flanneld().follows_pod_cidr = false;
    }),
    ("canal", canal),
    ("a single node that may not list Nodes", |case| {
        case.network().routes.retain(|route| route.to.prefix_len() == 0);
        case.network().neighbours.clear();
        case.network().fdb.clear();
        case.0.peers = Observed::Failed("forbidden".into());
    }),
    ("disabled checks", |case| {
        let config = nodetend::checks::parse_config(b"checks: {disabled: [network.peer-routes]}").unwrap();
        case.0.config = config.into();
    }),
];

const FAULTS: [(&str, Change); 9] = [
    ("no annotations", |case| case.node().annotations.clear()),
    ("rejoined", |case| {
        case.node().annotations.clear();
        case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    }),
    ("no subnet.env", |case| {
        case.cni().subnet_env = Observed::Absent("gone".into())
    }),
    ("no device", |case| {
        case.links().retain(|link| !link.name.starts_with("flannel"))
    }),
    ("no forwarding entries", |case| case.network().fdb.clear()),
    ("stale addresses", |case| {
        for link in case.links().iter_mut().filter(|link| link.name == "cni0") {
            link.addresses.insert(0, "10.244.7.1/24".parse().unwrap());
        }
        for link in case.links().iter_mut().filter(|link| link.name.starts_with("flannel")) {
            link.addresses.push("10.42.3.0/32".parse().unwrap());
        }
    }),
    ("no forwarding", |case| {
        case.host().sysctls.insert(IPV4_FORWARD.into(), "0".into());
    }),
    ("an empty result", |case| case.add_result(&"e".repeat(64), &[])),
    ("a leaked lease", |case| {
        case.add_lease("10.244.0.99", &"e".repeat(64), 3600)
    }),
];

#[test]
fn each_plan_verifies_only_checks_that_pass_once_its_layout_is_healthy() {
    for (layout, arrange) in LAYOUTS {
        let mut healthy = Case::healthy();
        arrange(&mut healthy);
        let mut restarts = 0;
        for (fault, inflict) in FAULTS {
            let mut broken = Case(healthy.0.clone());
            inflict(&mut broken);
            for plan in broken.plans() {
                restarts += usize::from(matches!(Action::from(&plan.steps[0]), Action::RestartFlannel(_)));
                for check in verified(&plan) {
                    assert_eq!(healthy.status(&check), Status::Pass, "{layout}, {fault}: {check}");
                }
            }
        }
        assert!(restarts > 0, "{layout}");
    }
}

#[test]
fn a_check_that_cannot_pass_afterwards_is_not_verified() {
    let mut no_module = Case::healthy();
    no_module.host().sysctls.remove(BRIDGE_IPTABLES);
    no_module.host().sysctls.insert(IPV4_FORWARD.into(), "0".into());
    assert_eq!(verified(&no_module.plan("network.forwarding")), [""; 0]);

    let mut off_bridge = Case::healthy().without_bridge();
    assert_eq!(
        verified(&off_bridge.plan("network.pod-address")),
        ["network.pod-address"]
    );
    off_bridge.pods()[0].controller = None;
    assert_eq!(verified(&off_bridge.plan("network.pod-address")), [""; 0]);
}
