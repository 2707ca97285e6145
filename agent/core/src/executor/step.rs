//! One step forward: its guard, the Node's permission, the fleet's slots, the journal, and then the change itself.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::context::{Context, Flow, Job, POLL};
use super::progress::ProgressTracker;
use super::{ApiFailure, ApiWrite, Cluster, Effect, Event, Inspection};
use crate::actions::{Action, Change, Nature, Performed, StepError, StepProgress, Undo};
use crate::model::{FleetLease, LeaseState, Outcome, Record, Step};
use crate::policy::{Fleet, Situation};
use crate::text::duration;

pub enum Exit {
    Done,
    Stopped { outcome: Outcome, why: String },
    NodeDeleted,
}

fn abandon(why: impl Into<String>) -> Flow<Exit> {
    Break(Exit::Stopped {
        outcome: Outcome::Abandoned,
        why: why.into(),
    })
}

fn sleep_between_polls(context: &Context) -> Effect {
    Effect::Sleep((*context.timing().drain / 20).clamp(POLL / 2, POLL * 2))
}

#[derive(Debug, Clone)]
enum Guard {
    Passed,
    Refused(String),
    /// It refused while the agent's view of the API was missing, which may be all that is wrong.
    Blind(String),
}

#[derive(Debug, Clone)]
pub struct Stepper {
    index: usize,
    /// What is left to do of the step.
    action: Action,
    guard: Guard,
    /// Since when the guard has refused.
    waiting_since: Option<Duration>,
    progress: ProgressTracker,
    has_advanced: bool,
    /// Claims that still have to become `Running`.
    commits: Vec<FleetLease>,
    /// The record with this step begun, while it is being saved.
    saving: Option<Record>,
}

impl Stepper {
    pub fn start(job: &Job, index: usize) -> (Self, Effect) {
        let stepper = Self {
            index,
            action: job.actions[index].clone(),
            guard: Guard::Passed,
            waiting_since: None,
            progress: ProgressTracker::default(),
            has_advanced: false,
            commits: Vec::new(),
            saving: None,
        };
        (stepper, Effect::Inspect)
    }

    pub fn index(&self) -> usize {
        self.index
    }

    fn follows_drain(&self, job: &Job) -> bool {
        matches!(job.actions[..self.index].last(), Some(Action::Drain(_)))
    }

