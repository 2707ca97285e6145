//! Asks a component of the node whether it is well, as node-problem-detector's `health-checker` does.

use anyhow::ensure;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::{Root, cri};
use crate::model::monitor::Component;

/// The caller sets the deadline.
pub async fn ask(root: &Root, component: &Component) -> anyhow::Result<()> {
    match component {
        Component::Kubelet => healthz("KUBELET_PORT", "10248").await,
        Component::KubeProxy => healthz("KUBEPROXY_PORT", "10256").await,
        Component::Docker => {
            let socket = root.locate_off_thread("/var/run/docker.sock").await?;
            get(UnixStream::connect(socket).await?, "/containers/json?limit=1").await
        }
        Component::Cri { socket } => Ok(cri::sandboxes(&cri::connect(root, socket).await?).await.map(drop)?),
    }
}

/// The variables are `health-checker`'s.
async fn healthz(port_variable: &str, usual_port: &str) -> anyhow::Result<()> {
    let variable = |name: &str, usual: &str| std::env::var(name).unwrap_or_else(|_| usual.into());
    let host = variable("HOST_ADDRESS", "127.0.0.1");
    let port: u16 = variable(port_variable, usual_port).parse()?;
    get(TcpStream::connect((host, port)).await?, "/healthz").await
}

async fn get(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, path: &str) -> anyhow::Result<()> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = http::Request::get(path).header("host", "localhost");
    let mut response = Box::pin(sender.send_request(request.body(Empty::<Bytes>::new())?));
    let status = tokio::select! {
        response = &mut response => response?.status(),
        _ = connection => response.await?.status(),
    };
    ensure!(status == http::StatusCode::OK, "{path} answers {status}");
    Ok(())
}
