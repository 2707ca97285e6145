//! flannel's tunnel devices: VXLAN, WireGuard or IPIP. host-gw has none.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::flannel;
use crate::model::{Link, Network, NoVerdict, Node, Snapshot, same_family, skipped};

/// What the Node tells its peers about a VXLAN device.
#[derive(Deserialize)]
pub struct Vtep {
    #[serde(rename = "VNI", default = "default_vni")]
    pub vni: u32,
    #[serde(rename = "VtepMAC")]
    pub mac: String,
}

fn default_vni() -> u32 {
    1
}

/// The announcement for the address family of `subnet`.
pub fn announced(snapshot: &Snapshot, subnet: IpNet) -> Option<Vtep> {
    if flannel::backend(snapshot) != Some("vxlan") {
        return None;
    }
    let key = match subnet {
        IpNet::V4(_) => "backend-data",
        IpNet::V6(_) => "backend-v6-data",
    };
    serde_json::from_str(snapshot.node.seen()?.flannel(key)?).ok()
}

/// The MAC of each VXLAN device that a Node announces, and the address at which that is reached.
pub fn endpoints(node: &Node) -> Vec<(String, IpAddr)> {
    let endpoint = |(data, address)| {
        let vtep: Vtep = serde_json::from_str(node.flannel(data)?).ok()?;
        Some((vtep.mac.to_lowercase(), node.flannel(address)?.parse().ok()?))
    };
    let keys = [("backend-data", "public-ip"), ("backend-v6-data", "public-ipv6")];
    keys.into_iter().filter_map(endpoint).collect()
}

fn vxlan_name(subnet: IpNet, vni: u32) -> String {
    match subnet {
        IpNet::V4(_) => format!("flannel.{vni}"),
        IpNet::V6(_) => format!("flannel-v6.{vni}"),
    }
}

/// The backend that would have made `link` for the family of `subnet`.
fn backend_of(network: &Network, link: &Link, subnet: IpNet) -> Option<&'static str> {
    let ipv4 = subnet.addr().is_ipv4();
    match link.name.as_str() {
        // WireGuard serves both families from one device unless it is set to separate them.
        "flannel-wg" if ipv4 || network.link("flannel-wg-v6").is_none() => Some("wireguard"),
        "flannel-wg-v6" if !ipv4 => Some("wireguard"),
        "flannel.ipip" if ipv4 => Some("ipip"),
        name if link.vni.is_some_and(|vni| name == vxlan_name(subnet, vni)) => Some("vxlan"),
        _ => None,
    }
}

/// The MTU that flanneld gives to pods beside this device. It overlooks that an IPv6 header is 20 bytes longer; the kernel does not.
fn mtu_for_pods(link: &Link) -> u32 {
    if link.name.starts_with("flannel-v6.") {
        link.mtu.saturating_add(20)
    } else {
        link.mtu
    }
}

/// Whether subnet.env describes this device, which tells one in use from one that an earlier backend left.
fn matches_subnet_env(snapshot: &Snapshot, link: &Link) -> bool {
    let Some(env) = snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen()) else {
        return false;
    };
    // After a change to host-gw the old device keeps its address, but pods get more than it could carry.
    if env.mtu.is_some_and(|mtu| mtu > mtu_for_pods(link)) {
        return false;
    }
    link.routable()
        .any(|address| env.subnets.iter().any(|subnet| subnet.network() == address.addr()))
}

/// The device that carries the family of `subnet`.
pub fn device(snapshot: &Snapshot, subnet: IpNet) -> Result<Option<&Link>, NoVerdict> {
    let network = snapshot.network.need()?;
    if let Some(vtep) = announced(snapshot, subnet) {
        return Ok(network.link(&vxlan_name(subnet, vtep.vni)));
    }
    let backend = flannel::backend(snapshot);
    let mut of_announced_backend = None;
    for link in &network.links {
        let Some(made_by) = backend_of(network, link, subnet) else {
            continue;
        };
        if backend.is_some_and(|backend| backend != made_by) {
            continue;
        }
        if matches_subnet_env(snapshot, link) {
            return Ok(Some(link));
        }
        if backend.is_some() {
            of_announced_backend.get_or_insert(link);
        }
    }
    Ok(of_announced_backend)
}

