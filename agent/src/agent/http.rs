//! `/metrics`, `/healthz` and `/readyz`. All three answer from memory.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::sync::lock;

const MAX_CONNECTIONS: usize = 64;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the agent's loop leaves for the handlers.
pub struct Published {
    /// `None` until the first evaluation.
    pub metrics: Option<Bytes>,
    /// The loop has hung if it has not come round by then. No fault of the node moves this.
    pub due: Instant,
}

pub type Shared = Arc<Mutex<Published>>;

/// Metrics that change between the rounds.
pub type MoreMetrics = Arc<dyn Fn() -> String + Send + Sync>;

fn metrics(shared: &Shared, more: &MoreMetrics) -> Response {
    let body = lock(shared).metrics.clone();
    match body.map(|body| [&body, more().as_bytes()].concat()) {
        Some(body) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], body).into_response(),
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting\n").into_response(),
    }
}

async fn healthz(State(shared): State<Shared>) -> (StatusCode, &'static str) {
    if Instant::now() < lock(&shared).due {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the agent's loop has hung\n")
    }
}

async fn readyz(State(shared): State<Shared>) -> (StatusCode, &'static str) {
    if lock(&shared).metrics.is_some() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}

pub fn router(shared: Shared, more: MoreMetrics) -> Router {
    let metrics = move |State(shared): State<Shared>| std::future::ready(metrics(&shared, &more));
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .with_state(shared)
}

/// When connections run out the oldest is dropped, so that idle or slow clients cannot lock the probes out.
pub async fn serve(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<tokio::task::JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let mut server = hyper::server::conn::http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(16 * 1024);
        connections.push_back(tokio::spawn(
            server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())),
        ));
        tokio::task::yield_now().await;
    }
}
