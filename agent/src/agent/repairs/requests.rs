//! Answers what a workstation asks through the Node: a snapshot, a plan's obstacles, or an undo.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, anyhow, ensure};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::undo::Undo;
use super::{Driver, RepairHost};
use crate::cluster::stored::{self, Kind};
use crate::cluster::{approval, rehearsal};
use crate::model::{Node, Plan, Snapshot, age, halt_lease, keys};
use crate::report::history::Run;
use crate::report::request::{self, Answer, Ask, Prospect, Reply, Request};
use crate::text::{bytes, duration, error_chain, list, shorten};
use crate::{clock, policy};

/// etcd takes 1.5 MiB, and a snapshot grows as it is quoted.
const MAX_SNAPSHOT_BYTES: usize = 768 * 1024;
/// The kubelet writes to the Node too, so taking a request can meet a newer version.
const CONFLICTS: u32 = 5;

pub struct Responder<H> {
    pub driver: Rc<Driver<H>>,
    pub dry_run: bool,
    pub answered_at: Rc<Cell<Option<Instant>>>,
    /// Whether no repair of this agent runs beside it.
    pub has_turn: bool,
}

/// Whether the request needs the journal, and so has to take turns with the repairs.
pub fn is_undo(request: &str) -> bool {
    let request = serde_json::from_str::<Request>(request);
    request.is_ok_and(|request| matches!(request.ask, Ask::Undo { dry_run: false, .. }))
}

