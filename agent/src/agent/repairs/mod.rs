//! Starts repairs beside the agent's loop, one at a time, and remembers why the last attempts did not run.

mod api;
mod approvals;
mod driver;
mod host;
mod requests;
mod undo;
pub mod watchdog;

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

pub use api::RepairApi;
use approvals::Approvals;
pub use driver::Driver;
use futures::FutureExt;
pub use host::{RealHost, RepairHost};
use requests::Responder;
use tokio::task::JoinHandle;
use tokio::time::Instant;
pub use undo::Undo;

use crate::executor::{Attempt, Ending, Task};
use crate::host::Root;
use crate::model::{Plan, Record, Report, Snapshot, keys};
use crate::policy::{self, Withheld};
use crate::store::journal::Journal;
use crate::sync::spawn;
use crate::text::{clean, error_chain};

/// A fault on every node leaves all but a few waiting for a slot, and each attempt lists the Leases.
const MAX_BACK_OFF: u32 = 8;

/// By the id of the plan.
type Refusals = HashMap<String, Withheld>;

pub struct Repairs<H> {
    driver: Rc<Driver<H>>,
    pub dry_run: bool,
    round: Option<JoinHandle<Refusals>>,
    refusals: Refusals,
    /// A plan that the fleet or the API turned down is not tried again before this.
    retry_at: Instant,
    /// Rounds since a plan was last new, or ran.
    fruitless_rounds: u32,
    approvals: Approvals,
    approval_task: Option<JoinHandle<()>>,
    /// A question of a workstation. An undo is a round instead.
    question_task: Option<JoinHandle<()>>,
    answered_at: Rc<Cell<Option<Instant>>>,
}

impl<H: RepairHost> Repairs<H> {
    pub fn new(driver: Driver<H>, dry_run: bool) -> Self {
        Self {
            driver: Rc::new(driver),
            dry_run,
            round: None,
            refusals: Refusals::new(),
            retry_at: Instant::now(),
            fruitless_rounds: 0,
            approvals: Approvals::default(),
            approval_task: None,
            question_task: None,
            answered_at: Rc::default(),
        }
    }

    /// Where nodetend's own files are.
    pub fn root(&self) -> &Root {
        self.driver.host.root()
    }

    /// That of the fleet's Leases.
    pub fn namespace(&self) -> &str {
        &self.driver.api.namespace
    }

    /// When a workstation's request was last answered.
    pub fn answered_at(&self) -> Rc<Cell<Option<Instant>>> {
        self.answered_at.clone()
    }

    /// Creates the journal, which reserves its space while the disk has some.
    pub async fn reserve_journal(&self) {
        if self.dry_run {
            return;
        }
        let deadline = *self.driver.host.config().timing.source_deadline;
        if let Ok(Err(error)) = tokio::time::timeout(deadline, Journal::open(self.driver.host.root())).await {
            tracing::warn!(error = error_chain(error.as_ref()), "cannot open the journal");
        }
    }

    /// Collects the last round if it is over, and returns the runs that have ended since the last call.
    pub fn collect(&mut self) -> Vec<Record> {
        if let Some(round) = self.round.take_if(|round| round.is_finished()) {
            self.refusals = round.now_or_never().and_then(Result::ok).unwrap_or_default();
        }
        self.driver.ended.take()
    }

    /// Adds the reasons that only an attempt can find, such as rights, slots and halts, and tells an approver of them.
    pub fn explain(&mut self, snapshot: &Snapshot, report: &mut Report) {
        let running = open_record(snapshot).map(|record| &record.plan.id);
        let findings = report.checks.iter_mut().flat_map(|check| &mut check.findings);
        for repair in findings.filter_map(|finding| finding.repair.as_mut()) {
            if repair.withheld.is_none()
                && running != Some(&repair.plan)
                && let Some(withheld) = self.refusals.get(&repair.plan)
            {
                repair.withheld = Some(clean(&withheld.reason));
                repair.allow.clone_from(&withheld.allow);
                repair.tried = true;
            }
        }
        if running.is_none() {
            self.mind_approval(snapshot, report);
        }
    }

    fn mind_approval(&mut self, snapshot: &Snapshot, report: &Report) {
        let Some(unused) = policy::unused_approval(snapshot, report) else {
            return self.approvals.forget();
        };
        let busy = self.approval_task.as_ref().is_some_and(|task| !task.is_finished());
        if busy || self.dry_run && unused.expired || !self.approvals.is_news(&unused) {
            return;
        }
        let driver = self.driver.clone();
        self.approval_task = Some(tokio::task::spawn_local(async move {
            approvals::act_on(&driver, unused).await;
        }));
    }

