//! What one monitor has found: its conditions and counters, and the Events that wait to be sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::clock;
use crate::facts::rules::{Board, Happening, Match, Standing, quote};
use crate::model::monitor::{Input, Monitor};
use crate::model::rules::Answer;
use crate::report::publish::{Allowance, Notice, NoticeKind};
use crate::sources::custom::follower::{Followed, Tally};
use crate::sync::lock;
use crate::text::digest;

/// For each reason. It stays below the limit of the queue, which would log every Event that it drops.
const BURST: u32 = 20;
const REFILL: Duration = Duration::from_mins(5);
const MAX_WAITING: usize = 200;

pub type SharedDesk = Arc<Mutex<Followed<Desk>>>;

pub struct Desk {
    pub monitor: Arc<Monitor>,
    pub board: Board,
    pub waiting: Vec<Notice>,
    pub lost_lines: u64,
    /// For a plugin monitor: whether its conditions may be shown yet.
    pub has_spoken: bool,
    /// By reason, with how many Events were left out since the last one.
    allowances: BTreeMap<String, (Allowance, u64)>,
    started: Instant,
    has_news: bool,
}

impl Desk {
    pub fn new(monitor: Monitor) -> Self {
        Self {
            board: Board::new(&monitor, clock::now()),
            monitor: Arc::new(monitor),
            waiting: Vec::new(),
            lost_lines: 0,
            has_spoken: false,
            allowances: BTreeMap::new(),
            started: Instant::now(),
            has_news: false,
        }
    }

    /// It changes with the monitor's rules, which then start afresh.
    pub fn state_name(&self) -> String {
        let is_plain = |character: &char| character.is_ascii_alphanumeric() || *character == '-';
        let source: String = self.monitor.source.chars().filter(is_plain).take(60).collect();
        format!("{source}-{}", digest(json!(self.monitor).to_string().as_bytes(), 8))
    }

    pub fn answered(&mut self, rule: usize, answer: &Answer) {
        let happening = self.board.answered(&self.monitor, rule, answer, clock::now());
        self.has_news |= happening.is_some() || !self.has_spoken;
        self.has_spoken = true;
        self.announce(happening);
    }

    fn announce(&mut self, happening: Option<Happening>) {
        let Some(happening) = happening else { return };
        let now = self.started.elapsed();
        let entry = self.allowances.entry(happening.reason.clone());
        let (allowance, left_out) = entry.or_insert_with(|| (Allowance::new(BURST, REFILL), 0));
        if !allowance.has_room(now) || self.waiting.len() >= MAX_WAITING {
            *left_out += 1;
            return;
        }
        allowance.spend(now);
        let mut words = vec![quote(&happening.message)];
        if *left_out > 0 {
            words.push(format!("(and {} more since the last Event)", std::mem::take(left_out)));
        }
        let kind = if happening.is_warning {
            NoticeKind::Warning
        } else {
            NoticeKind::Normal
        };
        let mut notice = Notice::new(kind, &happening.reason, &words.join(" "));
        // Lines can share their time. The count tells them apart, and is the same if a line is read again.
        let number = self.board.counts.get(&happening.reason).unwrap_or(&0);
        notice.happened = Some((happening.at, format!("{} {number} {}", self.monitor.source, words[0])));
        notice.component = Some(self.monitor.source.clone());
        self.waiting.push(notice);
        self.has_news = true;
    }
}

impl Tally for Desk {
    fn matched(&mut self, found: &Match) {
        let happening = self.board.matched(&self.monitor, found);
        self.has_news |= happening.is_some() && self.monitor.rules[found.rule].condition.is_some();
        self.announce(happening);
    }

    fn lost(&mut self, lines: u64) {
        self.lost_lines += lines;
        let message = format!("The log dropped {lines} lines before they were read");
        self.announce(Some(Happening::warning("LinesLost", message, clock::now())));
    }

    fn has_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn stored(&self) -> Value {
        json!(self.board)
    }

    fn restore(&mut self, stored: Value) {
        if let Ok(board) = serde_json::from_value(stored) {
            self.board = board;
            self.board.redact_messages();
        }
    }

    fn clear(&mut self) {
        self.board.conditions = Board::new(&self.monitor, clock::now()).conditions;
        self.has_news = true;
    }
}

/// The conditions of all monitors. Where two have the same one, the worse counts.
pub fn conditions(desks: &[SharedDesk]) -> Vec<Standing> {
    let rank = |standing: &Standing| {
        ["False", "Unknown", "True"]
            .iter()
            .position(|status| *status == standing.status)
    };
    let mut all: Vec<Standing> = Vec::new();
    for standing in desks.iter().flat_map(|desk| shown(&lock(desk))) {
        match all.iter_mut().find(|known| known.kind == standing.kind) {
            Some(known) if rank(&standing) > rank(known) => *known = standing,
            Some(_) => {}
            None => all.push(standing),
        }
    }
    all
}

/// None before the stored ones are known, or a true condition would be false for a moment after a restart.
fn shown(followed: &Followed<Desk>) -> Vec<Standing> {
    let desk = &followed.tally;
    let mut conditions = desk.board.conditions.clone();
    match (&desk.monitor.input, followed.sight()) {
        (Input::Plugins(_), _) => conditions.retain(|_| desk.has_spoken),
        (Input::Lines(_), None) => conditions.retain(Standing::is_true),
        (Input::Lines(_), Some(Ok(()))) => {}
        (Input::Lines(_), Some(Err(why))) => {
            for standing in conditions.iter_mut().filter(|standing| !standing.is_true()) {
                standing.status = "Unknown".into();
                standing.message = quote(why.reason());
            }
        }
    }
    conditions
}