impl<H: RepairHost> Responder<H> {
    pub async fn respond_to(&self, request: &str) {
        match self.take(request).await {
            Ok(Some(node)) => self.respond(&node, request).await,
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(
                    error = error_chain(error.as_ref()),
                    "cannot take a workstation's request"
                );
                sleep(*self.driver.host.config().timing.retry).await;
            }
        }
    }

    /// Removes the request, so that it is carried out once and by one agent. Returns the Node as it was before that.
    async fn take(&self, request: &str) -> anyhow::Result<Option<Node>> {
        let mut conflicts = 0;
        loop {
            let Some((node, version)) = self.driver.api.node().await? else {
                return Ok(None);
            };
            if node
                .annotations
                .get(keys::REQUEST)
                .is_none_or(|present| present != request)
            {
                return Ok(None);
            }
            match approval::remove_request(&self.driver.api.api, &node, &version).await {
                Err(error) if error.code() == Some(409) && conflicts < CONFLICTS => conflicts += 1,
                removed => return Ok(removed.map(|()| Some(node))?),
            }
        }
    }

    async fn respond(&self, node: &Node, text: &str) {
        let Ok(Request::<IgnoredAny> { schema, id, .. }) = serde_json::from_str(text) else {
            return tracing::warn!(
                "{} had a value that no nodetend has written, and is removed",
                keys::REQUEST
            );
        };
        let request = serde_json::from_str::<Request>(text).ok();
        let reply = match request.filter(|_| schema <= request::SCHEMA).map(|request| request.ask) {
            None => Err(anyhow!("this agent is too old for that request")),
            Some(Ask::Snapshot) => self.snapshot().await,
            Some(Ask::Obstacles { plan }) => self.prospect(&plan).await.map(Box::new).map(Reply::Obstacles),
            Some(Ask::Undo {
                plan,
                without_drain,
                dry_run,
            }) => {
                let undo = Undo {
                    plan: &plan,
                    without_drain,
                    by: node.requested_by.as_deref(),
                };
                match self.driver.preview_undo(undo).await {
                    Ok(_) if !dry_run => return Box::pin(self.undo(node, &id, undo)).await,
                    preview => preview.map(|record| Reply::Undo(Box::new(Run::from(&record)))),
                }
            }
        };
        self.answer(node, &id, reply).await;
    }

    async fn answer(&self, node: &Node, id: &str, reply: anyhow::Result<Reply>) {
        let answer = Answer {
            id: shorten(id, 64),
            reply: reply.unwrap_or_else(|error| Reply::Refused(error_chain(error.as_ref()))),
        };
        self.answered_at.set(Some(Instant::now()));
        let fields = json!({"answer": serde_json::to_string(&answer).unwrap_or_default()});
        if let Err(error) = stored::write(&self.driver.api.api, Kind::Report, node, fields).await {
            tracing::warn!(%error, "cannot answer a workstation's request");
        }
    }

    async fn snapshot(&self) -> anyhow::Result<Reply> {
        let json = serde_json::to_string(&self.driver.host.snapshot().await)?;
        ensure!(
            json.len() <= MAX_SNAPSHOT_BYTES,
            "its snapshot is larger than {}, and has to be taken on the node",
            bytes(MAX_SNAPSHOT_BYTES as u64)
        );
        Ok(Reply::Snapshot(json))
    }

    async fn undo(&self, node: &Node, id: &str, undo: Undo<'_>) {
        let begun = async {
            ensure!(!self.dry_run, "this agent runs with --dry-run, and changes nothing");
            ensure!(
                node.requested_at
                    .is_some_and(|at| age(clock::now(), at) <= request::LIFE),
                "by this node's clock the request is older than {}",
                duration(request::LIFE)
            );
            ensure!(self.has_turn, "a plan was running; ask again");
            self.driver.begin_undo(undo).await
        };
        match begun.await {
            Ok((record, journal)) => {
                let reply = Reply::Undo(Box::new(Run::from(&record)));
                let (_left_in_the_journal, ()) = tokio::join!(
                    self.driver.finish_undo(record, &journal),
                    self.answer(node, id, Ok(reply))
                );
            }
            Err(error) => self.answer(node, id, Err(error)).await,
        }
    }

    async fn prospect(&self, id: &str) -> anyhow::Result<Prospect> {
        let snapshot = self.driver.host.snapshot().await;
        let report = policy::assess(&snapshot);
        let offered = report.findings().into_iter().find_map(|(check, finding)| {
            let plan = finding.plan.as_ref().filter(|plan| plan.id == id)?;
            Some((check, finding, plan, finding.repair.clone()?))
        });
        let (check, finding, plan, repair) = offered.with_context(|| {
            let others = list(
                report
                    .repairs()
                    .into_iter()
                    .map(|(check, repair)| format!("{} for {check}", repair.plan)),
            );
            let others = if others.is_empty() {
                "none at all".into()
            } else {
                others
            };
            format!("it has no plan {} at present; it has {others}", shorten(id, 60))
        })?;
        let obstacles = policy::obstacles_to_approval(plan, &snapshot);
        let mut prospect = Prospect {
            check: check.into(),
            summary: finding.summary.clone(),
            repair,
            obstacles: obstacles.into_iter().map(|withheld| withheld.reason).collect(),
            halted: Vec::new(),
            wait: None,
            caution: None,
            at_risk: Vec::new(),
        };
        if self.dry_run {
            prospect.obstacles.push("the agent runs with --dry-run".into());
        }
        self.add_the_fleet(&mut prospect, plan, &snapshot).await;
        let api = &self.driver.api;
        let review = rehearsal::review_plan(&api.api, &self.driver.host, plan, &api.node).await;
        for blocker in review.blockers {
            if !prospect.obstacles.contains(&blocker) {
                prospect.obstacles.push(blocker);
            }
        }
        prospect.at_risk = review.at_risk.iter().map(ToString::to_string).collect();
        if !review.evicted.is_empty() {
            prospect.caution = Some(format!("It evicts {}.", list(review.evicted)));
        }
        Ok(prospect)
    }

    async fn add_the_fleet(&self, prospect: &mut Prospect, plan: &Plan, snapshot: &Snapshot) {
        let fleet = match self.driver.api.fleet().await {
            Ok(fleet) => fleet,
            Err(failure) => return prospect.obstacles.push(failure.to_string()),
        };
        let now = clock::now();
        let silent = fleet.silent(now, &HashSet::new());
        let halt = fleet.nobody_silent(plan, &silent).and(fleet.not_halted(plan));
        prospect.obstacles.extend(halt.err().map(|withheld| withheld.reason));
        let is_halted = |check: &&String| {
            fleet.lease(&halt_lease(check)).is_some() || silent.iter().any(|repair| repair.concerns(check))
        };
        prospect.halted = plan.checks.iter().filter(is_halted).cloned().collect();

        let limits = &snapshot.config.limits;
        if limits.of(plan.grade) == 0 {
            return prospect
                .obstacles
                .push(format!("the config's limits.{} is 0", plan.grade));
        }
        let control_plane = snapshot.node.seen().is_some_and(|node| node.control_plane);
        let needed = fleet.needed(plan, &self.driver.api.node, control_plane, limits, now);
        prospect.wait = needed.err().map(|withheld| withheld.reason);
    }
}
