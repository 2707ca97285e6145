//! An API server in memory, behind a real `kube::Client`. It works with a paused clock.

mod objects;
mod query;
mod server;

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use nodetend::cluster::{Api, Credentials};
use nodetend::sync::lock;
use nodetend::workstation::fleet::{self, FleetReport, Selection};
use nodetend::workstation::{Invocation, Session};
pub use objects::{node_object, pod_object};
pub use server::{Call, Health, Kind, Server, parameter};
use tokio::sync::mpsc::unbounded_channel;

pub type Shared = Arc<Mutex<Server>>;

pub async fn session(api: Arc<Api>) -> anyhow::Result<Session> {
    Session::open(api, "nodetend", Invocation::default()).await
}

/// `nodetend fleet`, with no flags.
pub async fn diagnose(api: &Arc<Api>) -> anyhow::Result<FleetReport> {
    fleet::diagnose(&session(api.clone()).await?, &Selection::default(), None).await
}

pub fn render(report: &FleetReport) -> String {
    fleet::render(report, &Invocation::default())
}

/// The API as the machine `caller` reaches it.
pub fn connect(server: &Shared, caller: &str) -> Arc<Api> {
    let server = server.clone();
    let caller = caller.to_owned();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let server = server.clone();
        let caller = caller.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let call = Call {
                caller,
                method: head.method.to_string(),
                path: head.uri.to_string(),
                body: serde_json::from_slice(&body).unwrap_or_default(),
            };
            let health = lock(&server).receive(&call);
            match health {
                Health::Up => {}
                Health::Stopped => return Err(std::io::Error::from(std::io::ErrorKind::ConnectionRefused)),
                Health::Frozen => std::future::pending().await,
            }
            let (body, chunks) = unbounded_channel();
            let code = lock(&server).answer(&call, body);
            let frames = futures::stream::unfold(chunks, |mut chunks| async move {
                let frame = Frame::data(Bytes::from(chunks.recv().await?));
                Some((Ok::<_, !>(frame), chunks))
            });
            Ok(Response::builder().status(code).body(StreamBody::new(frames)).unwrap())
        }
    });
    Arc::new(Api::new(Credentials::Client(kube::Client::new(service, "default"))))
}
