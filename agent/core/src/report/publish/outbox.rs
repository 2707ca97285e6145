//! The Events that wait to be sent, and the limit on them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::allowance::Allowance;
use crate::text::{clean, count, digest, list, shorten};

/// Each reason has the rate that Kubernetes' own components keep to.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_mins(5);
/// While the API server is away, this many may wait.
const MAX_WAITING: usize = 200;
const MAX_MESSAGE_BYTES: usize = 1024;
/// Events with these reasons are the record of what changed on a node, so no limit applies to them.
const NEVER_DROPPED: [&str; 3] = ["Repair", "Approval", "Undo"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeKind {
    Normal,
    Warning,
}

/// What an Event says.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub reason: String,
    pub message: String,
    /// For an occurrence, its time and subject. Other notices are about the present.
    pub happened: Option<(Timestamp, String)>,
    /// For one of node-problem-detector's monitors, its source.
    pub component: Option<String>,
}

impl Notice {
    pub fn new(kind: NoticeKind, reason: &str, message: &str) -> Self {
        Self {
            kind,
            reason: reason.into(),
            message: shorten(&clean(message), MAX_MESSAGE_BYTES),
            happened: None,
            component: None,
        }
    }

    pub fn is_never_dropped(&self) -> bool {
        self.component.is_none() && NEVER_DROPPED.iter().any(|prefix| self.reason.starts_with(prefix))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queued {
    /// Ends the Event's name. Sending again, or seeing an occurrence again after a restart, gives no second Event.
    pub id: String,
    pub at: Timestamp,
    pub notice: Notice,
}

#[derive(Default)]
pub struct Outbox {
    waiting: VecDeque<Queued>,
    allowances: BTreeMap<String, Allowance>,
    /// By reason, how many were dropped since that was last said.
    dropped: BTreeMap<String, usize>,
    next_drop_notice: Duration,
    serial: u64,
}

impl Outbox {
    /// `time` is the wall clock's.
    pub fn add(&mut self, notice: Notice, time: Timestamp, now: Duration) {
        if !notice.is_never_dropped() {
            let allowance = self
                .allowances
                .entry(notice.reason.clone())
                .or_insert_with(|| Allowance::new(BURST, REFILL));
            if !allowance.has_room(now) || self.waiting.len() >= MAX_WAITING {
                *self.dropped.entry(notice.reason).or_default() += 1;
                return;
            }
            allowance.spend(now);
        }
        self.enqueue(notice, time);
    }

    fn enqueue(&mut self, notice: Notice, time: Timestamp) {
        self.serial += 1;
        let (at, identity) = match &notice.happened {
            Some((at, subject)) => (*at, subject.clone()),
            None => (time, self.serial.to_string()),
        };
        let id = digest(format!("{at} {} {identity}", notice.reason).as_bytes(), 16);
        self.waiting.push_back(Queued { id, at, notice });
    }

    /// The Event to send next. It stays here until [`Self::sent`]. The last one says what was dropped, if anything.
    pub fn peek(&mut self, time: Timestamp, now: Duration) -> Option<Queued> {
        if self.waiting.is_empty() && !self.dropped.is_empty() && now >= self.next_drop_notice {
            self.next_drop_notice = now + REFILL;
            let dropped = std::mem::take(&mut self.dropped);
            let message = format!(
                "Dropped {} that came too fast: {}. The agent's log has them.",
                count(dropped.values().sum(), "Event"),
                list(dropped.iter().map(|(reason, number)| format!("{number} {reason}")))
            );
            self.enqueue(Notice::new(NoticeKind::Warning, "EventsDropped", &message), time);
        }
        self.waiting.front().cloned()
    }

    /// Removes the Event that [`Self::peek`] gave.
    pub fn sent(&mut self) {
        self.waiting.pop_front();
    }
}
