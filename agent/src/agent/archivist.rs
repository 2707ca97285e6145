//! Stores the node's full report and its past in the API, where they can be read while the node is down.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::news::{News, Subscription};
use crate::cluster::Api;
use crate::cluster::stored::{self, Kind};
use crate::report::publish::{Due, Essence, Pacer};
use crate::report::request;

/// The past is written whenever it changes. This only makes up for an object that someone has deleted.
const HEARTBEATS_FOR_THE_PAST: u32 = 12;

pub struct Archivist {
    api: Arc<Api>,
    started: Instant,
    /// When a request was last answered. A snapshot is large, so the next write after its use removes it.
    answered_at: Rc<Cell<Option<Instant>>>,
    report: Pacer,
    past: Pacer,
    has_warned: bool,
}

impl Archivist {
    pub fn new(api: Arc<Api>, answered_at: Rc<Cell<Option<Instant>>>) -> Self {
        Self {
            api,
            started: Instant::now(),
            answered_at,
            report: Pacer::default(),
            past: Pacer::default(),
            has_warned: false,
        }
    }

    pub async fn run(mut self, mut rounds: Subscription) -> ! {
        // The kubelet's credentials may write neither kind.
        if self.api.borrows_from_kubelet() {
            std::future::pending::<!>().await;
        }
        let mut again_in = None;
        loop {
            let news = rounds.next(again_in).await;
            let report_waits = Box::pin(self.store_report(&news)).await;
            let past_waits = Box::pin(self.store_past(&news)).await;
            again_in = if report_waits || past_waits {
                Some(*news.config.timing.retry)
            } else {
                rounds.for_heartbeat(&news, self.report.until_heartbeat(self.started.elapsed()))
            };
        }
    }

    /// Returns whether it has to be tried again.
    async fn store_report(&mut self, news: &News) -> bool {
        let essence = essence_of_report(news);
        match self.report.due(&essence, self.started.elapsed()) {
            Due::Now => {
                let mut fields = stored::report_fields(&news.full, &news.outlook);
                if self.answered_at.get().is_none_or(|at| at.elapsed() > request::LIFE) {
                    fields["answer"] = Value::Null;
                }
                self.store(Kind::Report, news, fields, essence).await
            }
            due => due == Due::Later,
        }
    }

    async fn store_past(&mut self, news: &News) -> bool {
        let editions = &news.past.editions;
        let essence = Essence::new(
            &format!("{} {}", news.node.uid, editions.repairs),
            &editions.timeline.to_string(),
        );
        match self.past.due(&essence, self.started.elapsed()) {
            Due::Now => {
                self.store(Kind::History, news, json!({"content": &*news.past.json}), essence)
                    .await
            }
            due => due == Due::Later,
        }
    }

    async fn store(&mut self, kind: Kind, news: &News, fields: Value, essence: Essence) -> bool {
        let written = stored::write(&self.api, kind, &news.node, fields).await;
        let now = self.started.elapsed();
        let timing = &news.config.timing;
        let heartbeat = jittered(*timing.heartbeat);
        let (pacer, heartbeats) = match kind {
            Kind::Report => (&mut self.report, 1),
            Kind::History => (&mut self.past, HEARTBEATS_FOR_THE_PAST),
        };
        let Err(error) = written else {
            pacer.written(essence, heartbeat * heartbeats, now);
            self.has_warned = false;
            return false;
        };
        if error.may_pass() {
            pacer.failed(jittered(*timing.retry), now);
            return true;
        }
        pacer.failed(heartbeat, now);
        if !self.has_warned {
            tracing::warn!(%error, "cannot store the {}, which workstations read; are the manifests older than this agent?", kind.name());
        }
        self.has_warned = true;
        false
    }
}

/// Figures drift while a fault lasts, and wait for the heartbeat.
fn essence_of_report(news: &News) -> Essence {
    let News { full, outlook, .. } = news;
    let mut words = serde_json::to_string(&(full, outlook)).unwrap_or_default();
    words.retain(|character| !character.is_numeric() && character != '.');
    // In these, digits are more than figures.
    let plans: Vec<_> = full
        .report
        .repairs()
        .into_iter()
        .map(|(_, repair)| &repair.plan)
        .collect();
    let silences: Vec<_> = full
        .report
        .silenced()
        .into_iter()
        .map(|(_, finding)| &finding.silenced)
        .collect();
    let exact = json!([full.facts, full.report.problems(), plans, silences, outlook.given]);
    Essence::new(&news.node.uid, &format!("{exact}{words}"))
}

/// Keeps a fleet's writes apart.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 5.0)
}
