use std::collections::BTreeSet;

use nodetend::facts::network::destinations;
use nodetend::model::{
    Destination, Flow, Observed, Path, Paths, PeerNode, Route, ServiceAnswer, Severity, Status, Way,
};

use super::services::with_answers;
use super::{addressed, ip, with_plugin};
use crate::fixture::Case;

const CHECK: &str = "network.reachability";
const NO_TUNNEL: Flow = Flow::OnlyUnderlay { to_icmp: true };

/// The peers are n2, n3 and so on, and each has answered before.
pub fn with_flows(flows: &[Flow]) -> Case {
    let path = |(index, &flow): (usize, &Flow)| Path {
        to: Destination {
            address: ip(&format!("10.244.{}.0", index + 1)),
            underlay: Some(ip(&format!("192.168.77.{}", index + 12))),
            way: Way::Tunnel {
                subnet: format!("10.244.{}.0/24", index + 1).parse().unwrap(),
                device: "flannel.1".into(),
                port: 8472,
            },
            mtu: 1450,
        },
        flow,
        has_answered: true,
        fails_from_pods: false,
        since: None,
        node: Some(PeerNode {
            name: format!("n{}", index + 2),
            excuse: None,
        }),
    };
    let mut case = addressed();
    case.0.paths = Observed::Seen(Paths {
        probed: flows.iter().enumerate().map(path).collect(),
        shielded: false,
    });
    case
}

fn paths(case: &mut Case) -> &mut Vec<Path> {
    &mut case.0.paths.seen_mut().unwrap().probed
}

#[test]
fn peers_that_answer_pass() {
    let case = with_flows(&[Flow::Flows; 3]);
    assert_eq!(case.status(CHECK), Status::Pass);
    case.assert_quiet();
}

#[test]
fn each_kind_of_loss_names_its_place() {
    let too_large = Flow::TooLarge {
        largest: 1350,
        underlay: Some(1400),
    };
    for (flow, severity, words) in [
        (NO_TUNNEL, Severity::Critical, "UDP 8472 is lost"),
        (Flow::Silent, Severity::Critical, "nor at the node's own address"),
        (too_large, Severity::Warning, "between the nodes carries only 1400"),
        (Flow::BadChecksums, Severity::Warning, "checksum offload"),
    ] {
        let finding = with_flows(&[flow; 2]).finds(CHECK, words);
        assert!(finding.summary.ends_with("the fault is on this node or its link"));
        assert_eq!((finding.severity, finding.plan), (severity, None), "{words}");
    }
}

#[test]
fn one_dead_peer_is_not_this_nodes_fault() {
    for flows in [
        &[Flow::Silent][..],
        &[Flow::Silent, Flow::Flows],
        &[NO_TUNNEL, Flow::Flows],
    ] {
        let case = with_flows(flows);
        assert_eq!(case.finds(CHECK, "no answer from n2").severity, Severity::Info);
        case.assert_quiet();
    }
}

#[test]
fn peers_that_are_down_by_their_own_account_raise_nothing() {
    let mut case = with_flows(&[Flow::Silent; 2]);
    for path in paths(&mut case) {
        path.node.as_mut().unwrap().excuse = Some("is not Ready".into());
    }
    assert_eq!(case.status(CHECK), Status::Skipped);
}

#[test]
fn a_site_that_has_always_dropped_probes_is_no_alarm() {
    for flow in [Flow::Silent, Flow::OnlyUnderlay { to_icmp: false }] {
        let mut case = with_flows(&[flow; 3]);
        for path in paths(&mut case).iter_mut() {
            path.has_answered = false;
        }
        assert_eq!(case.status(CHECK), Status::Skipped, "{flow:?}");
    }
}

#[test]
fn a_peer_that_has_just_joined_gets_time() {
    let mut case = with_flows(&[NO_TUNNEL, Flow::Flows]);
    paths(&mut case)[0].has_answered = false;
    paths(&mut case)[0].since = Some(case.ago(2));
    assert_eq!(case.result(CHECK).findings, []);
    paths(&mut case)[0].since = Some(case.ago(600));
    case.finds(CHECK, "no answer from n2");
}

/// Two pods of cluster DNS have ceased to answer the node.
fn with_silent_dns_pods(plugin: &str) -> Case {
    let mut case = with_plugin(plugin);
    case.0.paths = with_flows(&[NO_TUNNEL; 2]).0.paths;
    for path in paths(&mut case) {
        path.to.way = Way::DnsPod { node: path.peer() };
    }
    case
}

#[test]
fn pods_that_a_policy_may_shield_raise_nothing() {
    let mut case = with_silent_dns_pods("aws-cni");
    assert_eq!(case.finds(CHECK, "along the pod network").severity, Severity::Critical);
    case.0.paths.seen_mut().unwrap().shielded = true;
    assert_eq!(case.status(CHECK), Status::Skipped);
    assert_eq!(with_silent_dns_pods("calico").status(CHECK), Status::Skipped);
}

#[test]
fn no_policy_explains_dns_pods_that_ignore_pods_which_may_send() {
    let mut case = with_silent_dns_pods("cilium-cni");
    for path in paths(&mut case) {
        path.fails_from_pods = true;
    }
    assert_eq!(case.status(CHECK), Status::Skipped);
    // A replica on this node answers.
    case.0.services = with_answers(ServiceAnswer::Good, ServiceAnswer::Good).0.services;
    assert_eq!(case.finds(CHECK, "along the pod network").severity, Severity::Critical);
}

#[test]
fn a_route_of_the_site_is_never_probed() {
    let mut case = addressed();
    let of_peers = destinations::by_routes(&case.0);
    assert_eq!(of_peers.len(), 1);
    let route = Route {
        to: "192.168.50.0/24".parse().unwrap(),
        via: ip("192.168.77.1"),
        link: case.link("eth0").index,
    };
    case.network().routes.push(route);
    assert_eq!(destinations::by_routes(&case.0), of_peers);
    // As under Canal.
    case.cni().subnet_env = Observed::Absent("it is inside flanneld's container".into());
    assert_eq!(destinations::by_routes(&case.0), of_peers);
}

#[test]
fn the_number_of_peers_does_not_grow_with_the_cluster() {
    for count in [0, 1, 2, 7, 8, 9, 100, 5000] {
        let chosen: BTreeSet<_> = destinations::spread(count).into_iter().collect();
        assert_eq!(chosen.len(), count.min(destinations::MOST));
        assert!(chosen.iter().all(|position| *position < count));
    }
}
