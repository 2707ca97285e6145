//! Sends Events about the Node. What waits and what is dropped is the [`Outbox`]'s decision.
//!
//! kube-runtime's recorder does not fit: it needs the rights to create and patch in `events.k8s.io`, which an installed
//! role lacks, and it merges Events of one reason into the first one's message.

use std::cell::RefCell;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Api;
use crate::clock;
use crate::model::Node;
use crate::report::publish::{Notice, NoticeKind, Outbox, Queued};

const PATH: &str = "/api/v1/namespaces/default/events";
const LABEL: (&str, &str) = ("app.kubernetes.io/name", "nodetend");
const RETRY: Duration = Duration::from_secs(10);
/// Leaves room for the rest of an Event's name.
const MAX_NODE_NAME: usize = 200;

pub struct Events {
    started: Instant,
    outbox: RefCell<Outbox>,
    /// When sending last failed. Locked while sending, so that the Events keep their order.
    failed_at: Mutex<Option<Instant>>,
}

impl Default for Events {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            outbox: RefCell::default(),
            failed_at: Mutex::default(),
        }
    }
}

impl Events {
    pub async fn warn(&self, api: &Api, node: &Node, reason: &str, message: &str) {
        self.queue(Notice::new(NoticeKind::Warning, reason, message));
        self.send(api, node).await;
    }

    pub async fn inform(&self, api: &Api, node: &Node, reason: &str, message: &str) {
        self.queue(Notice::new(NoticeKind::Normal, reason, message));
        self.send(api, node).await;
    }

    /// Logs the notice, and leaves it for the next send.
    pub fn queue(&self, notice: Notice) {
        match notice.kind {
            NoticeKind::Normal => tracing::info!(reason = notice.reason, "{}", notice.message),
            NoticeKind::Warning => tracing::warn!(reason = notice.reason, "{}", notice.message),
        }
        self.outbox
            .borrow_mut()
            .add(notice, clock::now(), self.started.elapsed());
    }

    /// Sends what waits, unless another task is doing so or an attempt has just failed.
    pub async fn send_when_due(&self, api: &Api, node: &Node) {
        let due = match self.failed_at.try_lock() {
            Ok(failed_at) => failed_at.is_none_or(|at| at.elapsed() >= RETRY),
            Err(_busy) => false,
        };
        if due {
            self.send(api, node).await;
        }
    }

    /// Sends what waits, and keeps what the API server does not take for now.
    async fn send(&self, api: &Api, node: &Node) {
        let mut failed_at = self.failed_at.lock().await;
        loop {
            let next = self.outbox.borrow_mut().peek(clock::now(), self.started.elapsed());
            let Some(queued) = next else { return };
            let event = json!(event(&node.name, queued));
            if let Err(error) = api.create::<IgnoredAny>(PATH, &event).await {
                match error.code() {
                    // An earlier attempt arrived after all.
                    Some(409) => {}
                    Some(400 | 413 | 422) => tracing::warn!(%error, "the API server will never take this Event"),
                    _ => {
                        if failed_at.is_none() {
                            tracing::warn!(%error, "cannot create an Event; it waits for the next attempt");
                        }
                        *failed_at = Some(Instant::now());
                        return;
                    }
                }
            }
            *failed_at = None;
            self.outbox.borrow_mut().sent();
        }
    }
}

fn event(node: &str, queued: Queued) -> Event {
    let prefix = node[..node.floor_char_boundary(MAX_NODE_NAME)].trim_end_matches(['.', '-']);
    let kind = match queued.notice.kind {
        NoticeKind::Normal => "Normal",
        NoticeKind::Warning => "Warning",
    };
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}.{}", queued.id)),
            // A monitor's Event has its source as the component, so only this shows it to be ours.
            labels: queued
                .notice
                .component
                .as_ref()
                .map(|_| [(LABEL.0.into(), LABEL.1.into())].into()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.into()),
            // Like the kubelet, this gives the name as the UID: that is what `kubectl describe node` searches for.
            uid: Some(node.into()),
            ..ObjectReference::default()
        },
        type_: Some(kind.into()),
        reason: Some(queued.notice.reason),
        message: Some(queued.notice.message),
        source: Some(EventSource {
            component: Some(queued.notice.component.unwrap_or_else(|| "nodetend".into())),
            host: Some(node.into()),
        }),
        first_timestamp: Some(Time(super::time::to_api(queued.at))),
        last_timestamp: Some(Time(super::time::to_api(queued.at))),
        count: Some(1),
        ..Event::default()
    }
}
