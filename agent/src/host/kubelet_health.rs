//! Asks the kubelet's own health endpoint.

use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Root, process};
use crate::text::duration;

/// Only then is the kubelet's loopback address ours. It can block.
pub fn shares_our_network(root: &Root, pid: u32) -> bool {
    let ours = std::fs::read_link("/proc/self/ns/net").ok();
    ours.is_some() && process::namespace(root, pid, "net") == ours
}

/// Words that continue a sentence about the endpoint, if it fails.
///
/// A refused connection is no failure: a kubelet opens the port late in its start, and works without it.
pub async fn failure(address: SocketAddr, limit: Duration) -> Option<String> {
    match tokio::time::timeout(limit, status(address)).await {
        Err(_) => Some(format!("gives no answer within {}", duration(limit))),
        Ok(Ok(status)) if status.is_server_error() => Some(format!("answers {status}")),
        Ok(_) => None,
    }
}

async fn status(address: SocketAddr) -> anyhow::Result<http::StatusCode> {
    let stream = TcpStream::connect(address).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = http::Request::get("/healthz")
        .header(http::header::HOST, "localhost")
        .body(Empty::<Bytes>::new())?;
    // The connection ends when the sender is dropped.
    let exchange = async move { Ok(sender.send_request(request).await?.status()) };
    tokio::join!(exchange, connection).0
}
