//! Says what grows on one file system: single files from the processes that write them, and the rest from scan to scan.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::growing_files::GrowingFiles;
use super::owner::Owner;
use super::series::Series;
use super::{Scope, descriptors};
use crate::model::{Category, Growth, Resource, Size, Snapshot, Usage, UsageEntry};
use crate::parse::mountinfo::within;
use crate::sort;

/// Long enough for a program that writes once a second.
pub const SHORTEST_PAUSE: Duration = Duration::from_millis(1500);
/// Once there is a first answer, measuring takes at most this part of the time.
const BUSY_ONE_IN: u32 = 20;
/// For each of bytes and inodes.
const MOST_LISTED: usize = 10;

#[derive(Default)]
pub struct GrowthMeter {
    files: GrowingFiles,
    scans: Series<Owner>,
    measurements: usize,
    not_before: Option<Instant>,
    last: Vec<Growth>,
}

impl GrowthMeter {
    pub fn last(&self) -> Vec<Growth> {
        self.last.clone()
    }

    /// The third call is the first that can find anything. One that comes too soon repeats the last answer.
    pub fn measure(
        &mut self,
        scope: &Scope,
        snapshot: &Snapshot,
        image_dir: &str,
        usage: Option<&Usage>,
    ) -> Vec<Growth> {
        let began = Instant::now();
        if self.not_before.is_some_and(|time| began < time) {
            return self.last.clone();
        }
        let large = usage.map_or(&[][..], |usage| &usage.entries);
        self.files
            .measure(scope, large, began + *snapshot.config.timing.source_deadline / 2);
        if let Some(usage) = usage
            && usage.partial.is_none()
            && self.scans.last_at() != Some(usage.measured_at)
        {
            self.scans.push(usage.measured_at, totals(usage, scope.mount_point));
        }
        let mut all = self.files.growth(scope, snapshot, image_dir);
        self.add_from_scans(&mut all);
        for growth in &mut all {
            if let Some(scanned) = large.iter().find(|entry| Owner::of(entry) == Owner::of(&growth.holder)) {
                add_what_the_scan_knows(&mut growth.holder, scanned);
            }
        }
        self.last = fastest(all);
        for growth in &mut self.last {
            if !growth.holder.users.iter().any(|user| user.writes) && Owner::of(&growth.holder).itemised() {
                growth.likely_writer = self.files.likely_writer(scope, growth.per_minute.bytes);
            }
        }
        self.measurements += 1;
        let rest = match self.measurements {
            ..3 => Duration::ZERO,
            _ => began.elapsed() * BUSY_ONE_IN,
        };
        self.not_before = Some(began + SHORTEST_PAUSE.max(rest));
        self.last.clone()
    }

    /// Adds what the scans saw grow, unless something in it that is listed already makes up most of that.
    fn add_from_scans(&self, all: &mut Vec<Growth>) {
        let mut rising: Vec<_> = self.scans.rising().collect();
        sort::by_key(&mut rising, |(owner, ..)| Reverse(owner.name.len()));
        for (owner, size, per_minute) in rising {
            let explains = |known: &Growth| {
                let is_inside = owner.name.starts_with('/') && within(&known.holder.name, &owner.name);
                let is_most = |resource| known.per_minute.get(resource) >= per_minute.get(resource) / 2;
                let is_of_its_kind = owner.name.is_empty() && owner.category == known.holder.category;
                let is_same = Owner::of(&known.holder) == *owner;
                (is_same || is_inside || is_of_its_kind) && Resource::BOTH.into_iter().all(is_most)
            };
            if all.iter().any(explains) {
                continue;
            }
            match all.iter_mut().find(|known| Owner::of(&known.holder) == *owner) {
                Some(known) => known.per_minute = per_minute,
                None => all.push(Growth {
                    holder: owner.clone().entry(size),
                    per_minute,
                    likely_writer: None,
                }),
            }
        }
    }
}

/// A volume holds more than its open files, and a file may have readers or back a loop device.
fn add_what_the_scan_knows(holder: &mut UsageEntry, scanned: &UsageEntry) {
    holder.size.bytes = holder.size.bytes.max(scanned.size.bytes);
    if scanned.file.is_some() {
        holder.file.clone_from(&scanned.file);
    }
    holder.held.clone_from(&scanned.held);
    for user in &scanned.users {
        descriptors::add_user(&mut holder.users, user.clone());
    }
}

/// The scan's lines, and each directory above them with its sum: one that fills with new files has no line of its own.
fn totals(usage: &Usage, mount_point: &str) -> BTreeMap<Owner, Size> {
    let mut totals = BTreeMap::<Owner, Size>::new();
    for entry in usage
        .entries
        .iter()
        .filter(|entry| entry.category != Category::Remainder)
    {
        let owner = Owner::of(entry);
        if entry.is_path() && owner.itemised() {
            for (end, _) in entry
                .name
                .match_indices('/')
                .filter(|(end, _)| *end > mount_point.len())
            {
                *totals
                    .entry(Owner::new(entry.category, &entry.name[..end]))
                    .or_default() += entry.size;
            }
        }
        *totals.entry(owner).or_default() += entry.size;
    }
    totals
}

fn fastest(mut all: Vec<Growth>) -> Vec<Growth> {
    let mut kept = Vec::new();
    for resource in Resource::BOTH {
        sort::by_key(&mut all, |growth| Reverse(growth.per_minute.get(resource)));
        kept.extend(all.drain(..all.len().min(MOST_LISTED)));
    }
    kept
}
