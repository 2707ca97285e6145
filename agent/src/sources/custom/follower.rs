//! Applies rules to a log on a thread of its own, so that neither a flood nor a dead disk holds the agent up.
//!
//! The position is stored in one file with what the lines before it came to. So a restart neither loses nor repeats one.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::rules::{Match, Matcher};
use crate::host::Root;
use crate::host::follow::{self, Position, Reader};
use crate::model::rules::{LineRules, Log};
use crate::model::{NoVerdict, unknown};
use crate::sources::engine::Trigger;
use crate::store::rules::Shelf;
use crate::sync::lock;
use crate::{clock, text};

/// Lines that matched nothing can be read twice without harm, so their position is stored seldom.
const SAVE_POSITION_EVERY: Duration = Duration::from_secs(10);
const SAVE_IN_A_FLOOD_EVERY: Duration = Duration::from_millis(500);
const REOPEN_A_FILE_AFTER: Duration = Duration::from_secs(1);
const REOPEN_AFTER: Duration = Duration::from_secs(10);
const STUCK_AFTER: Duration = Duration::from_mins(1);

/// What the matches come to.
pub trait Tally: Send + 'static {
    fn matched(&mut self, found: &Match);
    fn lost(&mut self, lines: u64);
    /// Whether its owner has to be woken. Asked about once a second.
    fn has_news(&mut self) -> bool;
    fn stored(&self) -> Value;
    fn restore(&mut self, stored: Value);
    /// The operator has removed its file.
    fn clear(&mut self);
}

/// The thread ends once its owner has dropped this.
pub struct Followed<T: ?Sized> {
    /// `None` until the log has been read to its end, or has failed.
    sight: Option<Result<(), NoVerdict>>,
    last_step: Instant,
    pub tally: T,
}

impl<T> Followed<T> {
    pub fn new(tally: T) -> Self {
        Self {
            sight: None,
            last_step: Instant::now(),
            tally,
        }
    }

    /// Whether the tally has all that the log holds. `None` while that is first read.
    pub fn sight(&self) -> Option<Result<(), NoVerdict>> {
        if !matches!(self.sight, Some(Err(_))) && self.last_step.elapsed() > STUCK_AFTER {
            return Some(unknown("a read of the log is stuck"));
        }
        self.sight.clone()
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    since: Timestamp,
    position: Option<Position>,
    tally: Value,
}

pub struct Follower {
    pub root: Root,
    pub rules: LineRules,
    pub shelf: Shelf,
    pub name: String,
    pub trigger: Trigger,
    /// It reads what is there, and ends.
    pub only_once: bool,
}

impl Follower {
    pub fn start<T: Tally>(self, followed: &Arc<Mutex<Followed<T>>>) {
        let weak: Weak<Mutex<Followed<T>>> = Arc::downgrade(followed);
        let thread = std::thread::Builder::new().name("follower".into());
        if let Err(error) = thread.spawn(move || Progress::resume(self, weak).run()) {
            lock(followed).sight = Some(unknown(format!("cannot start a thread: {error}")));
        }
    }
}

struct Progress {
    job: Follower,
    followed: Weak<Mutex<Followed<dyn Tally>>>,
    since: Timestamp,
    position: Option<Position>,
    has_unsaved_match: bool,
    saved: Option<(Instant, Option<Position>)>,
    has_file: bool,
    has_warned: bool,
}

impl Progress {
    fn resume(job: Follower, followed: Weak<Mutex<Followed<dyn Tally>>>) -> Self {
        let stored = job.shelf.load::<State>(&job.name);
        let mut progress = Self {
            since: job.rules.start(follow::booted_at(&job.root), clock::now()),
            job,
            followed,
            position: None,
            has_unsaved_match: false,
            saved: None,
            has_file: false,
            has_warned: false,
        };
        if let Some(state) = stored {
            progress.since = state.since;
            progress.position = state.position;
            progress.with(|followed| followed.tally.restore(state.tally));
        }
        progress
    }

    /// `None` once the owner has gone.
    fn with<T>(&self, work: impl FnOnce(&mut Followed<dyn Tally>) -> T) -> Option<T> {
        self.followed.upgrade().map(|followed| work(&mut *lock(&followed)))
    }

