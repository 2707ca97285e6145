//! The bridge, the tunnel, the uplink and flanneld have to be there, up, and in agreement.

use nodetend::actions;
use nodetend::model::{Container, Grade, Link, Lookup, Observed, Peer, Route, Severity, Status};

use crate::fixture::Case;
use crate::network::{Change, dual_stack, host_gw, verified};

impl Case {
    /// What the kernel answers for `to`.
    pub fn routed(&mut self, to: &str, link: Option<&str>, via: Option<&str>) {
        let lookup = Lookup {
            to: to.parse().unwrap(),
            link: link.map(|name| self.link(name).index),
            via: via.map(|via| via.parse().unwrap()),
        };
        self.network().lookups.retain(|known| known.to != lookup.to);
        self.network().lookups.push(lookup);
    }

    fn flannel_container(&mut self) -> &mut Container {
        let containers = &mut self.runtime().containers;
        containers
            .iter_mut()
            .find(|container| container.name == "kube-flannel")
            .unwrap()
    }

    fn end_flanneld(&mut self, attempt: u32, created_seconds_ago: i64) {
        let created_at = self.ago(created_seconds_ago);
        self.cni().flanneld = None;
        let container = self.flannel_container();
        container.running = false;
        container.attempt = attempt;
        container.exited_since = Some(created_at);
    }
}

#[test]
fn a_bridge_without_its_gateway_is_critical_and_safely_repaired() {
    let mut case = Case::healthy();
    case.addresses("cni0", &[]);
    let finding = case.finds(
        "network.bridge",
        "cni0 lacks the gateway address 10.244.0.1/24, which cuts off 2 running pods",
    );
    assert_eq!(finding.severity, Severity::Critical);
    assert_eq!(finding.fix, ["ip address add 10.244.0.1/24 dev cni0"]);
    let plan = finding.plan.unwrap();
    assert_eq!((plan.grade, &plan.blocked), (Grade::Safe, &None));
    assert_eq!(actions::describe(&plan.steps)[0], "add 10.244.0.1/24 to cni0");
    assert_eq!(verified(&plan), ["network.bridge"]);

    case.addresses("eth0", &["192.168.77.11/24", "10.244.0.1/32"]);
    let finding = case.finds("network.bridge", "lacks");
    assert!(finding.fix[0].starts_with("# eth0 has 10.244.0.1 already"));
    assert!(finding.plan.unwrap().blocked.is_some());
}

#[test]
fn the_gateway_of_the_second_family_is_missed_too() {
    let mut case = Case::healthy();
    dual_stack(&mut case);
    case.runtime().sandboxes[0]
        .addresses
        .insert(0, "fd00:10:244::2".parse().unwrap());
    case.finds(
        "network.bridge",
        "lacks the gateway address fd00:10:244::1/64, which cuts off 1 running pod",
    );
    case.addresses("cni0", &["fd00:10:244::1/64", "10.244.0.1/24"]);
    assert_eq!(case.status("network.bridge"), Status::Pass);
}

#[test]
fn a_bridge_that_no_pod_uses_may_be_down_and_bare() {
    let mut case = Case::healthy();
    case.runtime().sandboxes.retain(|sandbox| sandbox.addresses.is_empty());
    case.addresses("cni0", &[]);
    case.link("cni0").up = false;
    assert_eq!(case.status("network.bridge"), Status::Pass);
}

#[test]
fn a_rejoin_keeps_its_one_plan_and_its_steps_raise_nothing_new() {
    let mut case = Case::healthy();
    case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    let new_checks = [
        "network.bridge",
        "network.pod-leases",
        "network.uplink",
        "network.flanneld",
    ];
    for addresses in [&["10.244.0.1/24"][..], &[], &["10.244.9.1/24"]] {
        case.addresses("cni0", addresses);
        assert_eq!(new_checks.map(|id| case.status(id)), [Status::Pass; 4], "{addresses:?}");
        assert_eq!(case.plans().len(), 1);
    }
}

