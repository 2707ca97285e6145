//! Which other nodes this one probes, and at which addresses. Their number does not grow with the cluster.

use ipnet::IpNet;

use super::{flannel, peers, tunnel};
use crate::model::{Destination, Link, Network, NoVerdict, Route, Snapshot, Way, first_host};
use crate::sort;

/// How many are probed in each round.
pub const USUAL: usize = 3;
/// How many are probed before the fault is put down to this node.
pub const MOST: usize = 8;
/// flannel's, and Linux's default.
const VXLAN_PORT: u16 = 8472;
/// What IPv6 demands of every link.
pub const SMALLEST_MTU: u32 = 1280;

/// At most `MOST` of flannel's peers, in the order in which they are probed.
pub fn by_routes(snapshot: &Snapshot) -> Vec<Destination> {
    let Some(network) = snapshot.network.seen() else {
        return Vec::new();
    };
    let Some(own) = own_subnet(snapshot) else {
        return Vec::new();
    };
    let device = tunnel::device(snapshot, own).ok().flatten();
    let pod_mtu = snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen()?.mtu);
    let mut routes = peers::routes(snapshot, own).unwrap_or_default();
    routes.retain(|route| route.to.prefix_len() == own.prefix_len() && route.to != own);
    let env = snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen());
    // Without flannel's Network, only the tunnel tells a peer's route from one of the site's.
    if env.is_none_or(|env| env.networks.is_empty()) {
        routes.retain(|route| device.is_some_and(|device| device.index == route.link));
    }
    // A ring that starts behind this node, so that each node is probed by as many as it probes.
    sort::by_key(&mut routes, |route| (route.to < own, route.to));
    let chosen = spread(routes.len()).into_iter().map(|position| routes[position]);
    chosen
        .filter_map(|route| destination(network, route, device, pod_mtu))
        .collect()
}

/// Both families share their fate in most faults, so one stands for both.
fn own_subnet(snapshot: &Snapshot) -> Option<IpNet> {
    match peers::subnets(snapshot) {
        // A node that is cut off may have lost the API server too.
        Err(NoVerdict::Unknown(_)) if flannel::in_use(snapshot).is_ok() => {
            snapshot.cni.seen()?.subnet_env.seen()?.subnets.first().copied()
        }
        subnets => subnets.ok()?.first().copied(),
    }
}

/// The MTU of the pods' devices.
pub fn pod_mtu(snapshot: &Snapshot) -> u32 {
    let links = snapshot.network.seen().into_iter().flat_map(|network| &network.links);
    let of_pods = links.filter(|link| link.is_a_pods_other_end() && link.routable().next().is_none());
    of_pods.map(|link| link.mtu).min().unwrap_or(SMALLEST_MTU)
}

/// The next node, then nodes far round the ring. Neighbours in the ring often share a rack or a zone.
pub fn spread(count: usize) -> Vec<usize> {
    let far_apart = [0, 3, 6, 1, 4, 7, 2, 5].map(|ninths| count * ninths / 9);
    let mut positions = Vec::new();
    for position in far_apart.into_iter().chain(0..MOST) {
        if position < count && positions.len() < MOST && !positions.contains(&position) {
            positions.push(position);
        }
    }
    positions
}

fn destination(network: &Network, route: &Route, tunnel: Option<&Link>, pod_mtu: Option<u32>) -> Option<Destination> {
    let link = network.link_at(route.link)?;
    let subnet: IpNet = route.to;
    let mtu = pod_mtu.unwrap_or(link.mtu).min(link.mtu);
    if tunnel.is_none_or(|tunnel| tunnel.index != link.index) {
        return Some(Destination {
            address: first_host(subnet).addr(),
            underlay: Some(route.via),
            way: Way::Route { subnet },
            mtu,
        });
    }
    let mut neighbours = network.neighbours.iter();
    let neighbour = neighbours.find(|entry| entry.link == link.index && entry.address == route.via);
    let entry = neighbour.and_then(|neighbour| {
        let mut entries = network.fdb.iter();
        entries.find(|entry| entry.link == link.index && entry.mac == neighbour.mac)
    });
    Some(Destination {
        address: subnet.network(),
        underlay: entry.map(|entry| entry.address),
        way: Way::Tunnel {
            subnet,
            device: link.name.clone(),
            port: link.port.unwrap_or(VXLAN_PORT),
        },
        mtu,
    })
}
