//! One look at the way to another node. A healthy way costs three packets and their answers.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::IpMtu;
use socket2::Type;
use tokio::try_join;

use super::icmp::{self, SMALL};
use super::{KERNEL_WAIT, TRIES, connect, datagrams, first_success, open};
use crate::model::{DNS_PORT, Destination, Flow, PROBED_PORT, Way};

const VXLAN_OVERHEAD: u32 = 50;

pub struct Look {
    pub flow: Flow,
    /// The address itself has answered, and not only its node.
    pub was_answered: bool,
    pub fails_from_pods: bool,
}

impl Look {
    fn new(flow: Flow, was_answered: bool) -> Self {
        Self {
            flow,
            was_answered,
            fails_from_pods: false,
        }
    }
}

/// The largest packet that the kernel sends there in one piece. Cilium keeps its tunnel's MTU in the route.
pub fn route_mtu(to: IpAddr) -> Option<u32> {
    let socket = open(to, Type::DGRAM, None).ok()?;
    socket.connect(&SocketAddr::from((to, DNS_PORT)).into()).ok()?;
    getsockopt(&socket, IpMtu).ok()?.try_into().ok()
}

/// A size limit that is in `earlier` and still holds is not searched for again.
pub async fn look(to: &Destination, earlier: Option<Flow>) -> io::Result<Look> {
    let (small, full) = try_join!(icmp::answers(to.address, SMALL), icmp::answers(to.address, to.mtu))?;
    let flow = match (small, full) {
        (false, false) => return without_echo(to).await,
        (true, false) => too_large(to, earlier).await?,
        (_, true) if has_offload(to) && datagrams::loses_checksums(to.address).await? => Flow::BadChecksums,
        (_, true) => Flow::Flows,
    };
    Ok(Look::new(flow, true))
}

fn has_offload(to: &Destination) -> bool {
    matches!(to.way, Way::Tunnel { .. }) && to.address.is_ipv4()
}

async fn without_echo(to: &Destination) -> io::Result<Look> {
    let port = if to.way.subnet().is_some() {
        PROBED_PORT
    } else {
        DNS_PORT
    };
    let other_means = async {
        let beyond_the_peer = to.way.subnet().and_then(|subnet| subnet.hosts().next_back());
        let expires = async {
            match beyond_the_peer {
                Some(address) => icmp::expires_at_next_hop(address).await,
                None => Ok(false),
            }
        };
        try_join!(answers_tcp(to.address, port), expires)
    };
    let underlay = async {
        match to.underlay {
            Some(address) => try_join!(icmp::answers(address, SMALL), answers_tcp(address, PROBED_PORT)),
            None => Ok((false, false)),
        }
    };
    let ((was_answered, expires), (to_icmp, to_tcp)) = try_join!(other_means, underlay)?;
    let flow = if was_answered || expires {
        Flow::Flows
    } else if to_icmp || to_tcp {
        Flow::OnlyUnderlay { to_icmp }
    } else {
        Flow::Silent
    };
    Ok(Look::new(flow, was_answered))
}

async fn answers_tcp(to: IpAddr, port: u16) -> io::Result<bool> {
    let sockets = (0..TRIES)
        .map(|_| open(to, Type::STREAM, None))
        .collect::<io::Result<_>>()?;
    let attempt = async |socket| match connect(socket, (to, port).into()).await {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(()),
        result => result,
    };
    Ok(first_success(sockets, KERNEL_WAIT, attempt).await.is_ok())
}

async fn too_large(to: &Destination, earlier: Option<Flow>) -> io::Result<Flow> {
    if let Some(flow @ Flow::TooLarge { largest, .. }) = earlier
        && try_join!(
            icmp::answers(to.address, largest),
            icmp::answers(to.address, largest + 1)
        )? == (true, false)
    {
        return Ok(flow);
    }
    let (largest, underlay) = try_join!(icmp::size_limit(to.address, to.mtu + 1), underlay_limit(to))?;
    // The large packet was lost by chance, or the peer has gone since the small one.
    if largest == to.mtu || largest == SMALL {
        return Ok(Flow::Flows);
    }
    Ok(Flow::TooLarge { largest, underlay })
}

async fn underlay_limit(to: &Destination) -> io::Result<Option<u32>> {
    let Some(address) = to.underlay else {
        return Ok(None);
    };
    let overhead = if matches!(to.way, Way::Tunnel { .. }) {
        VXLAN_OVERHEAD
    } else {
        0
    };
    let needed = to.mtu + overhead;
    let largest = icmp::size_limit(address, needed + 1).await?;
    Ok(Some(largest).filter(|largest| (SMALL + 1..needed).contains(largest)))
}
