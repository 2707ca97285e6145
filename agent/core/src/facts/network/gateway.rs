//! The pod bridge as the gateway of the pods that run here.

use std::net::IpAddr;

use ipnet::IpNet;

use super::ranges::PodRanges;
use super::{cni, pods};
use crate::model::{Link, Lookup, Network, NoVerdict, Range, Sandbox, Snapshot, skipped};

pub enum Fault<'a> {
    /// Another kind of device has its name.
    NotABridge,
    Down,
    NoArp,
    NoAddress(IpNet),
    /// The node sends the packets for a pod of this subnet elsewhere.
    Misrouted {
        gateway: IpNet,
        lookup: &'a Lookup,
    },
}

pub struct Broken<'a> {
    pub bridge: &'a Link,
    pub fault: Fault<'a>,
    /// The running pods that it cuts off.
    pub pods: Vec<&'a Sandbox>,
}

/// The plugin makes the bridge, sets it up and gives it its address for each new pod. So those matter only to running ones.
pub fn faults(snapshot: &Snapshot) -> Result<Vec<Broken<'_>>, NoVerdict> {
    cni::skip_before_join(snapshot)?;
    let Some(name) = &cni::active(snapshot)?.bridge else {
        return skipped("this CNI config puts no gateway on a bridge");
    };
    let network = snapshot.network.need()?;
    // Pods whose bridge is gone are stranded, which no new bridge mends.
    let Some(bridge) = network.link(name) else {
        return Ok(Vec::new());
    };
    let whole = |fault, pods| Ok(vec![Broken { bridge, fault, pods }]);
    if bridge.kind != "bridge" {
        return whole(Fault::NotABridge, Vec::new());
    }
    if network.ports(bridge).next().is_none() {
        return Ok(Vec::new());
    }
    let live = pods::live(snapshot)?;
    if live.is_empty() {
        return Ok(Vec::new());
    }
    if !bridge.up {
        return whole(Fault::Down, live);
    }
    if bridge.no_arp {
        return whole(Fault::NoArp, live);
    }
    let ranges = PodRanges::of(snapshot)?.ranges;
    let in_range = |range| in_range(network, bridge, range, &live);
    Ok(ranges.iter().filter_map(in_range).collect())
}

fn in_range<'a>(network: &'a Network, bridge: &'a Link, range: &Range, live: &[&'a Sandbox]) -> Option<Broken<'a>> {
    let address_of = |pod: &Sandbox| -> Option<IpAddr> { pod.addresses.iter().copied().find(|own| range.offers(*own)) };
    let mut pods = live.to_vec();
    pods.retain(|pod| address_of(pod).is_some());
    let gateway = range.bridge_address();
    if !pods.is_empty() && !bridge.addresses.contains(&gateway) {
        let fault = Fault::NoAddress(gateway);
        return Some(Broken { bridge, fault, pods });
    }
    let astray = |pod: &Sandbox| {
        let lookup = network.lookup(address_of(pod)?)?;
        (lookup.link != Some(bridge.index)).then_some(lookup)
    };
    pods.retain(|pod| astray(pod).is_some());
    let lookup = astray(pods.first()?)?;
    let fault = Fault::Misrouted { gateway, lookup };
    Some(Broken { bridge, fault, pods })
}