/// The device for one pod subnet, and its addresses.
pub struct Tunnel {
    pub device: String,
    pub subnet: IpNet,
    pub exists: bool,
    pub up: bool,
    /// Whether it has the subnet's network address. Only flanneld adds that.
    pub has_address: bool,
    /// The network addresses of earlier subnets.
    pub stale: Vec<IpNet>,
}

impl Tunnel {
    pub fn is_faulty(&self) -> bool {
        self.needs_flanneld() || !self.stale.is_empty()
    }

    /// A device that goes down loses its routes and neighbours, so setting it up is not enough.
    pub fn needs_flanneld(&self) -> bool {
        !self.has_address || !self.up
    }

    fn of(link: &Link, subnet: IpNet) -> Self {
        let mut tunnel = Self {
            device: link.name.clone(),
            subnet,
            exists: true,
            up: link.up,
            has_address: false,
            stale: Vec::new(),
        };
        for address in link.routable().filter(|address| same_family(*address, subnet)) {
            // flanneld assigns only the first address of a subnet. Any other was added by someone else.
            let starts_a_subnet =
                IpNet::new(address.addr(), subnet.prefix_len()).is_ok_and(|net| net.network() == address.addr());
            if address.addr() == subnet.network() {
                tunnel.has_address = true;
            } else if starts_a_subnet {
                tunnel.stale.push(address);
            }
        }
        tunnel
    }
}

/// The tunnels that flannel uses here, or announces and lacks.
pub fn all(snapshot: &Snapshot) -> Result<Vec<Tunnel>, NoVerdict> {
    let mut tunnels = Vec::new();
    for subnet in flannel::subnets(snapshot)? {
        if let Some(link) = device(snapshot, subnet)? {
            tunnels.push(Tunnel::of(link, subnet));
        } else if let Some(vtep) = announced(snapshot, subnet) {
            tunnels.push(Tunnel {
                device: vxlan_name(subnet, vtep.vni),
                subnet,
                exists: false,
                up: false,
                has_address: false,
                stale: Vec::new(),
            });
        }
    }
    Ok(tunnels)
}

/// Why peers cannot reach this node by what its Node says.
pub enum AnnouncementFault<'a> {
    NoAnnotations,
    WrongMac { link: &'a Link, announced: String },
}

pub fn announcement_fault(snapshot: &Snapshot) -> Result<Option<AnnouncementFault<'_>>, NoVerdict> {
    flannel::in_use(snapshot)?;
    let cni = snapshot.cni.need()?;
    if cni.flannel_uses_etcd() {
        return skipped("flannel keeps its leases in etcd");
    }
    if snapshot.node.need()?.flannel("backend-type").is_none() {
        if cni.flanneld.is_none() {
            return skipped("flanneld is not running");
        }
        return Ok(Some(AnnouncementFault::NoAnnotations));
    }
    for subnet in flannel::subnets(snapshot)? {
        if let Some(vtep) = announced(snapshot, subnet)
            && let Some(link) = device(snapshot, subnet)?
            && !vtep.mac.eq_ignore_ascii_case(&link.mac)
        {
            return Ok(Some(AnnouncementFault::WrongMac {
                link,
                announced: vtep.mac,
            }));
        }
    }
    Ok(None)
}

/// What a restart of flanneld does to the MAC that the Node announces for one address family.
#[derive(PartialEq)]
enum MacAfterRestart {
    Same,
    New,
    /// The device is made again. From 0.24.1 on it gets the announced MAC, and before that a random one.
    Either,
}

fn mac_after_restart(snapshot: &Snapshot, subnet: IpNet) -> Option<MacAfterRestart> {
    let vtep = announced(snapshot, subnet)?;
    match device(snapshot, subnet).ok()? {
        Some(link) if vtep.mac.eq_ignore_ascii_case(&link.mac) => Some(MacAfterRestart::Same),
        Some(_) => Some(MacAfterRestart::New),
        None => Some(MacAfterRestart::Either),
    }
}

/// Whether a restart may announce a new MAC in one of two address families.
///
/// The flanneld of a peer acts on a change to a dual-stack Node only if both families have changed. It would go on
/// sending to the old MAC, and nothing on this node would show that any more.
pub fn peers_would_overlook_restart(snapshot: &Snapshot) -> bool {
    let mut macs = Vec::new();
    for subnet in flannel::subnets(snapshot).unwrap_or_default() {
        macs.extend(mac_after_restart(snapshot, subnet));
    }
    matches!(macs.as_slice(), [one_family, the_other] if one_family != the_other)
}