    fn run(mut self) {
        let is_file = matches!(self.job.rules.log, Log::File(_));
        while let Err(why) = self.follow() {
            let is_final = self.job.only_once || matches!(why, NoVerdict::Skipped(_));
            if self.settle(Some(Err(why))).is_none() || is_final {
                return;
            }
            std::thread::sleep(if is_file { REOPEN_A_FILE_AFTER } else { REOPEN_AFTER });
        }
    }

    fn follow(&mut self) -> Result<(), NoVerdict> {
        let Follower { root, rules, .. } = &self.job;
        if self.job.only_once && self.position.is_none() && matches!(rules.log, Log::File(_)) {
            return unknown(format!(
                "no agent follows {}, and its lines do not tell their age",
                rules.log
            ));
        }
        let mut matcher = Matcher::new(rules, follow::zone(root), self.since).map_err(NoVerdict::Unknown)?;
        let mut reader = follow::open(root, rules, self.position.clone(), self.since)?;
        loop {
            self.follow_the_clock(&mut matcher);
            let is_last = self.read(reader.as_mut(), &mut matcher)?;
            if self.settle(is_last.then_some(Ok(()))).is_none() || is_last && self.job.only_once {
                return Ok(());
            }
            if is_last {
                reader.wait();
            }
        }
    }

    /// After the clock was set back, every new line would seem to be from before the start.
    fn follow_the_clock(&mut self, matcher: &mut Matcher) {
        let now = clock::now();
        if now < self.since {
            let start = self.job.rules.start(follow::booted_at(&self.job.root), now);
            self.since = self.since.min(start);
            matcher.since = self.since;
        }
    }

    fn read(&mut self, reader: &mut dyn Reader, matcher: &mut Matcher) -> anyhow::Result<bool> {
        let mut has_match = false;
        let progress = reader.read(&mut |at, line| {
            matcher.feed(at, line, &mut |found| {
                has_match = true;
                self.with(|followed| followed.tally.matched(&found));
            });
        });
        self.position = reader.position();
        self.has_unsaved_match |= has_match;
        let progress = progress?;
        if progress.lost > 0 {
            self.has_unsaved_match = true;
            self.with(|followed| followed.tally.lost(progress.lost));
        }
        Ok(progress.is_last)
    }

    /// Stores the state if that is due, and wakes the owner if there is news. `sight` is `None` while more is waiting.
    fn settle(&mut self, sight: Option<Result<(), NoVerdict>>) -> Option<()> {
        if self.has_file && !self.job.shelf.has(&self.job.name) {
            self.with(|followed| followed.tally.clear())?;
            self.saved = None;
            self.has_file = false;
        }
        let is_due = self.saved.as_ref().is_none_or(|(at, position)| {
            let has_moved = *position != self.position && at.elapsed() >= SAVE_POSITION_EVERY;
            has_moved || self.has_unsaved_match && (sight.is_some() || at.elapsed() >= SAVE_IN_A_FLOOD_EVERY)
        });
        if is_due {
            self.save()?;
        }
        let has_news = self.with(|followed| {
            followed.last_step = Instant::now();
            let has_other_sight = sight.is_some() && followed.sight != sight;
            if has_other_sight {
                followed.sight = sight;
            }
            followed.tally.has_news() || has_other_sight
        })?;
        if has_news {
            self.job.trigger.notify_one();
        }
        Some(())
    }

    fn save(&mut self) -> Option<()> {
        let state = State {
            since: self.since,
            position: self.position.clone(),
            tally: self.with(|followed| followed.tally.stored())?,
        };
        let result = self.job.shelf.save(&self.job.name, &state);
        self.has_file = matches!(result, Ok(true));
        if let Err(error) = result
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let error = text::error_chain(error.as_ref());
            tracing::warn!(
                error,
                "cannot keep the position in {} for a restart",
                self.job.rules.log
            );
        }
        self.has_unsaved_match = false;
        self.saved = Some((Instant::now(), state.position));
        Some(())
    }
}