    /// The `Require` before this step. It has to hold until the step first takes effect, which can be minutes later.
    fn find_precondition<'a>(&self, job: &'a Job) -> Option<&'a Action> {
        let previous = job.actions[..self.index].last();
        previous.filter(|action| action.nature() == Nature::Requires && !self.has_advanced)
    }

    fn has_begun(&self, job: &Job) -> bool {
        job.record.begun > self.index
    }

    pub fn on(&mut self, context: &mut Context, job: &mut Job, event: Event) -> Flow<Exit> {
        let flow = self.handle_event(context, job, event);
        if flow.is_break() {
            job.record.waiting = None;
        }
        flow
    }

    fn handle_event(&mut self, context: &mut Context, job: &mut Job, event: Event) -> Flow<Exit> {
        match event {
            // Only `Record::waiting` has changed, which is for display, so a failed write does not stop the step.
            Event::Saved(_) if self.has_begun(job) => Continue(sleep_between_polls(context)),
            Event::Woke if self.has_begun(job) && self.find_precondition(job).is_none() => {
                Continue(Effect::ReadCluster)
            }
            Event::Woke => Continue(Effect::Inspect),
            Event::Inspected(inspection) => {
                self.guard = self.judge(job, &inspection);
                Continue(Effect::ReadCluster)
            }
            Event::ClusterRead(Ok(cluster)) => self.clear(context, job, &cluster),
            Event::Written(Ok(())) => Continue(self.commit_or_begin(job)),
            Event::Written(Err(ApiFailure::Conflict)) => Continue(Effect::Sleep(POLL)),
            Event::ClusterRead(Err(failure)) | Event::Written(Err(failure)) => {
                self.pause(context, job, &failure.to_string())
            }
            Event::RollbackArmed(Ok(())) => Continue(self.save(job)),
            Event::RollbackArmed(Err(why)) => abandon(format!("could not arm the rollback watchdog: {why}")),
            Event::Saved(Ok(())) => {
                if let Some(record) = self.saving.take() {
                    job.record = record;
                }
                self.waiting_since = None;
                Continue(Effect::Perform(self.action.clone()))
            }
            Event::Saved(Err(why)) => abandon(why),
            Event::Performed(Ok(performed)) => self.performed(context, job, performed),
            Event::Performed(Err(StepError::ApiAway(why))) => self.pause(context, job, &why),
            Event::Performed(Err(StepError::Failed(why))) => self.failed(job, &why),
            Event::Stop => Break(Exit::Stopped {
                outcome: Outcome::Interrupted,
                why: "the agent was asked to stop".into(),
            }),
            Event::NodeRead(_) | Event::LeasesRead(_) | Event::Rehearsed(_) | Event::RollbackDisarmed { .. } => {
                Continue(Effect::Sleep(POLL))
            }
        }
    }

    fn judge(&self, job: &Job, inspection: &Inspection) -> Guard {
        let snapshot = &inspection.snapshot;
        let precondition = self
            .find_precondition(job)
            .map_or(Ok(()), |action| action.guard(snapshot));
        let guard = precondition
            .and_then(|()| self.action.guard(snapshot))
            .map_err(|none| none.reason().to_owned());
        let Err(why) = guard.and_then(|()| self.plan_stands(job, inspection)) else {
            return Guard::Passed;
        };
        if snapshot.node.is_failed() || snapshot.pods.is_failed() || snapshot.api_version.is_failed() {
            return Guard::Blind(why);
        }
        Guard::Refused(why)
    }

    /// A drain can take minutes, in which the node's files may change too.
    fn plan_stands(&self, job: &Job, inspection: &Inspection) -> Result<(), String> {
        if !self.follows_drain(job) {
            return Ok(());
        }
        match inspection.report.plans().find(|fresh| fresh.id == job.record.plan.id) {
            None => Err("the node's state has changed during the drain".into()),
            Some(fresh) => fresh.blocked.clone().map_or(Ok(()), Err),
        }
    }

    /// Goes on only if the Node, the fleet and the guard all agree at this moment.
    fn clear(&mut self, context: &mut Context, job: &mut Job, cluster: &Cluster) -> Flow<Exit> {
        let Some(node) = cluster.node.as_ref().filter(|node| job.is_own(node)) else {
            return Break(Exit::NodeDeleted);
        };
        let situation = Situation {
            node,
            pods: &cluster.pods,
            config: context.now.config,
            history: &[],
            now: context.now.wall,
        };
        if let Err(why) = situation.may_continue(&job.record) {
            return abandon(why);
        }
        if let Err(withheld) = cluster.fleet.not_halted(&job.record.plan) {
            return abandon(withheld.reason);
        }
        let cordoned = job.actions[..self.index]
            .iter()
            .any(|action| action.nature() == Nature::Cordons);
        if cordoned && !node.unschedulable {
            return abandon("someone has uncordoned the Node, so it does not stay drained");
        }
        match self.guard.clone() {
            Guard::Passed => {}
            Guard::Blind(why) => return self.pause(context, job, &why),
            Guard::Refused(why) => {
                let waited = context.since(*self.waiting_since.get_or_insert(context.now.uptime));
                if waited >= *context.timing().settle {
                    return abandon(format!("could not {}: {why}", self.action.words()));
                }
                return Continue(Effect::Sleep(POLL));
            }
        }
        let Some(commits) = commits(context, &job.record, &cluster.fleet) else {
            return abandon("the fleet's repair slot was lost");
        };
        // The host has not changed yet, so a peer that has fallen silent meanwhile still stops this node.
        let silent = cluster
            .fleet
            .silent(context.now.wall, &std::collections::HashSet::new());
        let others: Vec<_> = silent
            .into_iter()
            .filter(|repair| repair.lease.holder != context.node)
            .collect();
        if (job.record.begun == 0 || self.follows_drain(job))
            && let Err(withheld) = cluster.fleet.nobody_silent(&job.record.plan, &others)
        {
            return self.pause(context, job, &withheld.reason);
        }
        self.commits = commits;
        Continue(self.commit_or_begin(job))
    }

    fn commit_or_begin(&mut self, job: &Job) -> Effect {
        if let Some(lease) = self.commits.pop() {
            return Effect::Write(ApiWrite::Lease(lease));
        }
        if self.has_begun(job) {
            return Effect::Perform(self.action.clone());
        }
        if let Some(service) = self.action.nature().get_protected_service()
            && super::context::find_protected_service(job.begun()) != Some(service)
        {
            return Effect::ArmRollback(service);
        }
        self.save(job)
    }

    /// The step and its undo are in the journal before the step begins.
    fn save(&mut self, job: &Job) -> Effect {
        let mut record = job.record.clone();
        record.begun = self.index + 1;
        if let Undo::By(actions) = self.action.undo() {
            record.undo.splice(..0, actions.iter().map(Step::from));
        }
        self.saving = Some(record.clone());
        Effect::Save(record)
    }

    fn performed(&mut self, context: &mut Context, job: &mut Job, performed: Performed) -> Flow<Exit> {
        job.api_answers();
        match performed {
            Performed::Done => Break(Exit::Done),
            Performed::Noted(note) => {
                job.note(context, &note);
                Break(Exit::Done)
            }
            Performed::Partly { rest, reason, progress } => {
                self.action = *rest;
                self.has_advanced |= progress == StepProgress::Advanced;
                match self.progress.update(context, &reason, progress) {
                    // A retry, here or on another node, would take down one more healthy pod each time.
                    Err(timeout)
                        if progress == StepProgress::Stalled && matches!(job.actions[self.index], Action::Drain(_)) =>
                    {
                        Break(Exit::Stopped {
                            outcome: Outcome::RolledBack,
                            why: format!("could not drain the Node: {timeout}"),
                        })
                    }
                    Err(timeout) => self.failed(job, &timeout),
                    Ok(waiting) if waiting.as_ref() == job.record.waiting.as_deref() => {
                        Continue(sleep_between_polls(context))
                    }
                    Ok(waiting) => {
                        if let Some(waiting) = &waiting {
                            context.tell(&waiting.to_string());
                        }
                        job.record.waiting = waiting.map(Box::new);
                        Continue(Effect::Save(job.record.clone()))
                    }
                }
            }
        }
    }

    fn failed(&self, job: &Job, why: &str) -> Flow<Exit> {
        let step = &job.actions[self.index];
        let outcome = if step.nature().failure_is_the_repairs() {
            Outcome::RolledBack
        } else {
            Outcome::Abandoned
        };
        Break(Exit::Stopped {
            outcome,
            why: format!("could not {}: {why}", step.words()),
        })
    }

    /// An outage is no fault of the repair, and uses up none of its time. A half-made change does not wait for ever.
    fn pause(&mut self, context: &mut Context, job: &mut Job, why: &str) -> Flow<Exit> {
        self.waiting_since = None;
        self.progress = ProgressTracker::default();
        let limit = *context.timing().outage;
        if job.api_is_away(context, why) >= limit {
            return abandon(format!("gave up waiting after {}: {why}", duration(limit)));
        }
        Continue(Effect::Sleep(*context.timing().retry / 3))
    }
}

/// The writes that turn this run's claims into `Running`; `None` if one of its Leases is no longer its own.
///
/// Such a write fails if another node has taken a lapsed claim over, so two nodes never change under one slot.
fn commits(context: &Context, record: &Record, fleet: &Fleet) -> Option<Vec<FleetLease>> {
    let mut writes = Vec::new();
    for name in &record.admitted.as_ref()?.leases {
        let lease = fleet
            .held_for(context.node, &record.plan.id)
            .find(|lease| lease.name == *name)?;
        if let LeaseState::Claimed(work) = &lease.state {
            let running = LeaseState::Running(work.clone());
            writes.push(fleet.rewrite(name, context.node, lease.note.clone(), running, context.now.wall));
        }
    }
    Some(writes)
}
