//! Waits until a goal holds and, where that matters, until the node has stayed well for a while.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::context::{Context, Flow, Job, POLL, uses_rollback_watchdog};
use super::regression::{Comparison, RegressionTracker};
use super::{Effect, Event, Inspection};
use crate::actions::{Action, Change, Goal, Nature, Service};
use crate::model::{Grade, NoVerdict, Node, Snapshot, unknown};
use crate::text::duration;

/// A kubelet that has died this often is not worth the rest of the wait, during which its node is unattended.
const CRASHES: u32 = 3;

pub const WATCHDOG_RESTORED: &str =
    "the node rebooted or the agent was gone, so the rollback watchdog reverted the restart";

pub enum Exit {
    Verified,
    /// Every step worked, and too little space came free.
    TooLittle(String),
    Failed(String),
    NodeDeleted,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Purpose {
    /// Further changes follow.
    Midway,
    /// The plan's verdict.
    Verdict,
    /// An undo has to work without the API.
    Undo,
}

#[derive(Debug, Clone)]
pub struct Verification {
    purpose: Purpose,
    goal: Goal,
    /// The steps whose own results have to hold.
    changes: Vec<Action>,
    /// What has to be running, and with `stay_up` to keep running.
    services: Vec<Service>,
    stay_up: Duration,
    /// The wait begins again after an outage of the API.
    waiting_since: Duration,
    /// The goal and the steps' results were seen to hold. What happens to them later is a new fault.
    reached: bool,
    well_since: Option<Duration>,
    fewest_restarts: u32,
    /// The API's last answer; `None` while it is away.
    node: Option<Node>,
    regressions: RegressionTracker,
}

pub fn restarted_by<'a>(actions: impl IntoIterator<Item = &'a Action>) -> Vec<Service> {
    let service = |action: &Action| match action.nature() {
        Nature::Restarts(service) => Some(service),
        _ => None,
    };
    actions.into_iter().filter_map(service).collect()
}

impl Verification {
    fn new(context: &Context, purpose: Purpose, goal: Goal, services: Vec<Service>) -> Self {
        // A Node stays Ready for up to 50 s after its kubelet has gone silent, so `stayUp` is longer than that.
        let lasts = purpose != Purpose::Midway && !services.is_empty();
        Self {
            purpose,
            goal,
            changes: Vec::new(),
            services,
            stay_up: if lasts {
                *context.timing().stay_up
            } else {
                Duration::ZERO
            },
            waiting_since: context.now.uptime,
            reached: false,
            well_since: None,
            fewest_restarts: u32::MAX,
            node: None,
            regressions: RegressionTracker::default(),
        }
    }

    /// For the plan's step at `index`.
    pub fn of_step(context: &Context, job: &Job, index: usize, goal: Goal) -> Self {
        let purpose = if job.changes_from(index) {
            Purpose::Midway
        } else {
            Purpose::Verdict
        };
        let changes = &job.actions[..index];
        let mut verification = Self::new(context, purpose, goal, restarted_by(changes));
        verification.changes = changes.to_vec();
        // The fleet follows a canary, so its node has to stay in touch long enough for late harm to show.
        let canary = job.record.admitted.as_ref().is_some_and(|admitted| admitted.canary);
        if canary && purpose == Purpose::Verdict {
            verification.stay_up = *context.timing().stay_up;
        }
        verification
    }

    /// For the actions of an undo.
    pub fn of_undo(context: &Context, goal: Goal, actions: &[Action]) -> Self {
        let mut verification = Self::new(context, Purpose::Undo, goal, restarted_by(actions));
        verification.changes = actions.to_vec();
        verification
    }

    /// For services that a plan restarted before it was given up.
    pub fn of_services(context: &Context, services: Vec<Service>) -> Self {
        Self::new(context, Purpose::Undo, Goal::Pass(Vec::new()), services)
    }

    pub fn goal(&self) -> &Goal {
        &self.goal
    }

    /// A kubelet runs without the API. flanneld does not start without it.
    fn depends_on_api(&self) -> bool {
        self.purpose != Purpose::Undo || self.services.contains(&Service::Flanneld)
    }

    pub fn first_effect(&self) -> Effect {
        if self.depends_on_api() {
            Effect::ReadNode
        } else {
            Effect::Inspect
        }
    }

    pub fn on(&mut self, context: &mut Context, job: &mut Job, event: Event) -> Flow<Exit> {
        match event {
            Event::NodeRead(Ok(Some(node))) if job.is_own(&node) => {
                job.api_answers();
                self.node = Some(node);
                Continue(Effect::Inspect)
            }
            Event::NodeRead(Ok(_)) => Break(Exit::NodeDeleted),
            Event::NodeRead(Err(failure)) => {
                job.api_is_away(context, &failure.to_string());
                self.node = None;
                Continue(Effect::Inspect)
            }
            Event::Inspected(inspection) => self.judge(context, job, &inspection),
            _ => Continue(self.first_effect()),
        }
    }

