//! An admitted plan from its first step to its settlement. This file only leads from one stage to the next.

use std::ops::ControlFlow::{Break, Continue};

use super::context::{Context, Job, uses_rollback_watchdog};
use super::rollback::Rollback;
use super::settlement::{self, Settlement};
use super::step::{self, Stepper};
use super::verification::{self, Verification, WATCHDOG_RESTORED, restarted_by};
use super::{Announcement, Effect, Ending, Event, Inspection};
use crate::actions::{Action, Change, Nature, Service};
use crate::model::{Baseline, Outcome, Record, Step, age};

#[derive(Debug, Clone)]
pub struct Run {
    job: Job,
    stage: Stage,
}

#[derive(Debug, Clone)]
enum Stage {
    /// After a kill in mid-change: what state has it left?
    Assessing,
    Stepping(Box<Stepper>),
    /// The step at this index changes nothing, and is being noted in the journal.
    Noting(usize),
    Verifying(usize, Box<Verification>),
    /// `timing.stepPause`, before the step at this index.
    Pausing(usize),
    RollingBack(Box<Rollback>),
    /// `keeps_changes` is false after an undo.
    Disarming {
        outcome: Outcome,
        keeps_changes: bool,
    },
    SavingOutcome,
    Settling(Settlement),
    SavingSettled,
}

impl Run {
    pub fn start(context: &mut Context, record: Record) -> (Self, Effect) {
        context.announcements.push(Announcement::Started(record.clone()));
        let mut run = Self {
            job: Job::new(record, true),
            stage: Stage::Assessing,
        };
        let effect = run.step(context, 0);
        (run, effect)
    }

    pub fn resume(context: &mut Context, record: Record) -> (Self, Effect) {
        let mut run = Self {
            job: Job::new(record, false),
            stage: Stage::Assessing,
        };
        let record = &run.job.record;
        let cut_short = record.begun.saturating_sub(1);
        let effect = match (record.outcome, record.undoing) {
            (Some(_), _) => run.settle(),
            (None, Some(outcome)) => run.roll_back(outcome),
            // Any further change would need a fresh permission. With only verification left, the plan can be finished.
            (None, None) if run.job.changes_from(cut_short) => Effect::Inspect,
            (None, None) => run.step(context, cut_short),
        };
        (run, effect)
    }

    pub fn record(&self) -> &Record {
        &self.job.record
    }

    pub fn on(&mut self, context: &mut Context, event: Event) -> Effect {
        if matches!(event, Event::Stop)
            && let Some(effect) = self.stop(context)
        {
            return effect;
        }
        // Without its checkpoint, a further step would be unprotected.
        if let (Stage::Stepping(_), Event::Inspected(inspection)) = (&self.stage, &event)
            && inspection.rolled_back
            && uses_rollback_watchdog(self.job.begun())
        {
            return self.give_up(context, Outcome::RolledBack, WATCHDOG_RESTORED);
        }
        let job = &mut self.job;
        match &mut self.stage {
            Stage::Assessing => match event {
                Event::Inspected(inspection) => self.assess(context, &inspection),
                _ => Effect::Inspect,
            },
            Stage::Stepping(stepper) => {
                let index = stepper.index();
                match stepper.on(context, job, event) {
                    Continue(effect) => effect,
                    Break(step::Exit::Done) => self.step_done(context, index),
                    Break(step::Exit::Stopped { outcome, why }) => self.give_up(context, outcome, &why),
                    Break(step::Exit::NodeDeleted) => self.node_deleted(context, index),
                }
            }
            Stage::Noting(index) => {
                let index = *index;
                self.verify(context, index)
            }
            Stage::Verifying(index, verification) => {
                let index = *index;
                match verification.on(context, job, event) {
                    Continue(effect) => effect,
                    Break(exit) => self.verified(context, index, exit),
                }
            }
            Stage::Pausing(index) => {
                let index = *index;
                self.step(context, index)
            }
            Stage::RollingBack(rollback) => match rollback.on(context, job, event) {
                Continue(effect) => effect,
                Break(outcome) => self.conclude(context, outcome, false),
            },
            &mut Stage::Disarming { outcome, keeps_changes } => match event {
                Event::RollbackDisarmed { fired: true } if keeps_changes => {
                    self.give_up(context, Outcome::RolledBack, WATCHDOG_RESTORED)
                }
                _ => self.save_outcome(context, outcome),
            },
            Stage::SavingOutcome => self.outcome_saved(context, &event),
            Stage::Settling(settlement) => match settlement.on(context, job, event) {
                Continue(effect) => effect,
                Break(settlement::Exit::Settled) => {
                    self.job.record.owes_api = false;
                    self.stage = Stage::SavingSettled;
                    Effect::Save(self.job.record.clone())
                }
                Break(settlement::Exit::Later(why)) => {
                    context.tell(&format!("the API has yet to hear of the outcome: {why}"));
                    self.finish()
                }
            },
            Stage::SavingSettled => {
                context
                    .announcements
                    .push(Announcement::Settled(self.job.record.clone()));
                self.finish()
            }
        }
    }

