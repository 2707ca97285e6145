//! Runs node-problem-detector's monitors beside the agent's rounds, and reports as it does.

mod desk;
mod export;
mod helpers;
mod plugins;

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use desk::{Desk, SharedDesk};
use plugins::PluginMonitor;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::http;
use super::news::Subscription;
use crate::cluster::events::Events;
use crate::cluster::monitor_conditions::MonitorConditions;
use crate::model::Node;
use crate::model::monitor::{Input, Monitor};
use crate::report::publish::{Notice, NoticeKind};
use crate::sources::Observer;
use crate::sources::custom::Liberty;
use crate::sources::custom::follower::{Followed, Follower};
use crate::sources::engine::Trigger;
use crate::sync::{blocking, lock, spawn};
use crate::text::list;

/// Between two writes to the Node.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// What node-problem-detector's flags ask for.
pub struct Setup {
    pub monitors: Vec<Monitor>,
    /// What is not supported.
    pub notes: Vec<String>,
    pub liberty: Liberty,
    pub writes_events: bool,
    pub writes_conditions: bool,
    pub heartbeat: Duration,
    pub status_port: Option<TcpListener>,
    pub metrics_port: Option<TcpListener>,
}

/// Returns the source of the monitors' metrics. With no monitor, it only removes the conditions of earlier ones.
pub(super) fn start(setup: Setup, observer: &Rc<Observer>, rounds: Subscription) -> http::MoreMetrics {
    let trigger = Trigger::default();
    let shelf = setup.liberty.shelf(&observer.root, "monitor");
    let mut desks = Vec::new();
    let mut names = Vec::new();
    let mut kinds = Vec::new();
    for monitor in setup.monitors {
        kinds.extend(monitor.conditions.iter().map(|condition| condition.kind.clone()));
        let input = monitor.input.clone();
        let desk = Desk::new(monitor);
        let name = desk.state_name();
        let desk = Arc::new(Mutex::new(Followed::new(desk)));
        names.push(name.clone());
        desks.push(desk.clone());
        let (shelf, trigger) = (shelf.clone(), trigger.clone());
        match input {
            Input::Lines(rules) => {
                let follower = Follower {
                    root: observer.root.clone(),
                    rules,
                    shelf,
                    name,
                    trigger,
                    only_once: false,
                };
                follower.start(&desk);
            }
            Input::Plugins(plugins) => {
                let monitor = PluginMonitor {
                    observer: observer.clone(),
                    desk,
                    liberty: setup.liberty,
                    shelf,
                    name,
                    trigger,
                };
                spawn(monitor.run(plugins));
            }
        }
    }
    spawn(async move {
        let _left_until_the_reboot = blocking(shelf, move |shelf| shelf.keep_only(&names)).await;
    });
    let desks: Arc<[SharedDesk]> = desks.into();
    if let Some(listener) = setup.status_port {
        tokio::spawn(http::serve(listener, export::status_port(desks.clone())));
    }
    if let Some(listener) = setup.metrics_port {
        tokio::spawn(http::serve(listener, export::metrics_port(desks.clone())));
    }
    kinds.retain(|_| setup.writes_conditions);
    let mut conditions = MonitorConditions::new(kinds, setup.heartbeat);
    if setup.liberty.dry_run {
        conditions.remove_none();
    }
    let reporter = Reporter {
        observer: observer.clone(),
        blind: vec![false; desks.len()],
        desks: desks.clone(),
        // A queue of their own, so that a flood of the monitors' Events delays none of nodetend's.
        events: Events::default(),
        conditions,
        writes_events: setup.writes_events,
        writes_conditions: setup.writes_conditions,
    };
    for note in &setup.notes {
        reporter.warn("NotSupported", note);
    }
    spawn(reporter.run(rounds, trigger));
    Arc::new(move || {
        if desks.is_empty() {
            String::new()
        } else {
            export::metrics(&desks)
        }
    })
}

struct Reporter {
    observer: Rc<Observer>,
    desks: Arc<[SharedDesk]>,
    /// For each desk, whether it has been said that its log cannot be read.
    blind: Vec<bool>,
    events: Events,
    conditions: MonitorConditions,
    writes_events: bool,
    writes_conditions: bool,
}

impl Reporter {
    async fn run(mut self, mut rounds: Subscription, trigger: Trigger) {
        let mut node = rounds.next(None).await.node.clone();
        loop {
            self.report(&node).await;
            sleep(SHORTEST_REST).await;
            tokio::select! {
                biased;
                news = rounds.next(None) => node.clone_from(&news.node),
                () = trigger.notified() => {}
                () = sleep(LONGEST_REST), if !self.desks.is_empty() => {}
            }
        }
    }

    fn warn(&self, reason: &str, message: &str) {
        self.events.queue(Notice::new(NoticeKind::Warning, reason, message));
    }

    async fn report(&mut self, node: &Node) {
        let api = self.observer.api.clone();
        let mut conditions = desk::conditions(&self.desks);
        conditions.retain(|_| self.writes_conditions);
        match self.conditions.update(&api, node, conditions).await {
            Ok(refused) if refused.is_empty() => {}
            Ok(refused) => {
                let advice = "add each to the admission policy, as docs/node-problem-detector.md shows";
                self.warn(
                    "ConditionRefused",
                    &format!("The agent may not set {}; {advice}", list(refused)),
                );
            }
            Err(error) => tracing::warn!(%error, "cannot update the monitors' conditions"),
        }
        self.collect_events();
        if self.writes_events {
            self.events.send_when_due(&api, node).await;
        }
    }

    fn collect_events(&mut self) {
        for (position, desk) in self.desks.iter().enumerate() {
            let mut followed = lock(desk);
            let waiting = std::mem::take(&mut followed.tally.waiting);
            let monitor = followed.tally.monitor.clone();
            let sight = followed.sight().filter(|_| matches!(monitor.input, Input::Lines(_)));
            drop(followed);
            for notice in waiting {
                self.events.queue(notice);
            }
            let why = sight.and_then(Result::err);
            if !std::mem::replace(&mut self.blind[position], why.is_some())
                && let Some(why) = why
            {
                self.warn("CannotCheck", &format!("{}: {}", monitor.source, why.reason()));
            }
        }
    }
}