#[test]
fn each_broken_device_address_and_route_is_named() {
    use Severity::{Critical, Warning};
    let cases: [(Change, &str, Severity, &str); 15] = [
        (|case| case.link("cni0").up = false, "bridge", Critical, "cni0 is down"),
        (
            |case| case.link("cni0").no_arp = true,
            "bridge",
            Critical,
            "cni0 has ARP switched off",
        ),
        (
            |case| case.link("cni0").kind = "dummy".into(),
            "bridge",
            Critical,
            "cni0 is not a bridge",
        ),
        (
            |case| case.routed("10.244.0.2", Some("eth0"), None),
            "bridge",
            Critical,
            "packets for 10.244.0.2 leave through eth0",
        ),
        (
            |case| case.link("flannel.1").up = false,
            "vxlan-address",
            Critical,
            "flannel.1 is down",
        ),
        (
            |case| case.routed("10.244.1.0", None, None),
            "peer-routes",
            Critical,
            "pods in 10.244.1.0/24 have no route",
        ),
        (
            |case| case.routed("10.244.1.0", Some("eth0"), None),
            "peer-routes",
            Warning,
            "and not through flannel.1",
        ),
        (
            |case| case.link("eth0").up = false,
            "uplink",
            Critical,
            "the uplink eth0 is down",
        ),
        (
            |case| case.link("eth0").no_carrier = true,
            "uplink",
            Critical,
            "eth0 has no carrier",
        ),
        (
            |case| case.link("flannel.1").local = "192.168.77.9".parse().ok(),
            "uplink",
            Critical,
            "which eth0 no longer has",
        ),
        (
            |case| case.routed("192.168.77.12", None, None),
            "uplink",
            Critical,
            "no route to the node at 192.168.77.12",
        ),
        (|case| case.link("lo").up = false, "uplink", Warning, "lo is down"),
        (
            |case| case.link("cni0").no_forwarding = true,
            "forwarding",
            Critical,
            "net.ipv4.conf.cni0.forwarding is 0",
        ),
        (
            |case| case.link("flannel.1").no_forwarding = true,
            "forwarding",
            Critical,
            "conf.flannel/1.forwarding is 0",
        ),
        (
            |case| case.link("eth0").no_forwarding = true,
            "forwarding",
            Warning,
            "arrives on eth0",
        ),
    ];
    for (change, check, severity, text) in cases {
        let mut case = Case::healthy();
        change(&mut case);
        assert_eq!(
            case.finds(&format!("network.{check}"), text).severity,
            severity,
            "{text}"
        );
    }
}

#[test]
fn a_dead_uplink_is_named_although_the_api_is_out_of_reach() {
    let layouts: [Change; 2] = [|_| {}, host_gw];
    for layout in layouts {
        let mut case = Case::healthy();
        layout(&mut case);
        case.0.node = Observed::Failed("network is unreachable".into());
        assert_eq!(case.status("network.uplink"), Status::Pass);
        case.link("eth0").up = false;
        case.finds("network.uplink", "the uplink eth0 is down");
    }
}

#[test]
fn a_peer_behind_the_gateway_is_a_fault_unless_a_route_says_so() {
    let mut case = Case::healthy();
    case.routed("192.168.77.12", Some("eth0"), Some("192.168.77.1"));
    case.finds(
        "network.uplink",
        "eth0 lacks the route to its own subnet 192.168.77.0/24",
    );
    let route = Route {
        to: "192.168.77.0/24".parse().unwrap(),
        via: "192.168.77.1".parse().unwrap(),
        link: case.link("eth0").index,
    };
    case.network().routes.push(route);
    case.assert_quiet();
}

