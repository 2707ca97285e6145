//! `nodetend run`: read the node, report, repair, and wait for the next change.

mod archivist;
mod change_log;
mod chronicle;
pub mod confirm;
mod custom_metrics;
pub mod http;
pub mod metric_names;
pub mod metrics;
pub mod monitors;
mod news;
mod node_access;
pub mod pace;
mod removal;
pub mod repairs;
pub mod service;
mod taint_slot;
mod tainter;
mod verdict_metrics;

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use archivist::Archivist;
use change_log::ChangeLog;
use chronicle::Chronicle;
use http::Published;
use metrics::Metrics;
use news::{News, Subscription};
pub use node_access::NodeAccess;
use pace::{Pace, Round};
use repairs::{RepairHost, Repairs};
use tainter::Tainter;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::Api;
use crate::cluster::events::Events;
use crate::cluster::status::Reporter;
use crate::model::{Report, Snapshot, Status, age};
use crate::preflight::Outlook;
use crate::report::full::FullReport;
use crate::report::publish::Summary;
use crate::sources::{Observer, Request};
use crate::sync::lock;

/// Kubernetes kills a pod 30 s after SIGTERM. An undo that takes longer is finished at the next start.
const STOP_LIMIT: Duration = Duration::from_secs(25);
const SIGN_OFF_LIMIT: Duration = Duration::from_secs(2);
/// Far more than every deadline of one round together.
const HUNG_AFTER: Duration = Duration::from_mins(10);

/// Reads and assesses the node once, for the commands that do not keep running.
pub async fn examine(observer: &Observer, request: Request) -> (Snapshot, Report) {
    let read_everything = async || observer.observe(request).await;
    let (snapshot, mut report) = confirm::assess(read_everything().await, None, read_everything).await;
    if let Some(summary) = snapshot.node.seen().and_then(Summary::on) {
        summary.lend_refusals(&mut report);
    }
    (snapshot, report)
}

pub struct Agent<N, H> {
    node: N,
    events: Rc<Events>,
    repairs: Repairs<H>,
    stop_repairs: watch::Sender<bool>,
    metrics: Metrics,
    published: http::Shared,
    news: watch::Sender<Option<Rc<News>>>,
    change_log: ChangeLog,
    chronicle: Rc<Chronicle>,
    last_report: Option<Report>,
    /// Set while something is unknown, failing or waiting: when to read everything again.
    retry_at: Option<Instant>,
}

impl<N: NodeAccess, H: RepairHost> Agent<N, H> {
    pub fn new(
        node: N,
        events: Rc<Events>,
        repairs: Repairs<H>,
        stop_repairs: watch::Sender<bool>,
    ) -> anyhow::Result<Self> {
        let published = Published {
            metrics: None,
            due: Instant::now() + HUNG_AFTER,
        };
        Ok(Self {
            node,
            events,
            repairs,
            stop_repairs,
            metrics: Metrics::new()?,
            published: Arc::new(Mutex::new(published)),
            news: watch::Sender::new(None),
            change_log: ChangeLog::default(),
            chronicle: Rc::default(),
            last_report: None,
            retry_at: None,
        })
    }

    /// What `/metrics` and the probes answer from.
    pub fn published(&self) -> http::Shared {
        self.published.clone()
    }

    /// Runs on a `LocalSet` until `stop` returns. Dropping the future also ends the updates of the Node's conditions.
    pub async fn run(mut self, mut reporter: Reporter, stop: impl Future<Output = ()>) {
        let api = self.node.api();
        let reporting = report_to_node(&mut reporter, &api, self.events.clone(), self.subscribe());
        let namespace = self.repairs.namespace().to_owned();
        let tainter = Tainter::new(api.clone(), self.events.clone(), namespace, self.repairs.dry_run);
        let tainting = tainter.run(self.subscribe());
        let archiving = Archivist::new(api.clone(), self.repairs.answered_at()).run(self.subscribe());
        let chronicle = self.chronicle.clone();
        let chronicling = chronicle.keep(self.repairs.root().clone(), self.repairs.dry_run);
        tokio::select! {
            biased;
            () = stop => {}
            never = chronicling => match never {},
            () = self.tend() => {}
            never = reporting => match never {},
            never = archiving => match never {},
            never = tainting => match never {},
        }
        self.stop_repairs.send_replace(true);
        let _left_to_the_journal = tokio::time::timeout(STOP_LIMIT, self.repairs.finish()).await;
        let _left_to_the_heartbeat = tokio::time::timeout(SIGN_OFF_LIMIT, reporter.sign_off(&api)).await;
    }

