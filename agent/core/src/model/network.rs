//! The kernel's view of the node's network.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::age;

/// How long a route that vanished is remembered, unless its peer's neighbour entry stays.
const LOST_ROUTE_AGE: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    pub links: Vec<Link>,
    /// Routes of the main table that have a gateway.
    pub routes: Vec<Route>,
    /// Permanent neighbours of VXLAN devices.
    pub neighbours: Vec<Neighbour>,
    /// Permanent forwarding entries of VXLAN devices; `address` is the peer's underlay address.
    pub fdb: Vec<Neighbour>,
    /// The time of the first in this series of readings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched_since: Option<Timestamp>,
    /// Routes that an earlier reading had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_routes: Vec<LostRoute>,
    /// Where the kernel would send a packet for each pod here, for some peers, and for an external address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lookups: Vec<Lookup>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpFamily {
    Ipv4,
    Ipv6,
}

impl IpFamily {
    pub const ALL: [Self; 2] = [Self::Ipv4, Self::Ipv6];

    /// An address that is reserved for documentation, so that only a default route matches it.
    pub fn get_external_address(self) -> IpAddr {
        match self {
            Self::Ipv4 => Ipv4Addr::new(203, 0, 113, 251).into(),
            Self::Ipv6 => Ipv6Addr::new(0x3fff, 0xfff, 0xffff, 0, 0, 0, 0, 1).into(),
        }
    }
}

impl fmt::Display for IpFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ipv4 => "IPv4",
            Self::Ipv6 => "IPv6",
        })
    }
}

/// What `ip route get` answers. It takes every table and rule into account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub to: IpAddr,
    /// `None` if there is no route, or one that discards the packet.
    pub link: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<IpAddr>,
}

/// The inside of one pod's network namespace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodNamespace {
    pub sandbox: String,
    /// A path of the node that leads to it.
    pub path: String,
    pub links: Vec<Link>,
    /// Routes of the main table that have a gateway, and default routes.
    pub routes: Vec<Route>,
    /// The destinations that the CNI gave it, and to which it has no route now.
    pub unreachable: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LostRoute {
    pub to: IpNet,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "the kernel's switches are independent")]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// "bridge", "vxlan", "veth" and so on; empty for hardware.
    pub kind: String,
    pub up: bool,
    /// It is up, but its cable or its other end is not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_carrier: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_arp: bool,
    /// IPv4 packets that arrive on it are not forwarded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_forwarding: bool,
    #[serde(skip_serializing_if = "AcceptRa::is_default")]
    pub accept_ra: AcceptRa,
    /// The kernel has learned routes on it from router advertisements. Read only while pods lack IPv6 forwarding.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_advertised_routes: bool,
    pub mtu: u32,
    pub mac: String,
    /// The bridge that it is a port of.
    pub master: Option<u32>,
    pub vni: Option<u32>,
    /// The UDP port that a VXLAN device sends to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The device that a VXLAN device sends through.
    pub uplink: Option<u32>,
    /// The address that a VXLAN device sends from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<IpAddr>,
    /// The index of a veth's other end, in the namespace of that end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<u32>,
    /// In the kernel's order, which the bridge plugin depends on.
    pub addresses: Vec<IpNet>,
    /// When the agent first saw this veth. The kernel keeps no such time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_seen: Option<Timestamp>,
}

/// The values 0, 1 and 2 of a device's sysctl `accept_ra`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AcceptRa {
    Never,
    #[default]
    UnlessForwarding,
    Always,
}

impl AcceptRa {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The key of a per-device sysctl. A dot in `device` is written as a slash there.
pub fn format_device_sysctl(family: IpFamily, device: &str, setting: &str) -> String {
    let family = family.to_string().to_lowercase();
    format!("net.{family}.conf.{}.{setting}", device.replace('.', "/"))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub via: IpAddr,
    pub link: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    pub link: u32,
    pub address: IpAddr,
    pub mac: String,
}

impl Network {
    /// Adds what only a comparison with the `earlier` reading shows: how long veths have been there, and routes gone.
    pub fn continue_from(&mut self, earlier: Option<&Self>, now: Timestamp) {
        let none = Self::default();
        let earlier = earlier.unwrap_or(&none);
        self.watched_since = Some(earlier.watched_since.unwrap_or(now));
        let earlier_links = earlier.links_by_index();
        for link in self.links.iter_mut().filter(|link| link.kind == "veth") {
            let before = earlier_links.get(&link.index).and_then(|before| before.first_seen);
            link.first_seen = Some(before.unwrap_or(now));
        }
        let routed: HashSet<_> = self.routes.iter().map(|route| route.to).collect();
        let neighbours: HashSet<_> = self.neighbours.iter().map(|entry| entry.address).collect();
        let just_now = earlier.routes.iter().map(|route| LostRoute { to: route.to, at: now });
        self.lost_routes.clear();
        for lost in earlier.lost_routes.iter().cloned().chain(just_now) {
            let matters = age(now, lost.at) < LOST_ROUTE_AGE || neighbours.contains(&lost.to.network());
            if matters && !routed.contains(&lost.to) {
                self.lost_routes.push(lost);
            }
        }
    }

    /// Whether the veth was not there yet at the first reading, so that `first_seen` is its true age.
    pub fn saw_appear(&self, link: &Link) -> bool {
        link.first_seen > self.watched_since
    }

    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// In place of `link_at` for each of many.
    pub fn links_by_index(&self) -> BTreeMap<u32, &Link> {
        self.links.iter().map(|link| (link.index, link)).collect()
    }

    pub fn lookup(&self, address: IpAddr) -> Option<&Lookup> {
        self.lookups.iter().find(|lookup| lookup.to == address)
    }

    /// `routes` is read only under flannel, and lacks multipath routes and other tables. The lookup covers those.
    pub fn has_default_route(&self, family: IpFamily) -> bool {
        let address = family.get_external_address();
        let is_default = |route: &Route| route.to.prefix_len() == 0 && route.to.contains(&address);
        self.routes.iter().any(is_default) || self.lookup(address).is_some_and(|lookup| lookup.link.is_some())
    }

    /// Completes "packets for 10.244.0.2 …".
    pub fn describe(&self, lookup: &Lookup) -> String {
        match lookup.link.and_then(|index| self.link_at(index)) {
            Some(link) => format!("leave through {}", link.name),
            None => "have no route".into(),
        }
    }

    pub fn ports(&self, bridge: &Link) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(|link| link.master == Some(bridge.index))
    }
}

impl Link {
    /// Whether it is of a kind that comes in pairs, with one end in a pod.
    pub fn is_a_pods_other_end(&self) -> bool {
        matches!(self.kind.as_str(), "veth" | "netkit")
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|net| net.addr() == address)
    }

    /// Its addresses, apart from link-local ones.
    pub fn routable(&self) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().copied().filter(|net| !link_local(net.addr()))
    }
}

pub fn link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

pub fn same_family(a: IpNet, b: IpNet) -> bool {
    a.addr().is_ipv4() == b.addr().is_ipv4()
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// The address as a number, for counting.
pub fn ordinal(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The subnet's first address with its prefix length: what the bridge plugin gives the bridge by default.
pub fn first_host(subnet: IpNet) -> IpNet {
    let address = match subnet.network() {
        IpAddr::V4(network) => IpAddr::V4(network.to_bits().wrapping_add(1).into()),
        IpAddr::V6(network) => IpAddr::V6(network.to_bits().wrapping_add(1).into()),
    };
    IpNet::new(address, subnet.prefix_len()).unwrap_or(subnet)
}
