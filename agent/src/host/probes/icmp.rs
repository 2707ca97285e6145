//! Echo requests, on a raw socket.

use std::cell::Cell;
use std::io;
use std::net::IpAddr;

use etherparse::{IcmpEchoHeader, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type, Ipv4Header, Ipv6Header};
use socket2::{Protocol, Socket, Type};
use tokio::net::UdpSocket;

use super::{exchange, for_datagrams, open};

/// An IPv6 header, an ICMP header and a little more.
pub const SMALL: u32 = 64;
const ICMP_HEADER: usize = 8;
/// How many sizes are tried at once.
const SIZES_IN_A_STEP: u32 = 16;

pub async fn answers(to: IpAddr, size: u32) -> io::Result<bool> {
    Ok(largest_answered(to, &[size]).await?.is_some())
}

/// The size of the largest packet that is answered, given that a small one is and one of `too_large` is not.
pub async fn size_limit(to: IpAddr, mut too_large: u32) -> io::Result<u32> {
    let mut passes = SMALL;
    while passes + 1 < too_large {
        let step = (too_large - passes).div_ceil(SIZES_IN_A_STEP);
        let sizes: Vec<_> = (passes + step..too_large).step_by(step as usize).collect();
        passes = largest_answered(to, &sizes).await?.unwrap_or(passes);
        too_large = too_large.min(passes + step);
    }
    Ok(passes)
}

/// Whether the next hop answers a packet that may go no further. It does so before its firewall has seen the packet.
pub async fn expires_at_next_hop(to: IpAddr) -> io::Result<bool> {
    let socket = raw(to)?;
    match to {
        IpAddr::V4(_) => socket.set_ttl_v4(1)?,
        IpAddr::V6(_) => socket.set_unicast_hops_v6(1)?,
    }
    let socket = for_datagrams(socket)?;
    let id = fastrand::u16(..);
    let send = async || drop(socket.send_to(&request(to, id, SMALL), (to, 0)).await);
    Ok(exchange(send, next_answer(&socket, to, id)).await.is_some())
}

/// `sizes` rise.
async fn largest_answered(to: IpAddr, sizes: &[u32]) -> io::Result<Option<u32>> {
    let socket = for_datagrams(raw(to)?)?;
    // With no route there is no answer. Once connected, the socket is spared the node's other ICMP.
    if socket.connect((to, 0)).await.is_err() {
        return Ok(None);
    }
    let id = fastrand::u16(..);
    let largest = Cell::new(None);
    let send = async || {
        for &size in sizes.iter().filter(|size| Some(**size) > largest.get()) {
            let _counts_as_lost = socket.send(&request(to, id, size)).await;
        }
    };
    let receive = async {
        while largest.get() < sizes.last().copied() {
            let size = next_answer(&socket, to, id).await;
            largest.set(largest.get().max(Some(size.into())));
        }
    };
    exchange(send, receive).await;
    Ok(largest.get())
}

fn raw(to: IpAddr) -> io::Result<Socket> {
    let protocol = if to.is_ipv4() {
        Protocol::ICMPV4
    } else {
        Protocol::ICMPV6
    };
    open(to, Type::RAW, Some(protocol))
}

/// Its sequence number is `size`, that of the whole IP packet.
fn request(to: IpAddr, id: u16, size: u32) -> Vec<u8> {
    let seq = u16::try_from(size).unwrap_or(u16::MAX);
    let echo = IcmpEchoHeader { id, seq };
    let ip_header = if to.is_ipv4() {
        Ipv4Header::MIN_LEN
    } else {
        Ipv6Header::LEN
    };
    let payload = vec![0; usize::from(seq).saturating_sub(ip_header + ICMP_HEADER)];
    let header = match to {
        IpAddr::V4(_) => Icmpv4Header::with_checksum(Icmpv4Type::EchoRequest(echo), &payload)
            .to_bytes()
            .to_vec(),
        // The kernel fills in this checksum.
        IpAddr::V6(_) => Icmpv6Header::new(Icmpv6Type::EchoRequest(echo)).to_bytes().to_vec(),
    };
    [header, payload].concat()
}

/// The sequence number of the next of our requests that is answered.
async fn next_answer(socket: &UdpSocket, to: IpAddr, id: u16) -> u16 {
    // Only the headers matter, and the kernel cuts off the rest.
    let mut buffer = [0; 256];
    loop {
        let Ok(length) = socket.recv(&mut buffer).await else {
            continue;
        };
        let packet = &buffer[..length.min(buffer.len())];
        let answered = if to.is_ipv4() {
            answered_v4(packet)
        } else {
            answered_v6(packet)
        };
        if let Some(echo) = answered.filter(|echo| echo.id == id) {
            return echo.seq;
        }
    }
}

fn answered_v4(packet: &[u8]) -> Option<IcmpEchoHeader> {
    fn message(packet: &[u8]) -> Option<(Icmpv4Type, &[u8])> {
        let (header, rest) = Icmpv4Header::from_slice(Ipv4Header::from_slice(packet).ok()?.1).ok()?;
        Some((header.icmp_type, rest))
    }
    match message(packet)? {
        (Icmpv4Type::EchoReply(echo), _) => Some(echo),
        (Icmpv4Type::TimeExceeded(_), quoted) => match message(quoted)?.0 {
            Icmpv4Type::EchoRequest(echo) => Some(echo),
            _ => None,
        },
        _ => None,
    }
}

/// An IPv6 socket is not given the packet's IP header.
fn answered_v6(message: &[u8]) -> Option<IcmpEchoHeader> {
    let (header, quoted) = Icmpv6Header::from_slice(message).ok()?;
    match header.icmp_type {
        Icmpv6Type::EchoReply(echo) => Some(echo),
        Icmpv6Type::TimeExceeded(_) => match Icmpv6Header::from_slice(quoted.get(Ipv6Header::LEN..)?)
            .ok()?
            .0
            .icmp_type
        {
            Icmpv6Type::EchoRequest(echo) => Some(echo),
            _ => None,
        },
        _ => None,
    }
}