    /// A half-made change is undone now. A verdict is left to the next start. `None` leaves the matter to the stage.
    fn stop(&mut self, context: &mut Context) -> Option<Effect> {
        let (Stage::Verifying(index, _) | Stage::Pausing(index)) = self.stage else {
            return None;
        };
        if self.job.changes_from(index) {
            return Some(self.give_up(context, Outcome::Interrupted, "the agent was asked to stop"));
        }
        Some(self.finish())
    }

    /// A kill is no fault of the repair, unless the kubelet that it had just restarted turns out to be dying.
    fn assess(&mut self, context: &mut Context, inspection: &Inspection) -> Effect {
        let step = self.job.record.begun.max(1);
        self.job.note(context, &format!("the agent stopped during step {step}"));
        if !restarted_by(self.job.begun()).contains(&Service::Kubelet) {
            return self.roll_back(Outcome::Interrupted);
        }
        if inspection.rolled_back && uses_rollback_watchdog(self.job.begun()) {
            return self.give_up(context, Outcome::RolledBack, WATCHDOG_RESTORED);
        }
        let snapshot = &inspection.snapshot;
        let crashed = snapshot.unit.seen().is_some_and(|unit| unit.restarts > 0);
        let young = Service::Kubelet.uptime(snapshot).unwrap_or_default() < *context.timing().stay_up;
        let down = Service::Kubelet.uptime(snapshot).is_err();
        if down || crashed && young {
            return self.give_up(context, Outcome::RolledBack, "the restarted kubelet does not stay up");
        }
        // If the restart was the last change and has happened, only the verification is left.
        let is_restarted = Service::Kubelet
            .uptime(snapshot)
            .is_ok_and(|uptime| uptime < age(context.now.wall, self.job.record.started_at));
        if is_restarted && !self.job.changes_from(step) {
            return self.step(context, step);
        }
        self.roll_back(Outcome::Interrupted)
    }

    fn step(&mut self, context: &mut Context, index: usize) -> Effect {
        let Some(action) = self.job.actions.get(index) else {
            return self.conclude(context, Outcome::Repaired, true);
        };
        if matches!(action.nature(), Nature::Verifies(_) | Nature::Uncordons) {
            self.job.record.begun = index + 1;
            self.stage = Stage::Noting(index);
            return Effect::Save(self.job.record.clone());
        }
        let (stepper, effect) = Stepper::start(&self.job, index);
        self.stage = Stage::Stepping(Box::new(stepper));
        effect
    }

    fn verify(&mut self, context: &mut Context, index: usize) -> Effect {
        let Nature::Verifies(goal) = self.job.actions[index].nature() else {
            // The settlement uncordons, once the verdict is in the journal.
            return self.step_done(context, index);
        };
        let verification = Verification::of_step(context, &self.job, index, goal.clone());
        let effect = verification.first_effect();
        self.stage = Stage::Verifying(index, Box::new(verification));
        effect
    }

