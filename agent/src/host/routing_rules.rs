//! The rules and tables by which the AWS VPC CNI routes each pod.

use std::net::IpAddr;

use anyhow::Context;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage};
use netlink_packet_route::rule::{RuleAttribute, RuleMessage};
use nix::libc::{RTM_GETROUTE, RTM_GETRULE};
use rtnetlink::packet_core::Parseable;

use super::netlink_socket::NetlinkSocket;
use crate::model::PodRules;

pub fn read() -> anyhow::Result<PodRules> {
    let mut socket = NetlinkSocket::open()?;
    let pick = |message: &[u8]| Ok(Some(RuleMessage::parse(message)?));
    let listed = socket.dump(RTM_GETRULE, &RuleMessage::default(), pick);
    let listed = listed.context("listing routing rules")?;
    let leading_out = tables_with_default_route(&mut socket).context("listing routes")?;

    let mut rules = PodRules::default();
    for rule in listed {
        let table = rule.attributes.iter().find_map(|attribute| match attribute {
            RuleAttribute::Table(table) => Some(*table),
            _ => None,
        });
        let leads_out = table.is_none_or(|table| leading_out.contains(&(rule.header.family, table)));
        for attribute in &rule.attributes {
            match *attribute {
                RuleAttribute::Destination(to) if is_single(to, rule.header.dst_len) => rules.to.push(to),
                RuleAttribute::Source(from) if is_single(from, rule.header.src_len) && !leads_out => {
                    rules.from_into_nothing.push(from);
                }
                _ => {}
            }
        }
    }
    Ok(rules)
}

fn is_single(address: IpAddr, prefix_length: u8) -> bool {
    prefix_length == if address.is_ipv4() { 32 } else { 128 }
}

fn tables_with_default_route(socket: &mut NetlinkSocket) -> anyhow::Result<Vec<(AddressFamily, u32)>> {
    let pick = |message: &[u8]| {
        if RouteHeader::parse(message)?.destination_prefix_length > 0 {
            return Ok(None);
        }
        let route = RouteMessage::parse(message)?;
        Ok(route.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Table(table) => Some((route.header.address_family, *table)),
            _ => None,
        }))
    };
    socket.dump(RTM_GETROUTE, &RouteMessage::default(), pick)
}