    fn subscribe(&self) -> Subscription {
        Subscription::new(self.news.subscribe())
    }

    async fn tend(&mut self) {
        self.node.start().await;
        self.repairs.reserve_journal().await;
        let mut pace = Pace::default();
        loop {
            let (round, next_round) = Box::pin(self.round()).await;
            self.node.save_memory().await;
            tokio::time::sleep(pace.rest_after(&round, self.node.cpu_time())).await;
            let _nothing_changed = tokio::time::timeout_at(next_round, self.node.changed()).await;
        }
    }

    /// Also returns when the next round is due at the latest.
    async fn round(&mut self) -> (Round, Instant) {
        let began = Instant::now();
        let config_error = self.node.reload_config().await;
        for record in self.repairs.collect() {
            self.metrics.count_repair(&record);
        }
        let (snapshot, mut report) = self.read_and_assess().await;
        self.repairs.mind_request(&snapshot);
        let repairing = self.repairs.consider(&snapshot, &report);
        self.repairs.explain(&snapshot, &mut report);
        self.change_log.write(&report);
        let past = self.chronicle.note(&snapshot, &report);

        let timing = &snapshot.config.timing;
        if repairing || can_change_with_time(&report) {
            self.retry_at
                .get_or_insert(Instant::now() + timing.retry.min(*timing.poll));
        } else {
            self.retry_at = None;
        }
        let poll = until_a_silence_ends(&report, &snapshot).map_or(*timing.poll, |left| left.min(*timing.poll));
        let next_round = self.retry_at.into_iter().fold(Instant::now() + poll, Instant::min);

        let metrics = self.metrics.render(&snapshot, &report, config_error.is_none());
        *lock(&self.published) = Published {
            metrics: Some(metrics.into()),
            due: next_round + HUNG_AFTER,
        };
        self.news.send_replace(snapshot.node.seen().map(|node| {
            Rc::new(News {
                node: node.clone(),
                full: FullReport::of(report.clone(), &snapshot),
                outlook: Outlook::of(&snapshot, &report),
                past,
                config: snapshot.config.clone(),
                config_error,
            })
        }));
        let is_as_before = |before: &Report| confirm::same_verdicts(before, &report);
        let round = Round {
            took: began.elapsed(),
            matters: repairing || !self.last_report.as_ref().is_some_and(is_as_before),
        };
        self.last_report = Some(report);
        (round, next_round)
    }

    async fn read_and_assess(&mut self) -> (Snapshot, Report) {
        let first = match self.retry_at {
            Some(time) if time <= Instant::now() => {
                self.retry_at = None;
                self.node.read_everything().await
            }
            _ => self.node.read_changes().await,
        };
        confirm::assess(first, self.last_report.as_ref(), async || {
            self.node.read_everything().await
        })
        .await
    }
}

fn until_a_silence_ends(report: &Report, snapshot: &Snapshot) -> Option<Duration> {
    let silences = report
        .silenced()
        .into_iter()
        .filter_map(|(_, finding)| finding.silenced.as_ref());
    silences.map(|silence| age(silence.until, snapshot.taken_at)).min()
}

fn can_change_with_time(report: &Report) -> bool {
    let open = |status| matches!(status, Status::Unknown | Status::Fail);
    report.plans().next().is_some() || report.checks.iter().any(|check| open(check.status))
}

/// Writes the Node's conditions and Events.
async fn report_to_node(reporter: &mut Reporter, api: &Api, events: Rc<Events>, mut rounds: Subscription) -> ! {
    let mut again_in = None;
    loop {
        let news = rounds.next(again_in).await;
        let timing = &news.config.timing;
        let config_error = news.config_error.as_deref();
        let published = reporter.publish(api, &events, &news.node, &news.full.report, config_error, timing);
        if let Err(error) = published.await {
            tracing::warn!(%error, "cannot update the Node's conditions");
            tokio::time::sleep(*timing.retry).await;
            again_in = Some(Duration::ZERO);
        } else {
            again_in = rounds.for_heartbeat(&news, reporter.until_heartbeat());
        }
    }
}
