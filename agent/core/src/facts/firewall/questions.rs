//! The packets that this node's firewall has to let through.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use super::walk::Packet;
use crate::facts::network::ranges::PodRanges;
use crate::facts::network::{cni, destinations, flannel};
use crate::model::{
    CniKind, Destination, NetfilterHook, Network, PROBED_PORT, Part, Snapshot, Traffic, Way, same_family,
};

const KUBELET_PORT: u16 = 10250;
/// One of those that Linux gives to a connection's own end.
const CLIENT_PORT: u16 = 54321;
/// Addresses for documentation, which stand for the world outside. No packet is sent to them.
const OUTSIDE_V4: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const OUTSIDE_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);

/// The packets that stand for each part of the pods' traffic. One closed TCP port may be meant.
const PARTS: [(Part, &[(&str, u16)]); 3] = [
    (Part::All, &[("tcp", 443), ("udp", 53)]),
    (Part::Tcp, &[("tcp", 443), ("tcp", 8080), ("tcp", CLIENT_PORT)]),
    (Part::Dns, &[("udp", 53)]),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Questions {
    /// Traffic counts as dropped if each of its packets is.
    pub needed: Vec<(Traffic, Vec<Packet>)>,
    pub probes: Vec<Packet>,
    /// From one pod on the bridge to another.
    pub bridged: Vec<Packet>,
    /// The kubelet's connection to the API server, and the answer.
    pub api: Vec<Packet>,
    /// A pod range, and a packet from it that has to be masqueraded.
    pub outbound: Vec<(IpNet, Packet)>,
}

impl Questions {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut questions = Self::default();
        let Some(network) = snapshot.network.seen() else {
            return questions;
        };
        let mut peers = destinations::by_routes(snapshot);
        peers.truncate(destinations::USUAL);
        for peer in &peers {
            questions.add_tunnel(network, peer);
        }
        for own in PodRanges::of(snapshot).iter().flat_map(PodRanges::subnets) {
            let peer = peers.iter().find(|peer| same_family(peer.address.into(), own));
            questions.add_pods(snapshot, own, peer);
        }
        if flannel::in_use(snapshot).is_err() {
            questions.add_other_cni(snapshot, network);
        }
        questions.add_kubelet(snapshot, network);
        questions.add_api(snapshot, network);
        questions
    }

    /// The address families that are asked about, with `true` for IPv6.
    pub fn families(&self) -> Vec<bool> {
        let is_asked = |ipv6: &bool| {
            let mut packets = self.needed.iter().flat_map(|(_, packets)| packets);
            packets.any(|packet| packet.destination.is_ipv6() == *ipv6)
        };
        let families: Vec<_> = [false, true].into_iter().filter(is_asked).collect();
        // Rules in both backends are looked for on any node.
        if families.is_empty() { vec![false] } else { families }
    }

    fn add_tunnel(&mut self, network: &Network, to: &Destination) -> Option<()> {
        let Way::Tunnel { device, port, .. } = &to.way else {
            return None;
        };
        let tunnel = network.link(device)?;
        let uplink = Some(network.link_at(tunnel.uplink?)?.name.clone());
        let (own, peer, port) = (tunnel.local?, to.underlay?, *port);
        let inward = Packet {
            in_device: uplink.clone(),
            ..packet(NetfilterHook::Input, Some(peer), own, ("udp", port))
        };
        let outward = Packet {
            out_device: uplink,
            ..packet(NetfilterHook::Output, Some(own), peer, ("udp", port))
        };
        for (incoming, packet) in [(true, inward), (false, outward)] {
            self.needed
                .push((Traffic::Tunnel { port, peer, incoming }, vec![packet]));
        }
        let own_end = tunnel.routable().next()?.addr();
        self.probes.push(Packet {
            in_device: Some(device.clone()),
            ..packet(NetfilterHook::Input, Some(to.address), own_end, ("tcp", PROBED_PORT))
        });
        Some(())
    }

    /// Only for pods on a bridge.
    fn add_pods(&mut self, snapshot: &Snapshot, own: IpNet, peer: Option<&Destination>) -> Option<()> {
        let config = cni::any_active(snapshot).filter(|config| config.kind != CniKind::Sample)?;
        let bridge = config.bridge.as_ref()?;
        let pod = spare_address(own)?;
        let env = snapshot.cni.seen()?.subnet_env.seen();
        let env = env.filter(|env| config.kind == CniKind::Flannel && env.subnets.contains(&own));
        let whole = env.and_then(|env| env.networks.iter().find(|network| network.contains(&own)));
        let network = whole.copied().unwrap_or(own);

        let neighbour = own.hosts().nth_back(1)?;
        for &kind in PARTS.iter().flat_map(|(_, kinds)| *kinds) {
            self.bridged.push(Packet {
                in_device: Some(bridge.clone()),
                out_device: Some(bridge.clone()),
                ..packet(NetfilterHook::Forward, Some(pod), neighbour, kind)
            });
        }
        let far_pod = peer.and_then(|peer| spare_address(peer.way.subnet()?));
        let far_device = peer.and_then(|peer| match &peer.way {
            Way::Tunnel { device, .. } => Some(device),
            _ => None,
        });
        let mut ask = |from: (Option<&String>, IpAddr), to: (Option<&String>, IpAddr)| {
            let of_kind = |kind| Packet {
                in_device: from.0.cloned(),
                out_device: to.0.cloned(),
                ..packet(NetfilterHook::Forward, Some(from.1), to.1, kind)
            };
            for (part, kinds) in PARTS {
                let packets = kinds.iter().copied().map(&of_kind).collect();
                self.needed.push((Traffic::Pods { network, part }, packets));
            }
        };
        match far_pod {
            Some(far_pod) => {
                ask((Some(bridge), pod), (far_device, far_pod));
                ask((far_device, far_pod), (Some(bridge), pod));
            }
            None => ask((Some(bridge), pod), (Some(bridge), neighbour)),
        }
        if env.is_some_and(|env| env.masquerades) && pod.is_ipv4() {
            let outbound = packet(NetfilterHook::Postrouting, Some(pod), outside(pod), ("tcp", 443));
            self.outbound.push((network, outbound));
        }
        Some(())
    }

    fn add_other_cni(&mut self, snapshot: &Snapshot, network: &Network) -> Option<()> {
        let own = *snapshot.node.seen()?.addresses.first()?;
        let uplink = network.links.iter().find(|link| link.holds(own))?;
        if cni::any_active(snapshot)?.bridge.is_none() {
            let of_kind = |kind| Packet {
                in_device: Some(format!("{}0", cni::device_prefix(snapshot).unwrap_or("veth"))),
                out_device: Some(uplink.name.clone()),
                ..packet(NetfilterHook::Forward, None, outside(own), kind)
            };
            let packets = [("tcp", 443), ("udp", 53)].map(of_kind).to_vec();
            self.needed.push((Traffic::RoutedPods, packets));
        }
        let tunnels = network.links.iter().filter(|link| link.up && link.kind == "vxlan");
        for port in tunnels.filter_map(|link| link.port) {
            let inward = Packet {
                in_device: Some(uplink.name.clone()),
                ..packet(NetfilterHook::Input, None, own, ("udp", port))
            };
            self.needed.push((Traffic::OtherTunnel { port }, vec![inward]));
        }
        Some(())
    }

    /// Only for a server on another machine that is named by its address.
    fn add_api(&mut self, snapshot: &Snapshot, network: &Network) -> Option<()> {
        let server = snapshot.membership.as_ref()?.seen()?.server.as_ref()?;
        let server: SocketAddr = server.parse().or_else(|_| format!("{server}:443").parse()).ok()?;
        if server.ip().is_loopback() || network.links.iter().any(|link| link.holds(server.ip())) {
            return None;
        }
        let of_subnet = network
            .links
            .iter()
            .find(|link| link.routable().any(|net| net.contains(&server.ip())));
        let by_default = network
            .routes
            .iter()
            .find(|route| route.to.prefix_len() == 0 && route.to.contains(&server.ip()));
        let device = of_subnet.or_else(|| network.link_at(by_default?.link))?;
        let own = device
            .routable()
            .find(|net| same_family(*net, server.ip().into()))?
            .addr();
        self.api.push(Packet {
            out_device: Some(device.name.clone()),
            ..packet(NetfilterHook::Output, Some(own), server.ip(), ("tcp", server.port()))
        });
        self.api.push(Packet {
            in_device: Some(device.name.clone()),
            state: "established",
            ..packet(NetfilterHook::Input, Some(server.ip()), own, ("tcp", CLIENT_PORT))
        });
        Some(())
    }

    /// A control plane may reach its own kubelet through `lo`, and that of k3s or RKE2 reaches every kubelet by a tunnel.
    fn add_kubelet(&mut self, snapshot: &Snapshot, network: &Network) -> Option<()> {
        let node = snapshot.node.seen()?;
        if node.control_plane || ["k3s", "rke2", "k0s"].contains(&snapshot.host.seen()?.distribution.as_str()) {
            return None;
        }
        let address = *node.addresses.first()?;
        let device = network.links.iter().find(|link| link.holds(address))?;
        let port = node.kubelet_port.unwrap_or(KUBELET_PORT);
        let packet = Packet {
            in_device: Some(device.name.clone()),
            ..packet(NetfilterHook::Input, None, address, ("tcp", port))
        };
        self.needed.push((Traffic::Kubelet { port }, vec![packet]));
        Some(())
    }
}

fn outside(of_the_family: IpAddr) -> IpAddr {
    match of_the_family {
        IpAddr::V4(_) => OUTSIDE_V4.into(),
        IpAddr::V6(_) => OUTSIDE_V6.into(),
    }
}

/// An address that a pod could have, and that no policy is likely to name.
fn spare_address(subnet: IpNet) -> Option<IpAddr> {
    subnet.hosts().next_back()
}

fn packet(
    hook: NetfilterHook,
    source: Option<IpAddr>,
    destination: IpAddr,
    (protocol, port): (&'static str, u16),
) -> Packet {
    Packet {
        hook,
        in_device: None,
        out_device: None,
        source,
        destination,
        protocol,
        port,
        state: "new",
    }
}
