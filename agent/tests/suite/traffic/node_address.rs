use nodetend::model::{Observed, Route, Services, Severity, Status};

use super::{addressed, ip};

const CHECK: &str = "network.node-address";

#[test]
fn a_node_that_holds_its_address_passes() {
    assert_eq!(addressed().result(CHECK).findings, []);
    assert_eq!(addressed().status(CHECK), Status::Pass);
}

#[test]
fn an_address_that_has_changed_is_named_with_the_new_one() {
    let mut case = addressed();
    case.link("eth0").addresses = vec!["192.168.77.99/24".parse().unwrap()];
    case.finds(
        CHECK,
        "192.168.77.11, but no device has it; the devices have 192.168.77.99",
    );
}

/// Vagrant gives every machine the same address on its first card.
#[test]
fn a_tunnel_from_an_address_that_a_peer_shares_is_critical() {
    let mut case = addressed();
    case.link("flannel.1").local = Some(ip("10.0.2.15"));
    case.network().fdb[0].address = ip("10.0.2.15");
    assert_eq!(
        case.finds(CHECK, "another node has that same address").severity,
        Severity::Critical
    );
}

#[test]
fn a_range_that_overlaps_the_nodes_own_network_is_named() {
    let mut case = addressed();
    case.link("eth0").addresses.push("10.244.200.5/24".parse().unwrap());
    let finding = case.finds(CHECK, "the pod range 10.244.0.0/16 overlaps 10.244.200.0/24 on eth0");
    assert_eq!(finding.severity, Severity::Warning);

    let mut case = addressed();
    case.0.services = Observed::Seen(Services {
        ranges: vec!["10.96.0.0/12".parse().unwrap()],
        ..Services::default()
    });
    assert_eq!(case.result(CHECK).findings, []);
    case.network().routes.push(Route {
        to: "10.100.0.0/16".parse().unwrap(),
        via: ip("192.168.77.1"),
        link: 2,
    });
    case.finds(
        CHECK,
        "the Service range 10.96.0.0/12 overlaps the route to 10.100.0.0/16",
    );
}
