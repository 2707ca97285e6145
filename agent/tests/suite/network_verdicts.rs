//! What each check of the pod network makes of a fault, and of what only looks like one.

use nodetend::actions::{Action, FreeLeases};
use nodetend::model::{AddressLease, BRIDGE_IPTABLES, Grade, Link, Neighbour, Observed, Peer, Severity, Status};

use crate::fixture::Case;
use crate::network::{dual_stack, flannel, host_gw};

#[test]
fn the_order_and_kind_of_a_bridges_addresses_decide() {
    let judge = |addresses: &[&str]| {
        let mut case = Case::healthy();
        case.addresses("cni0", addresses);
        case.result("network.bridge-address")
            .findings
            .first()
            .map(|finding| (finding.severity, finding.plan.as_ref().map(|plan| plan.grade)))
    };
    assert_eq!(
        judge(&["10.244.7.1/24", "10.244.0.1/24"]),
        Some((Severity::Critical, Some(Grade::Safe)))
    );
    assert_eq!(
        judge(&["10.244.0.1/24", "10.244.7.1/24"]),
        Some((Severity::Warning, Some(Grade::Safe)))
    );
    assert_eq!(judge(&["10.244.0.1/24", "169.254.20.10/32", "fe80::1/64"]), None);
    // Somebody's own address blocks the plugin too, but is not ours to remove.
    assert_eq!(judge(&["172.20.0.53/24"]), Some((Severity::Critical, None)));
}

#[test]
fn what_is_absent_gets_a_grace_period_and_a_contradiction_does_not() {
    let mut case = Case::healthy();
    case.cni().flanneld = None;
    case.cni().subnet_env = Observed::Absent("subnet.env does not exist".into());
    case.node().pod_cidrs.clear();
    assert!(
        case.finds("network.subnet-env", "this Node has no podCIDR")
            .plan
            .is_none()
    );
    case.host().booted_at = Some(case.ago(20));
    assert_eq!(case.status("network.subnet-env"), Status::Unknown);

    let mut rejoined = Case::example("rejoined-node");
    rejoined.node().created_at = rejoined.ago(1);
    assert_eq!(rejoined.status("network.bridge-address"), Status::Fail);
}

#[test]
fn only_an_old_lease_that_nothing_uses_is_leaked() {
    let mut case = Case::healthy();
    let lease = |last: u8, sandbox: &str, written_at| AddressLease {
        address: [10, 244, 0, last].into(),
        sandbox: sandbox.into(),
        written_at,
    };
    let old = case.ago(3600);
    let young = case.ago(200);
    let added = [
        lease(100, &"a".repeat(64), old),
        lease(101, "", old),
        lease(102, &"b".repeat(64), young),
        lease(103, "default-nerdctl", old),
    ];
    case.cni().lease_stores.seen_mut().unwrap()[0]
        .leases
        .extend(added.clone());
    let finding = case.finds("network.ip-leases", "2 leases");
    assert_eq!((finding.severity, finding.plan), (Severity::Info, None));

    let mut depleted = Case(case.0.clone());
    let more: Vec<_> = (110..140).map(|last| lease(last, "", old)).collect();
    depleted.cni().lease_stores.seen_mut().unwrap()[0]
        .leases
        .extend(more.clone());
    let expected = [&added[..2], &more].concat();
    assert!(
        matches!(Action::from(&depleted.plan("network.ip-leases").steps[0]), Action::FreeLeases(FreeLeases { leases, .. }) if leases == expected)
    );

    // Another engine's containers are unknown to CRI, but still have their veths.
    case.runtime().sandboxes.clear();
    case.finds("network.ip-leases", "2 leases");
    case.0.runtime = Observed::Failed("away".into());
    assert_eq!(case.status("network.ip-leases"), Status::Unknown);
}

#[test]
fn an_empty_result_is_a_problem_only_where_teardown_reads_it() {
    let cases = [
        ("1.7.22", "1.0.0", Status::Fail),
        ("v2.0.4", "1.0.0", Status::Pass),
        ("1.7.22", "0.3.1", Status::Pass),
    ];
    for (containerd, specification, status) in cases {
        let mut case = Case::healthy();
        let (name, mut config) = flannel();
        config["cniVersion"] = specification.into();
        case.cni_files(&[(name, config)]);
        case.runtime().version = containerd.into();
        case.runtime().sandboxes[0].ready = false;
        case.cni().cache.seen_mut().unwrap()[0].empty = true;
        assert_eq!(case.status("network.cni-cache"), status, "{containerd} {specification}");
    }
}

#[test]
fn each_missing_entry_of_a_peer_is_found_and_a_lone_node_is_fine() {
    let mut case = Case::healthy();
    case.network().fdb.clear();
    case.finds("network.peer-routes", "the forwarding entry for 10.244.1.0");
    case.network().neighbours.clear();
    case.finds("network.peer-routes", "the neighbour for 10.244.1.0/24");
    case.network().routes.clear();
    case.0.peers = Observed::Seen(vec![Peer {
        name: "n2".into(),
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()],
        endpoints: Vec::new(),
    }]);
    case.finds("network.peer-routes", "the route to 10.244.1.0/24 on n2");
    case.0.peers = Observed::Seen(Vec::new());
    case.assert_quiet();
}

