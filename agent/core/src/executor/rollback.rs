//! Takes a plan back. It needs no permission, and goes on past an error: every action is harmless to repeat.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};

use super::context::{Context, Flow, Job, find_protected_service};
use super::settlement::halt;
use super::verification::{Exit, Verification, restarted_by};
use super::{Effect, Event};
use crate::actions::{self, Action, Change, Nature, Performed, RestoreSettings, Service, Undo};
use crate::model::Outcome;

#[derive(Debug, Clone)]
pub struct Rollback {
    outcome: Outcome,
    all: Vec<Action>,
    left: VecDeque<Action>,
    stage: Stage,
    watched_restarts: bool,
    /// Checks to halt before the undo's own verification, during which the other nodes would go on.
    to_halt: Vec<String>,
    /// The service that an undo by hand restarts, until its checkpoint has been requested.
    to_protect: Option<Service>,
    /// That service, while its checkpoint can still be restored.
    protected: Option<Service>,
}

#[derive(Debug, Clone)]
enum Stage {
    Saving,
    Arming,
    Halting,
    Performing(Action),
    Verifying(Box<Verification>),
    /// A restart cannot be taken back, so all that is left is to see whether its service is well.
    WatchingRestarts(Box<Verification>),
}

impl Rollback {
    /// `outcome` is how the run ends if the undo works.
    pub fn start(job: &mut Job, outcome: Outcome) -> (Self, Effect) {
        job.record.undoing = Some(outcome);
        let mut all = actions::steps(&job.record.undo);
        all.retain(|action| action.nature() != Nature::Uncordons);
        actions::end_with_verification(&mut all);
        let mut left = VecDeque::from(all.clone());
        // The checkpoint is armed before its step is recorded as begun.
        let reached = &job.actions[..job.actions.len().min(job.record.begun + 1)];
        let service = find_protected_service(reached);
        let is_by_hand = job.record.undoes.is_some();
        if let Some(service) = service.filter(|_| !is_by_hand) {
            left.push_front(RestoreSettings { service }.into());
        }
        let rollback = Self {
            outcome,
            left,
            all,
            stage: Stage::Saving,
            watched_restarts: false,
            to_protect: service.filter(|_| is_by_hand),
            protected: None,
            to_halt: if outcome.halts_fleet() {
                job.record.plan.checks.clone()
            } else {
                Vec::new()
            },
        };
        (rollback, Effect::Save(job.record.clone()))
    }

    pub fn on(&mut self, context: &mut Context, job: &mut Job, event: Event) -> Flow<Outcome> {
        match &mut self.stage {
            // The undo goes on whether or not these work. The settlement makes sure of the halts.
            Stage::Saving | Stage::Halting => {}
            // A service that is down has no working settings to save, and then needs its undo all the more.
            Stage::Arming => {
                if let Event::RollbackArmed(Err(reason)) = event {
                    job.note(context, &format!("the undo runs without a checkpoint: {reason}"));
                }
            }
            Stage::Performing(action) => match event {
                Event::Performed(Ok(Performed::Noted(note))) => {
                    job.note(context, &format!("undo: {note}"));
                    // Restored settings are verified like the rest of the undo.
                    if matches!(action, Action::RestoreSettings(_)) {
                        self.all.insert(0, action.clone());
                        actions::end_with_verification(&mut self.all);
                        self.left = self.all[1..].iter().cloned().collect();
                        self.watched_restarts = true;
                    }
                }
                Event::Performed(Ok(_)) if matches!(action, Action::RestoreSettings(_)) => {}
                Event::Performed(Ok(_)) => context.tell(&format!("undo: {}", action.words())),
                Event::Performed(Err(error)) => {
                    job.note(context, &format!("undo could not {}: {error}", action.words()));
                    self.outcome = Outcome::UndoFailed;
                }
                _ => return Continue(Effect::Perform(action.clone())),
            },
            Stage::Verifying(verification) => match verification.on(context, job, event) {
                Continue(effect) => return Continue(effect),
                Break(Exit::Verified | Exit::NodeDeleted) => {}
                Break(Exit::Failed(why) | Exit::TooLittle(why)) => {
                    job.note(
                        context,
                        &format!("undo could not verify that {}: {why}", verification.goal()),
                    );
                    self.outcome = Outcome::UndoFailed;
                }
            },
            Stage::WatchingRestarts(verification) => match verification.on(context, job, event) {
                Continue(effect) => return Continue(effect),
                Break(Exit::Verified | Exit::NodeDeleted) => {}
                Break(Exit::Failed(why) | Exit::TooLittle(why)) => {
                    job.note(context, &format!("what the plan restarted has not come back: {why}"));
                    self.outcome = Outcome::Failed;
                }
            },
        }
        self.next(context, job)
    }

    fn next(&mut self, context: &Context, job: &Job) -> Flow<Outcome> {
        if let Some(service) = self.to_protect.take() {
            self.protected = Some(service);
            self.stage = Stage::Arming;
            return Continue(Effect::ArmRollback(service));
        }
        if self.outcome == Outcome::UndoFailed
            && let Some(service) = self.protected.take()
        {
            self.all.clear();
            self.left = [RestoreSettings { service }.into()].into();
        }
        let verifies_next = self
            .left
            .front()
            .is_some_and(|action| matches!(action.nature(), Nature::Verifies(_)));
        if verifies_next && let Some(check) = self.to_halt.pop() {
            self.stage = Stage::Halting;
            return Continue(halt(context, job, &check));
        }
        if let Some(action) = self.left.pop_front() {
            if let Nature::Verifies(goal) = action.nature() {
                let verification = Verification::of_undo(context, goal.clone(), &self.all);
                let effect = verification.first_effect();
                self.stage = Stage::Verifying(Box::new(verification));
                return Continue(effect);
            }
            self.stage = Stage::Performing(action.clone());
            return Continue(Effect::Perform(action));
        }
        // An outcome that frees the fleet's slot must not hide a service that the plan has killed.
        let for_good = job
            .begun()
            .iter()
            .filter(|action| matches!(action.undo(), Undo::Impossible));
        let services = restarted_by(for_good);
        if !self.watched_restarts && !services.is_empty() && !self.outcome.halts_fleet() {
            self.watched_restarts = true;
            let verification = Verification::of_services(context, services);
            let effect = verification.first_effect();
            self.stage = Stage::WatchingRestarts(Box::new(verification));
            return Continue(effect);
        }
        // A drain that was stopped has not changed the host, and lifting the cordon is its undo.
        let stopped_in_drain = matches!(job.begun().last(), Some(Action::Drain(_)));
        if self.outcome == Outcome::RolledBack && self.all.is_empty() && !stopped_in_drain {
            return Break(Outcome::Failed);
        }
        Break(self.outcome)
    }
}
