//! Runs plans, as a pure state machine: `(state, event) → (state, announcements, effect)`.
//!
//! The driver performs each effect and answers it with an event. While [`Executor::running_plan`] names a plan, it also
//! keeps two things alive, [`heartbeat`] apart: the Leases of `Fleet::renewals`, and the rollback watchdog's heartbeat.
//!
//! ```text
//! admission ─▶ step ─▶ … ─▶ verification ─▶ outcome ─▶ settlement
//!                └──────────────┴─▶ rollback ──┘
//! ```

mod admission;
mod by_hand;
mod context;
mod progress;
mod protocol;
mod regression;
mod rollback;
mod run;
mod settlement;
mod step;
mod verification;
mod watchdog;

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use admission::Admission;
pub use by_hand::{UndoRequest, abort_open_plan, undo_record, way_back, way_back_is_open};
use context::Context;
pub use protocol::*;
use run::Run;
pub use watchdog::{WatchdogDecision, evaluate_restart};

use crate::config::Config;
use crate::model::Record;
use crate::policy::Witness;

/// One for each agent. It works on one task at a time.
#[derive(Debug, Clone)]
pub struct Executor {
    node: String,
    witness: Witness,
    state: State,
}

#[derive(Debug, Clone)]
enum State {
    Idle,
    Admitting(Box<Admission>),
    Running(Box<Run>),
}

/// Several renewals fit into one slot, so that a lost one is no silence.
pub fn heartbeat(config: &Config) -> Duration {
    *config.timing.slot / 6
}

impl Executor {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            witness: Witness::default(),
            state: State::Idle,
        }
    }

    /// The id of the plan whose record is being worked on.
    pub fn running_plan(&self) -> Option<&str> {
        self.running_record().map(|record| record.plan.id.as_str())
    }

    pub fn running_record(&self) -> Option<&Record> {
        match &self.state {
            State::Running(run) => Some(run.record()),
            State::Idle | State::Admitting(_) => None,
        }
    }

    /// The caller holds the journal's lock from here until `Effect::Finish`.
    pub fn begin(&mut self, now: Now, task: Task) -> Output {
        let mut context = Context {
            node: &self.node,
            now,
            announcements: Vec::new(),
        };
        let effect = match task {
            Task::Attempt(attempt) => {
                let (admission, effect) = Admission::start(attempt);
                self.state = State::Admitting(Box::new(admission));
                effect
            }
            Task::Resume(record) => {
                let (run, effect) = Run::resume(&mut context, record);
                self.state = State::Running(Box::new(run));
                effect
            }
        };
        Output {
            announcements: context.announcements,
            effect,
        }
    }

    pub fn advance(&mut self, now: Now, event: Event) -> Output {
        let mut context = Context {
            node: &self.node,
            now,
            announcements: Vec::new(),
        };
        let effect = match &mut self.state {
            State::Idle => Effect::Finish(Ending::Withheld("no task is under way".into())),
            State::Running(run) => run.on(&mut context, event),
            State::Admitting(admission) => match admission.on(&mut context, &mut self.witness, event) {
                Continue(effect) => effect,
                Break(Err(withheld)) => Effect::Finish(Ending::Withheld(withheld)),
                Break(Ok(record)) => {
                    let (run, effect) = Run::start(&mut context, record);
                    self.state = State::Running(Box::new(run));
                    effect
                }
            },
        };
        if matches!(effect, Effect::Finish(_)) {
            self.state = State::Idle;
        }
        Output {
            announcements: context.announcements,
            effect,
        }
    }
}
