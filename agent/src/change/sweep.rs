//! The blocking part of a clean-up of files. It works in short rounds, each with fresh knowledge of what is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::remove::{Removal, remove};
use crate::host::Root;
use crate::host::disk::candidates::{Candidate, KnownPods, Lister, Places};
use crate::host::disk::inspect::{Inspector, Keep};
use crate::host::disk::{self, Scope};
use crate::host::root::modified_at;
use crate::model::{RemovableKind, Selection, Snapshot, SpaceGoal};
use crate::parse::mountinfo::{self, MountEntry};
use crate::text::redact;

/// How long one reading of open files, links and mounts is relied on, unless it took longer than that to make.
const ROUND: Duration = Duration::from_millis(250);

/// What a clean-up has done.
#[derive(Default)]
pub struct Tally {
    pub removed: usize,
    /// Each with its reason.
    pub kept: Vec<String>,
}

impl Tally {
    /// `why` can be an error of the runtime, so it is redacted.
    pub fn keep(&mut self, what: &str, why: impl std::fmt::Display) {
        self.kept.push(format!("{what} ({})", redact(&why.to_string())));
    }
}

/// Stops its sweep when it is dropped.
pub struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct Sweep {
    root: Root,
    snapshot: Snapshot,
    goal: SpaceGoal,
    stop: Arc<AtomicBool>,
    queue: Vec<Candidate>,
    /// How much of the queue has been dealt with.
    done: usize,
    pub tally: Tally,
}

impl Sweep {
    pub fn new(root: &Root, snapshot: &Snapshot, goal: &SpaceGoal) -> (Self, StopOnDrop) {
        let stop = Arc::<AtomicBool>::default();
        let sweep = Self {
            root: root.clone(),
            snapshot: snapshot.clone(),
            goal: goal.clone(),
            stop: stop.clone(),
            queue: Vec::new(),
            done: 0,
            tally: Tally::default(),
        };
        (sweep, StopOnDrop(stop))
    }

    pub fn finished(&self) -> bool {
        self.done == self.queue.len()
    }

    fn mount_table(&self) -> anyhow::Result<Vec<MountEntry>> {
        let text = self.root.proc("1/mountinfo").context("cannot read /proc/1/mountinfo")?;
        Ok(mountinfo::parse(&text))
    }

    fn deadline(&self) -> Instant {
        Instant::now() + *self.snapshot.config.disk.scan_time
    }

    /// Queues what the plan selects and a new search still finds, in the plan's order and then the oldest first.
    pub fn select(&mut self, paths: &[(RemovableKind, String)], known: Option<&KnownPods>) -> anyhow::Result<()> {
        let table = self.mount_table()?;
        let scope = Scope {
            root: &self.root,
            table: &table,
            mount_point: &self.goal.mount_point,
        };
        let mut lister = Lister::new(&scope, known, self.deadline());
        if let Err(error) = lister.list(&Places::new(&scope, &self.snapshot)) {
            self.tally.keep("what was not found", error);
        }
        let mut candidates = lister.found;
        for (kind, path) in paths {
            let selection = Selection::new(kind, path);
            let covered = |candidate: &mut Candidate| selection.covers(&candidate.kind, &candidate.path);
            let mut selected: Vec<_> = candidates.extract_if(.., covered).collect();
            if selected.is_empty() && selection.is_one() && self.root.exists(path) {
                self.tally.keep(path, "its pod is back, or it has changed");
            }
            selected.sort_by_cached_key(|candidate| {
                let file = std::fs::symlink_metadata(self.root.at(&candidate.path));
                file.map(|file| modified_at(&file)).ok()
            });
            self.queue.extend(selected);
        }
        Ok(())
    }

    /// Deals with at least one more item, unless it has been stopped.
    pub fn round(&mut self, known: Option<&KnownPods>) -> anyhow::Result<()> {
        let began = Instant::now();
        let table = self.mount_table()?;
        let scope = Scope {
            root: &self.root,
            table: &table,
            mount_point: &self.goal.mount_point,
        };
        let places = Places::new(&scope, &self.snapshot);
        let inspector = match Inspector::new(&scope, &self.snapshot, &places, &self.queue, self.deadline()) {
            Ok(inspector) => inspector,
            Err(error) => {
                self.tally.keep("everything else, which may be in use", error);
                self.done = self.queue.len();
                return Ok(());
            }
        };
        let round_ends = Instant::now() + ROUND.max(began.elapsed());
        while !self.finished() && !self.stop.load(Ordering::Relaxed) {
            if disk::has_free(&self.root, &self.goal)? {
                self.done = self.queue.len();
                break;
            }
            let candidate = &self.queue[self.done];
            match self.remove_if_unused(&inspector, candidate, known) {
                Ok(()) => self.tally.removed += 1,
                Err(why) if why.is_missing() => {}
                Err(why) => self.tally.keep(&candidate.path, why),
            }
            self.done += 1;
            if Instant::now() >= round_ends {
                break;
            }
        }
        Ok(())
    }

    fn remove_if_unused(
        &self,
        inspector: &Inspector,
        candidate: &Candidate,
        known: Option<&KnownPods>,
    ) -> Result<(), Keep> {
        let own_parts = match &candidate.kind {
            // POD/CONTAINER/FILE
            RemovableKind::RotatedContainerLog => 3,
            RemovableKind::PodRemains(uid) if !known.is_some_and(|known| known.is_gone(uid)) => {
                return Err(Keep::PodIsBack);
            }
            // UID/volumes/kubernetes.io~empty-dir/VOLUME
            RemovableKind::PodRemains(_) if candidate.path.contains("/volumes/") => 4,
            RemovableKind::PodRemains(_) | RemovableKind::RotatedHostLog => 1,
        };
        inspector.examine(candidate, self.deadline())?;
        let removal = Removal {
            path: &candidate.path,
            own_parts,
            recursive: matches!(candidate.kind, RemovableKind::PodRemains(_)),
            stop: &self.stop,
        };
        Ok(remove(self.root.prefix(), &removal)?)
    }
}