    fn verified(&mut self, context: &mut Context, index: usize, exit: verification::Exit) -> Effect {
        let step = self.job.actions[index].words();
        match exit {
            verification::Exit::Verified => self.step_done(context, index),
            verification::Exit::NodeDeleted => self.node_deleted(context, index),
            verification::Exit::TooLittle(why) => {
                self.give_up(context, Outcome::Insufficient, &format!("could not {step}: {why}"))
            }
            verification::Exit::Failed(why) => {
                self.give_up(context, Outcome::RolledBack, &format!("could not {step}: {why}"))
            }
        }
    }

    fn step_done(&mut self, context: &mut Context, index: usize) -> Effect {
        let actions = &self.job.actions;
        context.tell(&format!(
            "step {} of {} done: {}",
            index + 1,
            actions.len(),
            actions[index].words()
        ));
        self.stage = Stage::Pausing(index + 1);
        Effect::Sleep(*context.timing().step_pause)
    }

    /// Whoever deletes a Node is taking the machine away, and a restarted kubelet would register it again.
    fn node_deleted(&mut self, context: &mut Context, index: usize) -> Effect {
        if self.job.changes_from(index) {
            return self.give_up(context, Outcome::Abandoned, "the Node was deleted");
        }
        self.job
            .note(context, "the Node was deleted; the changes stay, unverified");
        self.conclude(context, Outcome::Abandoned, true)
    }

    fn give_up(&mut self, context: &mut Context, outcome: Outcome, why: &str) -> Effect {
        self.job.note(context, why);
        self.roll_back(outcome)
    }

    fn roll_back(&mut self, outcome: Outcome) -> Effect {
        let (rollback, effect) = Rollback::start(&mut self.job, outcome);
        self.stage = Stage::RollingBack(Box::new(rollback));
        effect
    }

    fn conclude(&mut self, context: &mut Context, outcome: Outcome, keeps_changes: bool) -> Effect {
        if !uses_rollback_watchdog(&self.job.actions) {
            return self.save_outcome(context, outcome);
        }
        self.stage = Stage::Disarming { outcome, keeps_changes };
        Effect::DisarmRollback
    }

    fn save_outcome(&mut self, context: &mut Context, outcome: Outcome) -> Effect {
        let uncordons = |step: &Step| Action::from(step).nature() == Nature::Uncordons;
        if outcome.keeps_cordon() && self.job.record.undo.iter().any(uncordons) {
            self.job.note(context, "the Node stays cordoned");
        }
        let record = &mut self.job.record;
        record.undoing = None;
        record.outcome = Some(outcome);
        record.finished_at = Some(context.now.wall);
        if let Some(admitted) = &mut record.admitted {
            *admitted.baseline = Baseline::default();
        }
        context.announcements.push(Announcement::Ended(record.clone()));
        self.stage = Stage::SavingOutcome;
        Effect::Save(record.clone())
    }

    /// The fleet has to hear of a failure whether or not the journal took it. A success keeps its slot and its cordon
    /// until it is recorded: the next round would undo a record that is still open, and restart the kubelet for that.
    fn outcome_saved(&mut self, context: &Context, event: &Event) -> Effect {
        match event {
            Event::Saved(Err(_)) if self.job.record.outcome == Some(Outcome::Repaired) => {
                Effect::Sleep(*context.timing().retry)
            }
            Event::Woke => Effect::Save(self.job.record.clone()),
            Event::Stop => self.finish(),
            _ => self.settle(),
        }
    }

    fn settle(&mut self) -> Effect {
        self.stage = Stage::Settling(Settlement::default());
        Effect::ReadCluster
    }

    fn finish(&self) -> Effect {
        Effect::Finish(Ending::Ran(Box::new(self.job.record.clone())))
    }
}
