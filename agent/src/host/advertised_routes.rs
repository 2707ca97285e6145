//! Finds the devices whose IPv6 routes the kernel has learned from router advertisements.
//!
//! Netlink reports the same protocol for routes that systemd-networkd or NetworkManager has learned, which enabling
//! forwarding does not delete. Only /proc shows the flags by which the kernel selects the routes to delete.

use anyhow::Context;

use super::{Root, machine};
use crate::model::{IPV6_FORWARD, Link};

/// `RTF_DEFAULT | RTF_ADDRCONF`, from linux/ipv6_route.h.
const ADVERTISED_FLAGS: u32 = 0x0001_0000 | 0x0004_0000;

/// Sets `Link::has_advertised_routes`. With forwarding on no route is at risk, so the table is not read.
pub fn mark_links(root: &Root, links: &mut [Link]) -> anyhow::Result<()> {
    let forwarding = root.proc(&machine::sysctl_path(IPV6_FORWARD));
    if forwarding.with_context(|| format!("reading {IPV6_FORWARD}"))?.trim() != "0" {
        return Ok(());
    }
    let mark_link = |line: &str| {
        if let Some(device) = parse_advertised_device(line)
            && let Some(link) = links.iter_mut().find(|link| link.name == device)
        {
            link.has_advertised_routes = true;
        }
    };
    let result = root.visit_proc_lines("net/ipv6_route", mark_link);
    result.context("reading /proc/net/ipv6_route")
}

/// The last two of a line's ten fields are the route's flags and its device.
fn parse_advertised_device(line: &str) -> Option<&str> {
    let mut fields = line.split_whitespace().skip(8);
    let flags = u32::from_str_radix(fields.next()?, 16).ok()?;
    fields.next().filter(|_| flags & ADVERTISED_FLAGS != 0)
}