#[test]
fn a_route_that_vanishes_while_its_neighbour_stays_is_lost_at_once() {
    let mut case = Case::healthy();
    let mut route = case.network().routes.last().unwrap().clone();
    route.to = "10.244.5.0/24".parse().unwrap();
    route.via = route.to.network();
    let mut neighbour = case.network().neighbours[0].clone();
    neighbour.address = route.via;
    case.network().neighbours.push(neighbour);
    case.network().routes.push(route);
    case.network_changed(0, |case| {
        case.network().routes.pop();
    });
    case.finds("network.peer-routes", "missing: the route to 10.244.5.0");
}

#[test]
fn the_neighbour_of_a_departed_peer_is_a_leftover_and_a_route_seen_to_vanish_is_lost() {
    let mut case = Case::healthy();
    let mut route = case.network().routes.last().unwrap().clone();
    route.to = "10.244.5.0/24".parse().unwrap();
    route.via = route.to.network();
    let neighbour = Neighbour {
        link: route.link,
        address: route.via,
        mac: "02:00:00:00:00:05".into(),
    };
    case.network().neighbours.push(neighbour);
    assert_eq!(case.finds("network.peer-routes", "10.244.5.0").severity, Severity::Info);
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);

    let peer = nodetend::model::Peer {
        name: "n5".into(),
        pod_cidrs: vec![route.to],
        endpoints: Vec::new(),
    };
    let unasked = std::mem::replace(&mut case.0.peers, Observed::Seen(vec![peer]));
    assert_eq!(
        case.finds("network.peer-routes", "missing: the route to 10.244.5.0")
            .severity,
        Severity::Critical
    );
    case.0.peers = unasked;

    case.network().routes.push(route);
    case.network_changed(1000, |case| {
        case.network().routes.pop();
    });
    case.network_changed(1, |_| {});
    assert!(
        case.finds("network.peer-routes", "missing: the route to 10.244.5.0")
            .plan
            .is_some()
    );
    // A restart did not bring it back.
    case.flanneld().started_at = case.ago(500);
    assert_eq!(case.status("network.peer-routes"), Status::Pass);
}

#[test]
fn host_gw_is_given_time_to_restore_its_routes() {
    for (seconds_ago, status) in [(8, Status::Unknown), (60, Status::Fail)] {
        let mut case = Case::healthy();
        host_gw(&mut case);
        let pod_cidrs = vec!["10.244.1.0/24".parse().unwrap()];
        case.0.peers = Observed::Seen(vec![Peer {
            name: "n2".into(),
            pod_cidrs,
            endpoints: Vec::new(),
        }]);
        case.network_changed(seconds_ago, |case| {
            case.network().routes.retain(|route| route.to.prefix_len() == 0)
        });
        assert_eq!(case.status("network.peer-routes"), status);
    }
}

#[test]
fn a_missing_br_netfilter_is_reported_and_not_repaired() {
    let mut case = Case::healthy();
    case.host().sysctls.remove(BRIDGE_IPTABLES);
    assert!(
        case.finds("network.forwarding", "br_netfilter is not loaded")
            .plan
            .is_none()
    );
}

#[test]
fn an_earlier_cnis_bridge_is_a_problem_only_if_it_claims_the_pod_range() {
    let mut case = Case::healthy();
    let bridge = |name: &str, address: &str| Link {
        name: name.into(),
        index: 99,
        kind: "bridge".into(),
        up: true,
        addresses: vec![address.parse().unwrap()],
        ..Link::default()
    };
    case.links().extend([
        bridge("docker0", "172.17.0.1/16"),
        bridge("podman0", "10.88.0.1/16"),
        bridge("kube-bridge", "10.1.0.1/24"),
    ]);
    case.assert_quiet();
    assert_eq!(case.result("network.leftovers").findings.len(), 1);
    case.addresses("kube-bridge", &["10.244.0.1/24"]);
    assert_eq!(
        case.finds("network.leftovers", "draws this Node's pod traffic")
            .severity,
        Severity::Warning
    );
}

#[test]
fn behind_nat_the_mtu_is_that_of_the_default_route() {
    let mut case = Case::healthy();
    case.backend("wireguard");
    case.node()
        .annotations
        .insert("flannel.alpha.coreos.com/public-ip".into(), "203.0.113.7".into());
    let tunnel = case.link("flannel.1");
    tunnel.name = "flannel-wg".into();
    tunnel.kind = "wireguard".into();
    tunnel.uplink = None;
    case.finds("network.mtu", "WireGuard over eth0 (MTU 1500) carries only 1420");
}

#[test]
fn the_ipv6_device_is_recognised_after_a_rejoin_despite_its_smaller_mtu() {
    let mut case = Case::healthy();
    dual_stack(&mut case);
    assert_eq!(case.status("network.vxlan-address"), Status::Pass);
    case.node().annotations.clear();
    case.node().pod_cidrs[1] = "fd00:10:244:9::/64".parse().unwrap();
    case.finds("network.vxlan-address", "flannel-v6.1 has fd00:10:244::/128");
}
