//! flannel's routes to the pods of other nodes.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{flannel, tunnel};
use crate::model::{Link, NoVerdict, Route, Snapshot, same_family, skipped};

/// The pod subnets for which flannel keeps a route to each peer. WireGuard has one route for the whole Network.
pub fn subnets(snapshot: &Snapshot) -> Result<Vec<IpNet>, NoVerdict> {
    let subnets = flannel::subnets(snapshot)?;
    match snapshot.node.need()?.flannel("backend-type") {
        Some("vxlan" | "host-gw") => Ok(subnets),
        Some(backend) => skipped(format!("flannel's {backend} backend keeps no route for each peer")),
        None => skipped("the Node names no flannel backend"),
    }
}

/// Routes to other subnets of flannel's Network, in the family of `own`.
pub fn routes(snapshot: &Snapshot, own: IpNet) -> Result<Vec<&Route>, NoVerdict> {
    let env = snapshot.cni.need()?.subnet_env.seen();
    let networks = env.map_or_default(|env| env.networks.as_slice());
    let tunnel = tunnel::device(snapshot, own)?.map(|link| link.index);
    let mut routes = Vec::new();
    for route in &snapshot.network.need()?.routes {
        let in_network = if networks.is_empty() {
            // Canal keeps subnet.env inside its container, so the size that all nodes' subnets share has to do.
            route.to.prefix_len() == own.prefix_len()
        } else {
            networks.iter().any(|network| network.contains(&route.to))
        };
        if same_family(route.to, own) && (in_network || Some(route.link) == tunnel) {
            routes.push(route);
        }
    }
    Ok(routes)
}

/// What only the API can settle.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Doubts {
    /// Either the routes are lost, or the cluster has one node.
    pub no_routes: bool,
    /// Neighbours without a route: either that is lost, or their peer has left.
    pub unrouted: Vec<IpAddr>,
}

pub fn doubts(snapshot: &Snapshot) -> Doubts {
    let mut doubts = Doubts::default();
    for own in subnets(snapshot).unwrap_or_default() {
        let Ok(routes) = routes(snapshot, own) else { continue };
        doubts.no_routes |= routes.is_empty();
        if let Ok(Some(device)) = tunnel::device(snapshot, own)
            && let Some(network) = snapshot.network.seen()
        {
            let destinations: HashSet<_> = routes.iter().map(|route| route.to.network()).collect();
            let neighbours = network.neighbours.iter().filter(|entry| entry.link == device.index);
            doubts.unrouted.extend(
                neighbours
                    .map(|entry| entry.address)
                    .filter(|address| !destinations.contains(address)),
            );
        }
    }
    doubts
}

/// An entry that flanneld installs for a peer.
#[derive(Debug, PartialEq)]
pub enum Entry {
    Neighbour(IpNet),
    Forwarding(IpAddr),
    Route(IpAddr),
    RouteToNode { cidr: IpNet, node: String },
    RouteToUnderlay(IpAddr),
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Neighbour(subnet) => write!(f, "the neighbour for {subnet}"),
            Self::Forwarding(address) => write!(f, "the forwarding entry for {address}"),
            Self::Route(address) => write!(f, "the route to {address}"),
            Self::RouteToNode { cidr, node } => write!(f, "the route to {cidr} on {node}"),
            Self::RouteToUnderlay(address) => write!(f, "the route to the peer at {address}"),
        }
    }
}

/// The state of the peers' entries in one address family.
pub struct PeerEntries<'a> {
    pub own: IpNet,
    pub device: Option<&'a Link>,
    pub routes: Vec<&'a Route>,
    pub missing: Vec<Entry>,
    /// Neighbours without a route whose peer may have left while flanneld was down. No restart removes those.
    pub leftovers: Vec<IpAddr>,
}

