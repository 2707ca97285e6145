//! Links, addresses, routes and neighbours, over netlink.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, ensure};
use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourHeader, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage};
use nix::libc::{RTM_GETADDR, RTM_GETLINK, RTM_GETNEIGH, RTM_GETROUTE};
use rtnetlink::packet_core::Parseable;

use super::netlink_links::{self, mac};
use super::netlink_socket::NetlinkSocket;
use super::{Root, process};
use crate::model::{Link, Neighbour, Network, Route};

/// Netlink speaks of this process's network, so that has to be the node's.
pub fn ensure_host_network(root: &Root) -> anyhow::Result<()> {
    ensure!(
        root.at("/proc/self").exists(),
        "{} is not the root of the running system",
        root.prefix().display()
    );
    ensure!(
        process::on_host_network(root, "self"),
        "nodetend is not on the node's network; a pod needs hostNetwork"
    );
    Ok(())
}

fn links(socket: &mut NetlinkSocket) -> anyhow::Result<Vec<Link>> {
    let pick = |message: &[u8]| netlink_links::parse(message).map(Some);
    let links = socket.dump(RTM_GETLINK, &LinkHeader::default(), pick);
    links.context("listing links")
}

/// The links, with their addresses.
fn devices(socket: &mut NetlinkSocket) -> anyhow::Result<Vec<Link>> {
    let mut links = links(socket)?;
    let mut addresses = HashMap::<u32, Vec<IpNet>>::new();
    for (index, address) in list_addresses(socket, |message| Some((message.header.index, address(&message)?)))? {
        addresses.entry(index).or_default().push(address);
    }
    for link in &mut links {
        link.addresses = addresses.remove(&link.index).unwrap_or_default();
    }
    Ok(links)
}

/// Keeps what `convert` returns for each address.
pub fn list_addresses<T>(
    socket: &mut NetlinkSocket,
    convert: impl Fn(AddressMessage) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    let pick = |message: &[u8]| Ok(convert(AddressMessage::parse(message)?));
    let messages = socket.dump(RTM_GETADDR, &AddressMessage::default(), pick);
    messages.context("listing addresses")
}

pub fn devices_and_routes(socket: &mut NetlinkSocket) -> anyhow::Result<(Vec<Link>, Vec<Route>)> {
    let mut all = routes(socket, AddressFamily::Inet)?;
    all.extend(routes(socket, AddressFamily::Inet6)?);
    Ok((devices(socket)?, all))
}

pub fn read(socket: &mut NetlinkSocket, with_routes: bool) -> anyhow::Result<Network> {
    let mut network = Network {
        links: devices(socket)?,
        ..Network::default()
    };
    // Only flannel's checks read routes, and a node that speaks BGP can have very many.
    if with_routes {
        let vxlans = vxlan_devices(&network);
        // Routes first: flanneld removes a leaving peer's route last, so that is never seen gone beside its neighbour.
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            network.routes.extend(routes(socket, family)?);
            network
                .neighbours
                .extend(neighbours(socket, family, &vxlans).context("listing neighbours")?);
        }
        network.fdb = neighbours(socket, AddressFamily::Bridge, &vxlans).context("listing forwarding entries")?;
    }
    Ok(network)
}

/// The indexes of the devices whose neighbours `read` lists.
pub fn vxlan_devices(network: &Network) -> Vec<u32> {
    let vxlans = network.links.iter().filter(|link| link.vni.is_some());
    vxlans.map(|link| link.index).collect()
}

fn routes(socket: &mut NetlinkSocket, family: AddressFamily) -> anyhow::Result<Vec<Route>> {
    let mut request = RouteMessage::default();
    request.header.address_family = family;
    let pick = |message: &[u8]| {
        let header = RouteHeader::parse(message)?;
        // A kernel without IPv6 answers that request with every other family.
        if header.address_family != family || header.table != RouteHeader::RT_TABLE_MAIN {
            return Ok(None);
        }
        Ok(route(&RouteMessage::parse(message)?))
    };
    socket.dump(RTM_GETROUTE, &request, pick).context("listing routes")
}

/// The permanent ones on these links.
fn neighbours(socket: &mut NetlinkSocket, family: AddressFamily, links: &[u32]) -> anyhow::Result<Vec<Neighbour>> {
    let mut request = NeighbourMessage::default();
    request.header.family = family;
    let pick = |message: &[u8]| {
        if !links.contains(&NeighbourHeader::parse(message)?.ifindex) {
            return Ok(None);
        }
        Ok(neighbour(&NeighbourMessage::parse(message)?))
    };
    socket.dump(RTM_GETNEIGH, &request, pick)
}

/// How many neighbours are exempt from the table's limit: the permanent ones, and those that a program keeps.
pub fn lasting_neighbours(ipv6: bool) -> anyhow::Result<u64> {
    let mut request = NeighbourMessage::default();
    request.header.family = if ipv6 {
        AddressFamily::Inet6
    } else {
        AddressFamily::Inet
    };
    let pick = |message: &[u8]| {
        let header = NeighbourHeader::parse(message)?;
        Ok((is_permanent(&header) || header.flags.contains(NeighbourFlags::ExtLearned)).then_some(()))
    };
    let lasting = NetlinkSocket::open()?.dump(RTM_GETNEIGH, &request, pick);
    Ok(lasting.context("listing neighbours")?.len() as u64)
}

fn is_permanent(header: &NeighbourHeader) -> bool {
    u16::from(header.state) & u16::from(NeighbourState::Permanent) != 0
}

pub fn address(message: &AddressMessage) -> Option<IpNet> {
    let mut local = None;
    let mut general = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(address) => local = Some(*address),
            AddressAttribute::Address(address) => general = Some(*address),
            _ => {}
        }
    }
    // On a point-to-point link, `Address` is the peer's.
    IpNet::new(local.or(general)?, message.header.prefix_len).ok()
}

fn route(message: &RouteMessage) -> Option<Route> {
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(address) => Some(IpAddr::V4(*address)),
        RouteAddress::Inet6(address) => Some(IpAddr::V6(*address)),
        _ => None,
    };
    let mut to = None;
    let mut via = None;
    let mut link = None;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => to = ip(address),
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::Oif(index) => link = Some(*index),
            _ => {}
        }
    }
    // The default route has no destination, and on a point-to-point link no gateway either.
    if message.header.destination_prefix_length == 0 {
        to = Some(match message.header.address_family {
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        });
        via = via.or(to);
    }
    let to = IpNet::new(to?, message.header.destination_prefix_length).ok()?;
    Some(Route {
        to: to.trunc(),
        via: via?,
        link: link?,
    })
}

fn neighbour(message: &NeighbourMessage) -> Option<Neighbour> {
    if !is_permanent(&message.header) {
        return None;
    }
    let mut address = None;
    let mut hardware = None;
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(own)) => address = Some(IpAddr::V4(*own)),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(own)) => address = Some(IpAddr::V6(*own)),
            // In the bridge family the address comes as plain bytes.
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                address = <[u8; 4]>::try_from(&bytes[..])
                    .map(IpAddr::from)
                    .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
                    .ok();
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => hardware = Some(mac(bytes)),
            _ => {}
        }
    }
    Some(Neighbour {
        link: message.header.ifindex,
        address: address?,
        mac: hardware?,
    })
}
