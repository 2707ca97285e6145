//! UDP to a closed port, which the peer's kernel refuses. It drops one with a wrong checksum in silence.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::UdpHeader;
use socket2::{Protocol, Socket, Type};

use super::{exchange, for_datagrams, open};

/// traceroute's first port, at which nothing listens by convention.
const CLOSED_PORT: u16 = 33434;
/// A kernel sends each host about one refusal a second.
const BETWEEN_REFUSALS: Duration = Duration::from_millis(1200);

/// Whether UDP is refused only when it has no checksum, and so none for a device to fill in. For IPv4 alone.
pub async fn loses_checksums(to: IpAddr) -> io::Result<bool> {
    let with_checksum = async || is_refused(open(to, Type::DGRAM, None)?, to, &[0]).await;
    if with_checksum().await? {
        return Ok(false);
    }
    let header = UdpHeader::without_ipv4_checksum(fastrand::u16(49152..), CLOSED_PORT, 0).map_err(io::Error::other)?;
    if !is_refused(open(to, Type::RAW, Some(Protocol::UDP))?, to, &header.to_bytes()).await? {
        return Ok(false);
    }
    tokio::time::sleep(BETWEEN_REFUSALS).await;
    Ok(!with_checksum().await?)
}

async fn is_refused(socket: Socket, to: IpAddr, payload: &[u8]) -> io::Result<bool> {
    let socket = for_datagrams(socket)?;
    if socket.connect((to, CLOSED_PORT)).await.is_err() {
        return Ok(false);
    }
    let send = async || drop(socket.send(payload).await);
    // A raw socket also gets that peer's other UDP.
    let refusal = async { while socket.recv(&mut [0; 1]).await.is_ok() {} };
    Ok(exchange(send, refusal).await.is_some())
}