    fn judge(&mut self, context: &Context, job: &Job, inspection: &Inspection) -> Flow<Exit> {
        // These two are seen on the node itself, so they count with or without the API.
        if self.purpose != Purpose::Undo && inspection.rolled_back && uses_rollback_watchdog(job.begun()) {
            return Break(Exit::Failed(WATCHDOG_RESTORED.into()));
        }
        if let Some(why) = self.crash_loop(&inspection.snapshot) {
            return Break(Exit::Failed(why));
        }
        // A lost route can be the reason why the API is unreachable, so this comes before the wait for the API.
        let comparison = match self.purpose {
            Purpose::Verdict => self.regressions.compare(context, job, inspection, self.node.is_some()),
            Purpose::Midway | Purpose::Undo => Comparison::NoRegression,
        };
        let has_regression = match comparison {
            Comparison::Persistent(description) => return Break(Exit::Failed(description)),
            Comparison::Pending => true,
            Comparison::NoRegression => false,
        };
        let well = self.well(job, inspection);
        if self.depends_on_api() && self.node.is_none() && (self.purpose != Purpose::Undo || well.is_err()) {
            self.waiting_since = context.now.uptime;
            self.well_since = None;
            return Continue(Effect::Sleep(POLL));
        }
        let waited = context.since(self.waiting_since);
        let limit = self.limit(context, job);
        if let Err(missing) = well {
            self.well_since = None;
            if waited < limit {
                return Continue(Effect::Sleep(POLL));
            }
            let why = format!("after {}: {}", duration(limit), missing.reason());
            let too_little = matches!(self.goal, Goal::Space(_)) && !self.reached;
            return Break(if too_little {
                Exit::TooLittle(why)
            } else {
                Exit::Failed(why)
            });
        }
        let well_for = context.since(*self.well_since.get_or_insert(context.now.uptime));
        // A process that dies and returns between two readings shows only in its age.
        let is_young = |service: &&Service| service.uptime(&inspection.snapshot).unwrap_or_default() < self.stay_up;
        match self.services.iter().find(is_young) {
            None if well_for >= self.stay_up && !has_regression => Break(Exit::Verified),
            Some(service) if waited >= limit + self.stay_up * 2 => Break(Exit::Failed(format!(
                "{service} did not stay up for {}",
                duration(self.stay_up)
            ))),
            _ => Continue(Effect::Sleep(POLL)),
        }
    }

    /// What a clean-up frees shows at once. What an eviction frees waits for the kubelet's garbage collection.
    fn limit(&self, context: &Context, job: &Job) -> Duration {
        match self.goal {
            Goal::Space(_) if !self.reached && job.record.plan.grade == Grade::Safe => *context.timing().disk_poll,
            _ => *context.timing().verify,
        }
    }

    fn crash_loop(&mut self, snapshot: &Snapshot) -> Option<String> {
        if !self.services.contains(&Service::Kubelet) {
            return None;
        }
        let unit = snapshot.unit.seen()?;
        self.fewest_restarts = self.fewest_restarts.min(unit.restarts);
        if unit.restarts - self.fewest_restarts < CRASHES {
            return None;
        }
        Some(format!(
            "the kubelet exited {CRASHES} times, last with status {}",
            unit.exit_status
        ))
    }

    /// `Err` says what is still missing.
    fn well(&mut self, job: &Job, inspection: &Inspection) -> Result<(), NoVerdict> {
        let snapshot = &inspection.snapshot;
        for service in &self.services {
            service.uptime(snapshot)?;
        }
        // Which kubelet runs has to stay true for the whole time.
        if !self.reached || matches!(self.goal, Goal::KubeletRuns { .. }) {
            self.goal.met(snapshot, Some(&inspection.report), self.node.as_ref())?;
            self.changes.iter().try_for_each(|change| change.holds(snapshot))?;
            self.reached = true;
        }
        let Some(admitted) = &job.record.admitted else {
            return Ok(());
        };
        // Then it is the kubelet's outage that makes the Node NotReady, and that began before the repair.
        if admitted.kubelet_down && snapshot.kubelet_down() {
            return Ok(());
        }
        let is_ready = self.node.as_ref().is_some_and(|node| node.is("Ready"));
        if self.purpose == Purpose::Verdict && admitted.node_ready && !is_ready {
            return unknown("the Node was Ready before the repair, and is not now");
        }
        Ok(())
    }
}
