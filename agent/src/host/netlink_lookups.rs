//! Asks the kernel where it would send a packet. None is sent.

use std::net::IpAddr;

use anyhow::Context;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use nix::libc::{EACCES, EHOSTUNREACH, EINVAL, ENETUNREACH, EOPNOTSUPP, RTM_GETROUTE};
use rtnetlink::packet_core::Parseable;

use super::netlink_socket::NetlinkSocket;
use crate::model::Lookup;

/// The answers for no route, and for one of the types unreachable, blackhole and prohibit.
/// A kernel without IPv6 returns `EOPNOTSUPP` for that family.
const NO_ROUTE: [i32; 5] = [ENETUNREACH, EHOSTUNREACH, EINVAL, EACCES, EOPNOTSUPP];

pub fn read(socket: &mut NetlinkSocket, addresses: &[IpAddr]) -> anyhow::Result<Vec<Lookup>> {
    let mut lookups = Vec::new();
    for &to in addresses {
        lookups.push(look_up(socket, to).with_context(|| format!("looking up the route to {to}"))?);
    }
    Ok(lookups)
}

fn look_up(socket: &mut NetlinkSocket, to: IpAddr) -> anyhow::Result<Lookup> {
    let mut route = RouteMessage::default();
    (route.header.address_family, route.header.destination_prefix_length) = match to {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    route.attributes.push(RouteAttribute::Destination(to.into()));
    let mut lookup = Lookup {
        to,
        link: None,
        via: None,
    };
    let answer = match socket.get_object(RTM_GETROUTE, &route) {
        Err(error) if means_no_route(&error) => return Ok(lookup),
        answer => answer?,
    };
    for attribute in RouteMessage::parse(&answer[..])?.attributes {
        match attribute {
            RouteAttribute::Oif(index) => lookup.link = Some(index),
            RouteAttribute::Gateway(RouteAddress::Inet(via)) => lookup.via = Some(via.into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(via)) => lookup.via = Some(via.into()),
            _ => {}
        }
    }
    Ok(lookup)
}

fn means_no_route(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(std::io::Error::raw_os_error);
    code.is_some_and(|code| NO_ROUTE.contains(&code))
}
