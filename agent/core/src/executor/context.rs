//! What the stages of the executor share.

use std::ops::ControlFlow;
use std::time::Duration;

use super::{Announcement, Effect, Now};
use crate::actions::{self, Action, Change, Service};
use crate::config::Timing;
use crate::model::{Node, Record};
use crate::text::{clean, shorten};

/// A stage goes on with an effect, or ends with a result.
pub type Flow<Exit> = ControlFlow<Exit, Effect>;

/// Between two readings of a node that is being waited for.
pub const POLL: Duration = Duration::from_secs(1);

pub struct Context<'a> {
    pub node: &'a str,
    pub now: Now<'a>,
    pub announcements: Vec<Announcement>,
}

impl Context<'_> {
    pub fn timing(&self) -> &Timing {
        &self.now.config.timing
    }

    pub fn since(&self, uptime: Duration) -> Duration {
        self.now.uptime.saturating_sub(uptime)
    }

    pub fn tell(&mut self, line: &str) {
        self.announcements.push(Announcement::Progress(clean(line)));
    }
}

/// A plan under way.
#[derive(Debug, Clone)]
pub struct Job {
    pub record: Record,
    pub actions: Vec<Action>,
    /// When the API stopped answering, while it does not.
    api_away_since: Option<Duration>,
    /// Whether the agent and its link to the API have lasted the whole run. Only then does a success speak for the
    /// repair: a node that came back may have been brought back by hand.
    pub unbroken: bool,
}

impl Job {
    pub fn new(mut record: Record, unbroken: bool) -> Self {
        record.waiting = None;
        Self {
            actions: actions::steps(&record.plan.steps),
            record,
            api_away_since: None,
            unbroken,
        }
    }

    pub fn note(&mut self, context: &mut Context, text: &str) {
        let text = shorten(&clean(text), 1000);
        context.tell(&text);
        self.record.notes.push(text);
    }

    /// Returns for how long the API has been away.
    pub fn api_is_away(&mut self, context: &mut Context, why: &str) -> Duration {
        if self.api_away_since.is_none() {
            context.tell(&format!("waiting for the API: {why}"));
        }
        let away = context.since(*self.api_away_since.get_or_insert(context.now.uptime));
        if away > *context.timing().slot / 2 {
            self.unbroken = false;
        }
        away
    }

    pub fn api_answers(&mut self) {
        self.api_away_since = None;
    }

    /// A Node of the same name that has registered since is another Node.
    pub fn is_own(&self, node: &Node) -> bool {
        self.record
            .admitted
            .as_ref()
            .is_none_or(|admitted| admitted.node_uid == node.uid)
    }

    /// Whether the step at `index`, or one after it, changes anything.
    pub fn changes_from(&self, index: usize) -> bool {
        self.actions
            .iter()
            .skip(index)
            .any(|action| action.nature().is_change())
    }

    pub fn begun(&self) -> &[Action] {
        &self.actions[..self.record.begun.min(self.actions.len())]
    }
}

/// The service that the first protected action of `actions` restarts or reconfigures.
pub fn find_protected_service(actions: &[Action]) -> Option<Service> {
    actions
        .iter()
        .find_map(|action| action.nature().get_protected_service())
}

/// Whether any of `actions` arms the rollback watchdog.
pub fn uses_rollback_watchdog(actions: &[Action]) -> bool {
    find_protected_service(actions).is_some()
}
