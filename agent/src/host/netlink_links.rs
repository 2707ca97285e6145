//! Reads a link's netlink message.
//!
//! Only the attributes that a check uses are parsed. The others, mostly statistics, are most of the message.

use netlink_packet_route::link::{InfoVxlan, LinkFlags, LinkHeader};
use nix::libc::{
    AF_INET, AF_INET6, IFLA_ADDRESS, IFLA_AF_SPEC, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINK,
    IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU,
};
use rtnetlink::packet_core::{NlasIterator, Parseable, parse_u32};

use crate::model::{AcceptRa, Link};

/// The device's IPv4 settings, as numbers of which `forwarding` is the first.
const IFLA_INET_CONF: u16 = 1;
/// The device's IPv6 settings, as 32-bit numbers.
const IFLA_INET6_CONF: u16 = 2;
/// The offset of `DEVCONF_ACCEPT_RA` in `IFLA_INET6_CONF`.
const ACCEPT_RA_OFFSET: usize = 12;
/// The size of `struct ifinfomsg`.
const LINK_HEADER_BYTES: usize = 16;

pub fn parse(message: &[u8]) -> anyhow::Result<Link> {
    let header = LinkHeader::parse(message)?;
    let flags = header.flags;
    let mut link = Link {
        index: header.index,
        up: flags.contains(LinkFlags::Up),
        no_carrier: flags.contains(LinkFlags::Up) && !flags.contains(LinkFlags::LowerUp),
        no_arp: flags.contains(LinkFlags::NoArp),
        ..Link::default()
    };
    for attribute in NlasIterator::new(&message[LINK_HEADER_BYTES..])? {
        let value = attribute.value();
        match attribute.kind_bare() {
            IFLA_IFNAME => link.name = name(value),
            IFLA_MTU => link.mtu = parse_u32(value)?,
            IFLA_ADDRESS => link.mac = mac(value),
            IFLA_MASTER => link.master = Some(parse_u32(value)?),
            IFLA_LINK => link.peer = Some(parse_u32(value)?),
            IFLA_AF_SPEC => {
                link.no_forwarding = forwarding(value) == Some(0);
                link.accept_ra = parse_accept_ra(value).unwrap_or_default();
            }
            IFLA_LINKINFO => read_kind(value, &mut link)?,
            _ => {}
        }
    }
    // Other kinds name the device below them there.
    link.peer = link.peer.filter(|_| link.kind == "veth");
    Ok(link)
}

pub fn mac(bytes: &[u8]) -> String {
    let pairs: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    pairs.join(":")
}

fn name(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}

/// The value of the attribute of this kind.
fn nested(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let mut all = NlasIterator::new(attributes).ok()?;
    Some(all.find(|attribute| attribute.kind_bare() == kind)?.value().to_vec())
}

fn forwarding(families: &[u8]) -> Option<u32> {
    let settings = nested(&nested(families, AF_INET.try_into().ok()?)?, IFLA_INET_CONF)?;
    parse_u32(settings.get(..4)?).ok()
}

fn parse_accept_ra(families: &[u8]) -> Option<AcceptRa> {
    let settings = nested(&nested(families, AF_INET6.try_into().ok()?)?, IFLA_INET6_CONF)?;
    Some(
        match parse_u32(settings.get(ACCEPT_RA_OFFSET..ACCEPT_RA_OFFSET + 4)?).ok()? {
            0 => AcceptRa::Never,
            2 => AcceptRa::Always,
            _ => AcceptRa::UnlessForwarding,
        },
    )
}

fn read_kind(info: &[u8], link: &mut Link) -> anyhow::Result<()> {
    link.kind = name(&nested(info, IFLA_INFO_KIND).unwrap_or_default());
    if link.kind != "vxlan" {
        return Ok(());
    }
    for setting in NlasIterator::new(&nested(info, IFLA_INFO_DATA).unwrap_or_default())? {
        match InfoVxlan::parse(&setting)? {
            InfoVxlan::Id(vni) => link.vni = Some(vni),
            InfoVxlan::Local(address) => link.local = Some(address.into()),
            InfoVxlan::Local6(address) => link.local = Some(address.into()),
            InfoVxlan::Port(port) => link.port = Some(port),
            InfoVxlan::Link(index) => link.uplink = Some(index),
            _ => {}
        }
    }
    Ok(())
}