impl<'a> PeerEntries<'a> {
    pub fn of(snapshot: &'a Snapshot, own: IpNet) -> Result<Self, NoVerdict> {
        let mut entries = Self {
            own,
            device: tunnel::device(snapshot, own)?,
            routes: routes(snapshot, own)?,
            missing: Vec::new(),
            leftovers: Vec::new(),
        };
        if let Some(device) = entries.device {
            entries.compare(snapshot, device)?;
        }
        if entries.routes.is_empty() && entries.missing.is_empty() {
            entries.missing = expected_routes(snapshot, own, entries.device)?;
        }
        Ok(entries)
    }

    /// Compares the routes, neighbours and forwarding entries of a VXLAN device with each other.
    fn compare(&mut self, snapshot: &Snapshot, device: &Link) -> Result<(), NoVerdict> {
        let network = snapshot.network.need()?;
        let neighbours: Vec<_> = network
            .neighbours
            .iter()
            .filter(|entry| entry.link == device.index)
            .collect();
        let resolved: HashSet<_> = neighbours.iter().map(|entry| entry.address).collect();
        let routed: HashSet<_> = self.routes.iter().map(|route| route.to.network()).collect();
        let forwarding = network.fdb.iter().filter(|entry| entry.link == device.index);
        let forwarded: HashSet<_> = forwarding.map(|entry| &entry.mac).collect();
        for route in &self.routes {
            let through_tunnel = route.link == device.index && route.via == route.to.network();
            if through_tunnel && !resolved.contains(&route.via) {
                self.missing.push(Entry::Neighbour(route.to));
            }
        }
        let mut lost = lost_under_this_flanneld(snapshot);
        // A peer that the API still lists has not left.
        let listed = snapshot
            .peers
            .seen()
            .into_iter()
            .flatten()
            .flat_map(|peer| &peer.pod_cidrs);
        lost.extend(listed.map(IpNet::network));
        for neighbour in neighbours {
            if routed.contains(&neighbour.address) {
                if !forwarded.contains(&neighbour.mac) {
                    self.missing.push(Entry::Forwarding(neighbour.address));
                }
            } else if lost.contains(&neighbour.address) {
                self.missing.push(Entry::Route(neighbour.address));
            } else {
                self.leftovers.push(neighbour.address);
            }
        }
        Ok(())
    }
}

/// The destinations whose route vanished while this flanneld ran. Had their peer left, it would have removed the neighbour first.
fn lost_under_this_flanneld(snapshot: &Snapshot) -> HashSet<IpAddr> {
    let flanneld = snapshot.cni.seen().and_then(|cni| cni.flanneld.as_ref());
    let mut destinations = HashSet::new();
    for lost in snapshot.network.seen().iter().flat_map(|network| &network.lost_routes) {
        if flanneld.is_none_or(|flanneld| lost.at > flanneld.started_at) {
            destinations.insert(lost.to.network());
        }
    }
    destinations
}

/// The routes that a node with none ought to have.
fn expected_routes(snapshot: &Snapshot, own: IpNet, device: Option<&Link>) -> Result<Vec<Entry>, NoVerdict> {
    let mut expected = Vec::new();
    // flanneld's forwarding entries outlast a flush, and stand in when the API cannot be asked.
    if let Some(device) = device
        && snapshot.peers.is_failed()
    {
        for entry in snapshot
            .network
            .need()?
            .fdb
            .iter()
            .filter(|entry| entry.link == device.index)
        {
            expected.push(Entry::RouteToUnderlay(entry.address));
        }
        if !expected.is_empty() {
            return Ok(expected);
        }
    }
    for peer in snapshot.peers.need()? {
        for &cidr in peer.pod_cidrs.iter().filter(|cidr| same_family(**cidr, own)) {
            expected.push(Entry::RouteToNode {
                cidr,
                node: peer.name.clone(),
            });
        }
    }
    Ok(expected)
}

/// The entries of each address family that flannel serves.
pub fn entries(snapshot: &Snapshot) -> Result<Vec<PeerEntries<'_>>, NoVerdict> {
    subnets(snapshot)?
        .into_iter()
        .map(|own| PeerEntries::of(snapshot, own))
        .collect()
}
