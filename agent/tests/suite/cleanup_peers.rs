//! What a clean-up asks before it deletes: an API server that lists pods, and a runtime that has nothing.

use std::path::Path;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodetend::cluster::{Api, Credentials};
use serde_json::{Value, json};
use tokio::net::{TcpListener, UnixListener};

struct ApiState {
    pods: Value,
    failing: bool,
    listings: u64,
}

pub struct Peers {
    pub api: Api,
    state: Arc<Mutex<ApiState>>,
}

impl Peers {
    pub fn start(runtime_socket: &Path) -> Self {
        std::fs::create_dir_all(runtime_socket.parent().unwrap()).unwrap();
        tokio::spawn(serve_runtime(UnixListener::bind(runtime_socket).unwrap()));

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let path = runtime_socket.with_file_name("kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        let state = Arc::new(Mutex::new(ApiState {
            pods: json!([]),
            failing: false,
            listings: 0,
        }));
        tokio::spawn(serve_api(TcpListener::from_std(listener).unwrap(), state.clone()));
        let api = Api::new(Credentials::User {
            path: Some(path),
            context: None,
        });
        Self { api, state }
    }

    pub fn set_pods(&self, pods: Value) {
        self.state.lock().unwrap().pods = pods;
    }

    pub fn fail_api(&self) {
        self.state.lock().unwrap().failing = true;
    }

    pub fn pod_listings(&self) -> u64 {
        self.state.lock().unwrap().listings
    }
}

async fn serve_api(listener: TcpListener, state: Arc<Mutex<ApiState>>) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let state = state.clone();
        let answer = service_fn(move |_| {
            let mut state = state.lock().unwrap();
            state.listings += 1;
            let status = if state.failing { 500 } else { 200 };
            let body = if state.failing {
                json!({"kind": "Status", "code": 500, "message": "etcd is away"})
            } else {
                json!({"metadata": {}, "items": state.pods})
            };
            std::future::ready(Response::builder().status(status).body(body.to_string()))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
    }
}

/// Answers every gRPC call with an empty message.
async fn serve_runtime(listener: UnixListener) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let answer = service_fn(|_| {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", HeaderValue::from_static("0"));
            let trailers = std::future::ready(Some(Ok::<_, !>(trailers)));
            let body = Full::new(Bytes::from_static(&[0; 5])).with_trailers(trailers);
            std::future::ready(
                Response::builder()
                    .header("content-type", "application/grpc")
                    .body(body),
            )
        });
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), answer));
    }
}
