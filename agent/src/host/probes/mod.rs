//! Sends packets, and waits for their answers. Each probe tries several times, so that a lost packet is not a fault.

pub mod datagrams;
pub mod icmp;
pub mod path;
pub mod service;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::select_ok;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::{sleep, timeout};

/// For what another node's kernel answers by itself, however busy that node is.
const KERNEL_WAIT: Duration = Duration::from_secs(1);
const TRIES: u32 = 4;

fn open(to: IpAddr, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
    Socket::new(Domain::for_address((to, 0).into()), kind.nonblocking(), protocol)
}

/// A raw socket sends and receives as one for UDP does.
fn for_datagrams(socket: Socket) -> io::Result<UdpSocket> {
    UdpSocket::from_std(socket.into())
}

/// Calls `send` `TRIES` times, spread over `KERNEL_WAIT`, unless `receive` ends first.
async fn exchange<T>(send: impl AsyncFn(), receive: impl Future<Output = T>) -> Option<T> {
    let keep_sending = async {
        for _ in 0..TRIES {
            send().await;
            sleep(KERNEL_WAIT / TRIES).await;
        }
    };
    tokio::select! {
        biased;
        answer = receive => Some(answer),
        () = keep_sending => None,
    }
}

/// Starts one try after the other, each on a socket of its own, and ends with the first that succeeds.
///
/// A Service chooses its endpoint for each socket, so one dead endpoint does not fail them all.
async fn first_success<T>(
    sockets: Vec<Socket>,
    wait: Duration,
    attempt: impl AsyncFn(Socket) -> io::Result<T>,
) -> io::Result<T> {
    let pause = between_tries(wait, sockets.len());
    let attempt = &attempt;
    let tries = (0..).zip(sockets).map(|(number, socket)| {
        Box::pin(async move {
            if number > 0 {
                sleep(pause * number).await;
            }
            attempt(socket).await
        })
    });
    Ok(timeout(wait, select_ok(tries)).await??.0)
}

/// The last try has half of the time.
fn between_tries(wait: Duration, tries: usize) -> Duration {
    wait / 2 / u32::try_from(tries.max(1)).unwrap_or(u32::MAX)
}

async fn connect(socket: Socket, to: SocketAddr) -> io::Result<()> {
    // Closing then leaves nothing behind, in the pod or in the connection tracking table.
    socket.set_linger(Some(Duration::ZERO))?;
    TcpSocket::from_std_stream(socket.into()).connect(to).await.map(drop)
}
