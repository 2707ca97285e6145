//! Netlink's announcements. They only say that something has changed, so a lost one loses nothing else.

use std::io::ErrorKind;
use std::time::Duration;

use netlink_packet_route::neighbour::NeighbourHeader;
use nix::libc::NETLINK_ROUTE;
use rtnetlink::MulticastGroup as Group;
use rtnetlink::packet_core::NetlinkHeader;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};

use super::breather::Breather;

/// Links with their forwarding, addresses, routes and rules.
pub const DEVICES: &[Group] = &[
    Group::Link,
    Group::Ipv4Ifaddr,
    Group::Ipv6Ifaddr,
    Group::Ipv4Route,
    Group::Ipv6Route,
    Group::Ipv4Rule,
    Group::Ipv6Rule,
    Group::Ipv4Netconf,
    Group::Ipv6Netconf,
];
pub const FORWARDING: &[Group] = &[Group::Ipv4Netconf, Group::Ipv6Netconf];

/// Keeps a flood from holding the loop's thread.
const MAX_BATCH: usize = 4096;
/// ARP changes neighbours all the time, and starting pods change devices.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

fn subscribe(groups: &[Group]) -> std::io::Result<TokioSocket> {
    let mut mask = 0;
    for group in groups {
        mask |= 1 << (*group as u32 - 1);
    }
    let socket = TokioSocket::new(NETLINK_ROUTE)?;
    socket.socket_ref().bind(&SocketAddr::new(0, mask))?;
    Ok(socket)
}

/// Waits for a message, and returns whether `is_relevant` accepts the start of it or of one queued behind it.
async fn receive_batch(socket: &TokioSocket, is_relevant: impl Fn(&[u8]) -> bool) -> bool {
    let mut buffer = [0; 512];
    let first = socket.recv(&mut buffer).await;
    let receive_next = |buffer: &mut [u8]| socket.socket_ref().recv(buffer, 0);
    drain_queue(&mut buffer, first, receive_next, is_relevant)
}

/// Receives until the queue is empty. `first` is the result of the receive call that has filled `buffer`.
///
/// Returns whether a relevant message was received or may have been lost.
pub fn drain_queue(
    buffer: &mut [u8],
    first: std::io::Result<usize>,
    mut receive_next: impl FnMut(&mut [u8]) -> std::io::Result<usize>,
    is_relevant: impl Fn(&[u8]) -> bool,
) -> bool {
    let mut has_change = false;
    let mut received = first;
    for message_count in 1.. {
        match received {
            Ok(length) => has_change |= is_relevant(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // ENOBUFS: the queue has overflowed, and the kernel has dropped messages.
            Err(_) => has_change = true,
        }
        if message_count == MAX_BATCH {
            break;
        }
        received = receive_next(buffer);
    }
    has_change
}

/// Calls `changed` after announcements in these groups. None is parsed, so a flood costs next to nothing.
pub async fn watch(groups: &[Group], changed: impl Fn()) -> anyhow::Result<()> {
    follow(&subscribe(groups)?, changed).await
}

/// The same for the node and for every namespace that one of its veths leads to.
pub async fn watch_with_pods(groups: &[Group], changed: impl Fn()) -> anyhow::Result<()> {
    let socket = subscribe(groups)?;
    socket.socket_ref().set_listen_all_namespaces(true)?;
    follow(&socket, changed).await
}

async fn follow(socket: &TokioSocket, changed: impl Fn()) -> anyhow::Result<()> {
    let mut breather = Breather::up_to(LONGEST_PAUSE);
    loop {
        receive_batch(socket, |_| true).await;
        changed();
        breather.take().await;
    }
}

/// Calls `changed` when a neighbour or forwarding entry of a wanted device changes.
///
/// It goes by the device, because the kernel announces the removal of a permanent entry with the state "failed".
pub async fn watch_neighbours(is_wanted: impl Fn(u32) -> bool, changed: impl Fn()) -> anyhow::Result<()> {
    let socket = subscribe(&[Group::Neigh])?;
    let mut breather = Breather::up_to(LONGEST_PAUSE);
    loop {
        if receive_batch(&socket, |bytes| neighbour_device(bytes).is_some_and(&is_wanted)).await {
            changed();
        }
        breather.take().await;
    }
}

fn neighbour_device(start_of_message: &[u8]) -> Option<u32> {
    let payload = start_of_message.get(NetlinkHeader::LEN..)?;
    Some(NeighbourHeader::parse(payload).ok()?.ifindex)
}
