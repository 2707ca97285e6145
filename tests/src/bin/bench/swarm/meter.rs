//! Counts what passes between the agents and the API server. Bytes are those of the bodies, without headers and TLS.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::Request;
use http_body_util::BodyExt;
use kube::client::Body;
use nodetend::sync::lock;

#[derive(Default, Clone, Copy)]
struct Count {
    requests: u32,
    sent: usize,
    received: usize,
}

#[derive(Default)]
struct Counts {
    /// By verb, kind and outcome.
    kinds: BTreeMap<String, Count>,
    /// By the second in which they began.
    seconds: BTreeMap<u64, u32>,
}

#[derive(Clone)]
pub struct Meter {
    started: Instant,
    counts: Arc<Mutex<Counts>>,
}

/// Such as "PATCH nodes/status" or "watch pods".
fn kind_of(request: &http::request::Parts) -> String {
    const KINDS: [&str; 7] = [
        "status",
        "nodes",
        "pods",
        "events",
        "nodereports",
        "nodehistories",
        "leases",
    ];
    let path = request.uri.path();
    let kind = KINDS.into_iter().find(|kind| path.split('/').any(|part| part == *kind));
    let query = request.uri.query().unwrap_or_default();
    let verb = if query.contains("watch=true") {
        "watch"
    } else if query.contains("fieldSelector") {
        "list"
    } else {
        request.method.as_str()
    };
    format!("{verb} {}", kind.unwrap_or(path))
}

impl Meter {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            counts: Arc::default(),
        }
    }

    pub fn around(&self, client: kube::Client) -> kube::Client {
        let meter = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (meter, client) = (meter.clone(), client.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                let (kind, sent) = (kind_of(&head), body.len());
                let second = meter.started.elapsed().as_secs();
                *lock(&meter.counts).seconds.entry(second).or_default() += 1;
                let response = client.send(Request::from_parts(head, Body::from(body))).await;
                let kind = match &response {
                    Ok(response) if response.status().is_success() => kind,
                    Ok(response) => format!("{kind}, answered {}", response.status().as_u16()),
                    Err(_) => format!("{kind}, not answered"),
                };
                meter.add(&kind, |count| {
                    count.requests += 1;
                    count.sent += sent;
                });
                Ok::<_, kube::Error>(response?.map(|body| {
                    body.map_frame(move |frame| {
                        let length = frame.data_ref().map_or(0, |data| data[..].len());
                        meter.add(&kind, |count| count.received += length);
                        frame
                    })
                }))
            }
        });
        kube::Client::new(service, "default")
    }

    fn add(&self, kind: &str, change: impl FnOnce(&mut Count)) {
        change(lock(&self.counts).kinds.entry(kind.into()).or_default());
    }

    /// Prints what has been counted since the last call.
    pub fn report(&self, what: &str, began: Instant) {
        let Counts { kinds, seconds } = std::mem::take(&mut *lock(&self.counts));
        let busiest = seconds.values().max().unwrap_or(&0);
        println!(
            "{what}: {} s, at most {busiest} requests in a second",
            began.elapsed().as_secs()
        );
        for (kind, count) in kinds {
            println!(
                "  {kind:40} {:6} requests {:8} KiB sent {:8} KiB received",
                count.requests,
                count.sent >> 10,
                count.received >> 10
            );
        }
    }
}
