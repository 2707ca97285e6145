//! The way from this node to the others.

use std::net::IpAddr;

use super::{cni, flannel, pods, tunnel};
use crate::model::{Link, Neighbour, Network, Peer, Snapshot, link_local};

/// A rule or a wider route that diverts the packets for some peers shows among these.
const PEERS_LOOKED_UP: usize = 16;

/// flannel's VXLAN devices. Without an uplink the Node cannot be read, so subnet.env stands in for it.
pub fn tunnels(snapshot: &Snapshot) -> Vec<&Link> {
    if flannel::in_use(snapshot).is_err() {
        return Vec::new();
    }
    let env = snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen());
    let subnets = flannel::subnets(snapshot).ok();
    let subnets = subnets.or_else(|| Some(env?.subnets.clone())).unwrap_or_default();
    let devices = subnets
        .iter()
        .filter_map(|subnet| tunnel::device(snapshot, *subnet).ok()?);
    devices.filter(|link| link.vni.is_some()).collect()
}

/// The devices that may lead to other nodes: those with an address, apart from the pod network's own.
pub fn candidates<'a>(snapshot: &Snapshot, network: &'a Network) -> Vec<&'a Link> {
    let bridge = cni::any_active(snapshot).and_then(|config| config.bridge.as_ref());
    let leads_out = |link: &&Link| {
        let is_inner = link.name == "lo" || link.kind == "dummy" || link.name.starts_with("flannel");
        !is_inner && Some(&link.name) != bridge && link.routable().next().is_some()
    };
    network.links.iter().filter(leads_out).collect()
}

/// The addresses for which the checks want to know where the kernel sends a packet.
pub fn worth_looking_up(snapshot: &Snapshot, network: &Network) -> Vec<IpAddr> {
    let pods = pods::live(snapshot).unwrap_or_default();
    let mut addresses: Vec<_> = pods.iter().flat_map(|pod| pod.addresses.clone()).collect();
    for entries in [&network.neighbours, &network.fdb] {
        addresses.extend(entries.iter().take(PEERS_LOOKED_UP).map(|entry| entry.address));
    }
    let flanneld = snapshot.cni.seen().and_then(|cni| cni.flanneld.as_ref());
    addresses.extend(flanneld.and_then(|flanneld| flanneld.api_address));
    addresses.retain(|address| !link_local(*address));
    addresses
}

/// The forwarding entries of flannel's devices.
pub fn forwarding_entries(snapshot: &Snapshot) -> Vec<&Neighbour> {
    let devices = tunnels(snapshot);
    let entries = snapshot.network.seen().into_iter().flat_map(|network| &network.fdb);
    entries
        .filter(|entry| devices.iter().any(|device| device.index == entry.link))
        .collect()
}

/// The first forwarding entry that disagrees with one of the Nodes that were fetched, with the address that this announces.
pub fn misdirected(snapshot: &Snapshot) -> Option<(&Neighbour, &Peer, IpAddr)> {
    let peers = snapshot.peers.seen()?;
    let entries = forwarding_entries(snapshot);
    // A Node that was left behind, or a clone, announces the same MAC as another.
    let is_announced = |entry: &Neighbour| {
        let mut endpoints = peers.iter().flat_map(|peer| &peer.endpoints);
        endpoints.any(|(mac, address)| entry.mac == *mac && entry.address == *address)
    };
    for peer in peers {
        for (mac, address) in &peer.endpoints {
            let is_wrong = |entry: &&&Neighbour| {
                entry.mac == *mac && entry.address.is_ipv4() == address.is_ipv4() && !is_announced(entry)
            };
            if let Some(entry) = entries.iter().find(is_wrong) {
                return Some((entry, peer, *address));
            }
        }
    }
    None
}