    /// Begins to answer the request on the Node, if there is one and its turn has come.
    pub fn mind_request(&mut self, snapshot: &Snapshot) {
        let request = snapshot
            .node
            .seen()
            .and_then(|node| node.annotations.get(keys::REQUEST));
        // The kubelet's credentials could take a request, but not answer it.
        let Some(request) = request.filter(|_| !self.driver.api.api.borrows_from_kubelet()).cloned() else {
            return;
        };
        // While a plan is open an undo is only refused, which need not wait.
        let is_round = requests::is_undo(&request) && open_record(snapshot).is_none();
        let is_asked_already = self.question_task.as_ref().is_some_and(|task| !task.is_finished());
        if is_round && self.round.is_some() || !is_round && is_asked_already {
            return;
        }
        let responder = Responder {
            driver: self.driver.clone(),
            dry_run: self.dry_run,
            answered_at: self.answered_at.clone(),
            has_turn: is_round,
        };
        let respond = Box::pin(async move {
            responder.respond_to(&request).await;
            responder.driver.host.wake();
        });
        if is_round {
            self.round = Some(tokio::task::spawn_local(respond.map(|()| Refusals::new())));
        } else {
            self.question_task = Some(spawn(respond));
        }
    }

    /// Starts a round if there is a run to finish or a plan that the policy allows. Returns whether there is.
    pub fn consider(&mut self, snapshot: &Snapshot, report: &Report) -> bool {
        let mut history = snapshot.history.seen().into_iter().flatten();
        let unsettled = !self.dry_run && history.any(|record| !record.settled());
        let allowed = report
            .plans()
            .filter(|plan| policy::decide_from(plan, snapshot).is_ok());
        let plans: Vec<_> = allowed.cloned().collect();
        if !unsettled && plans.is_empty() {
            return false;
        }
        let untried = !unsettled && plans.iter().any(|plan| !self.refusals.contains_key(&plan.id));
        if self.round.is_some() || !untried && Instant::now() < self.retry_at {
            return true;
        }
        self.fruitless_rounds = if untried || unsettled {
            0
        } else {
            self.fruitless_rounds.saturating_add(1)
        };
        let pause = *snapshot.config.timing.retry * self.fruitless_rounds.clamp(1, MAX_BACK_OFF);
        self.retry_at = Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        let round = Round {
            driver: self.driver.clone(),
            plans,
            control_plane: snapshot.node.seen().is_some_and(|node| node.control_plane),
            history: snapshot.history.seen().cloned().unwrap_or_default(),
            dry_run: self.dry_run,
        };
        self.round = Some(tokio::task::spawn_local(async move {
            let refusals = round.run().await;
            round.driver.host.wake();
            refusals
        }));
        true
    }

    pub async fn finish(&mut self) {
        if let Some(round) = self.round.take() {
            let _ended = round.await;
        }
    }
}

fn open_record(snapshot: &Snapshot) -> Option<&Record> {
    snapshot.history.seen()?.iter().find(|record| record.outcome.is_none())
}

/// Finishes what the journal has open, or else runs the first of the plans that may run.
struct Round<H> {
    driver: Rc<Driver<H>>,
    plans: Vec<Plan>,
    control_plane: bool,
    /// For a dry run, which does not open the journal.
    history: Vec<Record>,
    dry_run: bool,
}

impl<H: RepairHost> Round<H> {
    async fn run(&self) -> Refusals {
        if self.dry_run {
            return self.attempt(None, &self.history).await;
        }
        let journal = match Journal::open(self.driver.host.root()).await {
            Ok(journal) => journal,
            Err(error) => return self.refuse_all(&error_chain(error.as_ref())),
        };
        let history = journal.records();
        // A run that is still open has changed the host, so it goes before one that only owes the API a word.
        let unsettled = history.iter().filter(|record| !record.settled());
        let Some(record) = unsettled.min_by_key(|record| record.outcome.is_some()) else {
            return self.attempt(Some(&journal), &history).await;
        };
        match self.driver.drive(Task::Resume(record.clone()), Some(&journal)).await {
            Ending::Ran(record) if record.settled() => Refusals::new(),
            _ => self.refuse_all(&format!("plan {} has to be finished first", record.plan.id)),
        }
    }

    fn refuse_all(&self, why: &str) -> Refusals {
        self.plans.iter().map(|plan| (plan.id.clone(), why.into())).collect()
    }

    async fn attempt(&self, journal: Option<&Journal>, history: &[Record]) -> Refusals {
        let mut refusals = Refusals::new();
        for plan in &self.plans {
            if self.driver.is_stopping() {
                break;
            }
            let attempt = Attempt {
                plan: plan.clone(),
                control_plane: self.control_plane,
                history: history.to_vec(),
                dry_run: self.dry_run,
            };
            match self.driver.drive(Task::Attempt(attempt), journal).await {
                Ending::Withheld(withheld) => refusals.insert(plan.id.clone(), withheld),
                Ending::Ran(_) => break,
            };
        }
        refusals
    }
}
