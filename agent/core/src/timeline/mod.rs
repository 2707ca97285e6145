//! What changed on a node: the last known value of each tracked thing, and a bounded list of its changes.

mod items;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Report, Snapshot, TimelineEntry, Tracked, TrackedGroups, TrackedItems};
use crate::sort;
use crate::text::{clean, redact, shorten};

pub const SCHEMA: u32 = 1;
pub const MAX_ENTRIES: usize = 300;
/// Of one group, such as the flags of the kubelet. The rest are not tracked.
const MAX_ITEMS: usize = 200;
const MAX_TEXT_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    schema: u32,
    /// False in a file of release 0.1.0, whose findings quote whole log lines and program output.
    #[serde(default)]
    is_redacted: bool,
    pub began_at: Timestamp,
    known: TrackedGroups,
    /// Oldest first.
    pub entries: Vec<TimelineEntry>,
}

impl Timeline {
    pub fn new(now: Timestamp) -> Self {
        Self {
            schema: SCHEMA,
            is_redacted: true,
            began_at: now,
            // A finding that is there from the start is news. The other first values are not.
            known: TrackedGroups::from([(items::FINDINGS.into(), TrackedItems::new())]),
            entries: Vec::new(),
        }
    }

    /// Removes from the findings that release 0.1.0 stored what this release would not publish.
    pub fn redact_legacy_findings(&mut self) {
        if std::mem::replace(&mut self.is_redacted, true) {
            return;
        }
        let known = self.known.get_mut(items::FINDINGS).into_iter().flatten();
        let known = known.map(|(name, item)| (name, &mut item.shown));
        let entries = self
            .entries
            .iter_mut()
            .flat_map(|TimelineEntry { what, old, new, .. }| {
                let name = &*what;
                old.iter_mut().chain(new).map(move |value| (name, value))
            });
        for (name, value) in known.chain(entries).filter(|(name, _)| name.starts_with("finding ")) {
            // The format of a custom check's value is `SEVERITY: SUMMARY: QUOTED TEXT`.
            if name.starts_with("finding custom.")
                && let Some((index, _)) = value.match_indices(": ").nth(1)
            {
                value.truncate(index);
            }
            *value = redact(value);
        }
    }

    /// Returns whether there is anything new to keep.
    pub fn record(&mut self, snapshot: &Snapshot, report: &Report) -> bool {
        let own = items::groups(snapshot, report, self.known.get(items::FINDINGS));
        let of_kubelet = snapshot
            .kubelet
            .seen()
            .into_iter()
            .flat_map(|kubelet| &*kubelet.tracked);
        let mut has_news = false;
        for (group, items) in of_kubelet.chain(&own) {
            let items = items.iter().take(MAX_ITEMS).map(|(name, item)| (name.as_str(), item));
            has_news |= self.record_group(group, &items.collect(), snapshot.taken_at);
        }
        if has_news {
            sort::by_key(&mut self.entries, |entry| entry.at);
            self.make_room();
        }
        has_news
    }

    fn record_group(&mut self, group: &str, items: &BTreeMap<&str, &Tracked>, now: Timestamp) -> bool {
        let owned = || {
            items
                .iter()
                .map(|(name, item)| ((*name).to_owned(), (*item).clone()))
                .collect()
        };
        let Some(known) = self.known.get_mut(group) else {
            self.known.insert(group.into(), owned());
            return true;
        };
        let earlier_entries = self.entries.len();
        let names: BTreeSet<_> = known.keys().map(String::as_str).chain(items.keys().copied()).collect();
        for name in names {
            let (old, new) = (known.get(name), items.get(name).copied());
            if old.zip(new).is_some_and(|(old, new)| !old.differs_from(new)) {
                continue;
            }
            let brief = |text: &str| clean(&shorten(text, MAX_TEXT_BYTES));
            let shown = |item: &Tracked| brief(&item.shown);
            self.entries.push(TimelineEntry {
                at: new.and_then(|new| new.since).map_or(now, |since| since.min(now)),
                what: brief(name),
                old: old.map(shown),
                new: new.map(shown),
            });
        }
        let has_changed = self.entries.len() > earlier_entries;
        if has_changed {
            *known = owned();
        }
        has_changed
    }

    /// What changes most often loses its oldest entries first. So a crash loop cannot push out the edit that caused it.
    fn make_room(&mut self) {
        while self.entries.len() > MAX_ENTRIES {
            let mut counts = BTreeMap::<&str, usize>::new();
            for entry in &self.entries {
                *counts.entry(&entry.what).or_default() += 1;
            }
            let most = counts.values().max();
            let oldest = self
                .entries
                .iter()
                .position(|entry| counts.get(entry.what.as_str()) == most);
            self.entries.remove(oldest.unwrap_or(0));
        }
    }
}