#[test]
fn a_default_route_is_missed_only_if_flanneld_needs_it() {
    let mut case = Case::healthy();
    case.network().routes.retain(|route| route.to.prefix_len() > 0);
    case.flanneld().api_address = "10.96.0.1".parse().ok();
    case.routed("10.96.0.1", Some("eth0"), None);
    case.assert_quiet();
    case.flanneld().follows_default_route = true;
    case.finds("network.uplink", "would not find its uplink again");
    case.routed("10.96.0.1", None, None);
    case.finds("network.uplink", "no default route, nor another to 10.96.0.1");
}

#[test]
fn devices_of_others_may_be_in_any_state() {
    let mut case = Case::healthy();
    for (index, name, kind, vni) in [(70, "docker0", "bridge", None), (71, "vx-office", "vxlan", Some(42))] {
        case.links().push(Link {
            index,
            name: name.into(),
            kind: kind.into(),
            vni,
            no_forwarding: true,
            local: "192.0.2.1".parse().ok(),
            uplink: Some(70),
            ..Link::default()
        });
    }
    case.assert_quiet();
}

#[test]
fn a_crash_loop_of_flanneld_is_named_with_its_last_line() {
    let mut case = Case::healthy();
    case.end_flanneld(1, 8);
    case.cni().flanneld_exit = Some("Failed to create SubnetManager".into());
    let finding = case.finds("network.flanneld", "keeps crashing, with 1 restart");
    assert!(
        finding
            .summary
            .ends_with("its last line: Failed to create SubnetManager")
    );
    assert_eq!(finding.severity, Severity::Warning);

    case.end_flanneld(0, 3600);
    case.flannel_pod().waiting = Some("kube-flannel: ImagePullBackOff".into());
    case.finds("network.flanneld", "does not start (kube-flannel: ImagePullBackOff)");
}

#[test]
fn one_exit_of_flanneld_is_a_restart_until_it_has_lasted() {
    let mut case = Case::healthy();
    case.end_flanneld(7, 3600);
    assert_eq!(case.status("network.flanneld"), Status::Unknown);
    case.cni().flanneld_gone_since = Some(case.ago(600));
    assert_eq!(case.status("network.flanneld"), Status::Fail);

    case.pods().retain(|pod| !pod.host_network);
    case.finds("network.flanneld", "no flannel pod is bound to this Node");
    case.cni().flanneld_gone_since = Some(case.ago(3));
    assert_eq!(case.status("network.flanneld"), Status::Unknown);
}

#[test]
fn a_flanneld_that_a_signal_has_stopped_is_named() {
    let mut case = Case::healthy();
    case.flanneld().stopped = Some(77);
    assert_eq!(case.finds("network.flanneld", "stopped").fix, ["kill -CONT 77"]);
}

#[test]
fn a_flanneld_whose_program_is_gone_is_named_while_it_still_runs() {
    let mut case = Case::healthy();
    case.flannel_files().executable = false;
    case.finds(
        "network.flanneld",
        "would not start again: /opt/bin/flanneld is not executable",
    );
    case.flannel_files().missing = vec!["/opt/bin/flanneld".into()];
    case.finds("network.flanneld", "/opt/bin/flanneld does not exist");
}

#[test]
fn a_forwarding_entry_has_to_lead_to_the_address_that_its_node_announces() {
    let mut case = Case::healthy();
    let entry = case.network().fdb[0].clone();
    case.0.peers = Observed::Seen(vec![Peer {
        name: "n2".into(),
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()],
        endpoints: vec![(entry.mac.clone(), entry.address)],
    }]);
    case.assert_quiet();
    case.0.peers.seen_mut().unwrap().push(Peer {
        name: "left-behind".into(),
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()],
        endpoints: vec![(entry.mac, "192.168.77.50".parse().unwrap())],
    });
    case.assert_quiet();
    case.network().fdb[0].address = "192.168.77.99".parse().unwrap();
    case.finds(
        "network.peer-routes",
        "flannel.1 for n2 leads to 192.168.77.99, but that node is at 192.168.77.12",
    );
}
