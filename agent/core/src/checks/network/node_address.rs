//! The Node's address, and the cluster's ranges, against the node's own network.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::checks::{Check, Verdict};
use crate::facts::network::{cni, flannel, uplink};
use crate::model::{Finding, Link, Network, Severity, Snapshot, overlap, skipped, unknown};
use crate::text::list;

pub const CHECK: Check = Check {
    id: "network.node-address",
    title: "The Node's address or the cluster's ranges do not fit the node's network",
    symptom: "`kubectl logs` and `exec` time out for one node; pods do not reach other nodes on Vagrant or with two network \
              cards; or some hosts of the site are out of reach from the cluster.",
    cause: "DHCP gave the node another address, while `--node-ip` keeps the old one. flanneld takes the device of the default \
            route, which may not be the one that leads to the other nodes. Or the pod or Service range was chosen inside a \
            network that the node is on.",
    fix: "Give the node a fixed address, and name it to the kubelet and to flanneld.",
    repair: None,
    explained_by: &["network.uplink"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let node = snapshot.node.need()?;
    let network = snapshot.network.need()?;
    let Some(&address) = node.addresses.first() else {
        return skipped("the Node has no InternalIP");
    };
    let mut findings = Vec::new();
    if network.links.iter().any(|link| link.holds(address)) {
        findings.extend(other_interface(snapshot, network, address));
    } else {
        findings.push(lost_address(snapshot, network, address));
    }
    if let Some(first) = findings.first().filter(|finding| finding.is_problem())
        && (snapshot.shutting_down() || snapshot.starting_up())
    {
        return unknown(format!("{}, but the node is starting or stopping", first.summary));
    }
    findings.extend(overlaps(snapshot, network));
    Ok(findings)
}

fn lost_address(snapshot: &Snapshot, network: &Network, address: IpAddr) -> Finding {
    let devices = uplink::candidates(snapshot, network);
    let mut held: Vec<_> = devices
        .iter()
        .flat_map(|link| link.routable())
        .map(|net| net.addr())
        .collect();
    held.retain(|other| other.is_ipv4() == address.is_ipv4());
    let mut summary = format!("the Node has the address {address}, but no device has it");
    if !held.is_empty() {
        summary = format!("{summary}; the devices have {}", list(held));
    }
    Finding::new(Severity::Warning, address.to_string(), summary)
        .fix("# give the address back; or set the new one as the kubelet's --node-ip, and restart the kubelet and the CNI's pod")
}

fn other_interface(snapshot: &Snapshot, network: &Network, address: IpAddr) -> Option<Finding> {
    let tunnels = uplink::tunnels(snapshot);
    let tunnel = tunnels
        .iter()
        .find(|link| link.local.is_some_and(|local| local.is_ipv4() == address.is_ipv4()))?;
    let local = tunnel.local?;
    let device = &network.link_at(tunnel.uplink?)?.name;
    let name_it = "# give flanneld --iface with the device that leads to the other nodes, and restart it on every node";
    if network
        .fdb
        .iter()
        .any(|entry| entry.link == tunnel.index && entry.address == local)
    {
        let summary = format!("flanneld sends from {local} on {device}, and another node has that same address");
        return Some(Finding::new(Severity::Critical, device, summary).fix(name_it));
    }
    let by_default = snapshot.cni.seen()?.flanneld.as_ref()?.follows_default_route;
    if !by_default || network.link(device)?.holds(address) {
        return None;
    }
    // That can be meant, and `network.reachability` tells whether it works.
    let summary = format!("flanneld has taken {local} on {device} by the default route, while the Node has {address}");
    Some(Finding::new(Severity::Info, device, summary).fix(name_it))
}

fn overlaps(snapshot: &Snapshot, network: &Network) -> Vec<Finding> {
    let mut ranges = Vec::new();
    // Some other CNIs give pods addresses of the node's own network.
    if flannel::in_use(snapshot).is_ok()
        && let Some(env) = snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen())
    {
        ranges.extend(env.networks.iter().map(|range| ("pod", *range)));
    }
    if let Some(services) = snapshot.services.seen() {
        ranges.extend(services.ranges.iter().map(|range| ("Service", *range)));
    }
    let devices = uplink::candidates(snapshot, network);
    let overlap_of = |(kind, range)| {
        let of_device = devices.iter().find_map(|device| on_device(kind, range, device));
        of_device.or_else(|| by_route(snapshot, network, kind, range))
    };
    ranges.into_iter().filter_map(overlap_of).collect()
}

fn on_device(kind: &str, range: IpNet, device: &Link) -> Option<Finding> {
    // `network.leftovers` has the bridges of earlier pod networks. A single address is a load balancer's or a CNI's.
    if !device.up || ["cni0", "kube-bridge"].contains(&device.name.as_str()) {
        return None;
    }
    let mut subnets = device.routable().filter(|net| net.prefix_len() < net.max_prefix_len());
    let own = subnets.find(|net| overlap(range, *net))?;
    // A range inside a far wider network hides only the hosts that happen to lie in it.
    let severity = if range.contains(&own.addr()) && !device.no_carrier {
        Severity::Warning
    } else {
        Severity::Info
    };
    let summary = format!("the {kind} range {range} overlaps {} on {}", own.trunc(), device.name);
    Some(Finding::new(severity, range.to_string(), summary).fix(MOVE_ONE))
}

/// A route to the whole range may be meant to lead there.
fn by_route(snapshot: &Snapshot, network: &Network, kind: &str, range: IpNet) -> Option<Finding> {
    let node_subnets = flannel::subnets(snapshot).unwrap_or_default();
    let is_to_a_peer = |to: IpNet| kind == "pod" && node_subnets.iter().any(|own| own.prefix_len() == to.prefix_len());
    let mut routes = network.routes.iter();
    let route = routes.find(|route| range.contains(&route.to) && route.to != range && !is_to_a_peer(route.to))?;
    let summary = format!(
        "the {kind} range {range} overlaps the route to {} through {}",
        route.to, route.via
    );
    Some(Finding::new(Severity::Info, range.to_string(), summary).fix(MOVE_ONE))
}

const MOVE_ONE: &str = "# move one of the two; an address that is in both leads to only one of its owners";
