//! Finds and counts everything that a safe clean-up may remove, and lists it briefly enough for a plan.

use std::time::Instant;

use super::Scope;
use super::candidates::{KnownPods, Lister, Places};
use super::inspect::{Inspector, Keep};
use super::search_error::SearchError;
use crate::model::{FileSystem, Removable, RemovableKind, Selection, Size, Snapshot};
use crate::sort;

/// Beyond either of these a plan names directories instead of paths, so that it fits the journal.
const MAX_LISTED: usize = 200;
const MAX_LISTED_BYTES: usize = 32 * 1024;
/// As many as a command that is to be pasted can name.
const MAX_OLD_LOGS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Search {
    pub found: Vec<Removable>,
    /// What only has to grow older.
    pub soon: Size,
    /// Why there may be more.
    pub incomplete: Option<String>,
}

impl Search {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self {
            incomplete: Some(reason.into()),
            ..Self::default()
        }
    }

    pub fn apply_to(self, fs: &mut FileSystem) {
        fs.removable = self.found;
        fs.removable_soon = self.soon;
        fs.removable_partial = self.incomplete.is_some();
        fs.removable_partial_reason = self.incomplete;
    }
}

/// Blocks until about `deadline`.
pub fn find(scope: &Scope, snapshot: &Snapshot, deadline: Instant) -> Search {
    let places = Places::new(scope, snapshot);
    let known = KnownPods::of(snapshot);
    let mut search = Search::default();
    let result = gather(scope, snapshot, &places, known.as_ref(), deadline, &mut search);
    // How far a search gets in its time varies, and the plan must not. The clean-up has time to search again.
    let out_of_time = matches!(result, Err(SearchError::OutOfTime));
    let listed_bytes: usize = search.found.iter().map(|item| item.path.len()).sum();
    if out_of_time || search.found.len() > MAX_LISTED || listed_bytes > MAX_LISTED_BYTES {
        search.found = by_directory(&places, known.is_some(), &search.found);
    }
    sort::by(&mut search.found, |a, b| a.path.cmp(&b.path));
    search.incomplete = match result {
        Err(error) => Some(error.to_string()),
        Ok(()) if known.is_none() => Some("the API or the runtime did not say which pods exist".into()),
        Ok(()) => None,
    };
    search
}

/// The largest rotated logs in /var/log that a clean-up would take, were that directory listed and they a little older.
pub fn old_logs(scope: &Scope, snapshot: &Snapshot, deadline: Instant) -> Vec<(String, Size)> {
    let places = Places {
        pod_logs: None,
        pods: None,
        host_logs: Vec::from_iter(scope.place("/var/log").and(scope.root.resolve("/var/log").ok())),
    };
    let mut logs = Vec::new();
    let mut lister = Lister::new(scope, None, deadline);
    if lister.list(&places).is_err() || lister.found.is_empty() {
        return logs;
    }
    let Ok(inspector) = Inspector::new(scope, snapshot, &places, &lister.found, deadline) else {
        return logs;
    };
    for candidate in &lister.found {
        if let Ok(Removable { size, .. }) | Err(Keep::Recent(size)) = inspector.examine(candidate, deadline) {
            logs.push((candidate.path.clone(), size));
        }
    }
    sort::by(&mut logs, |a, b| (b.1.bytes, &a.0).cmp(&(a.1.bytes, &b.0)));
    logs.truncate(MAX_OLD_LOGS);
    logs
}

fn gather(
    scope: &Scope,
    snapshot: &Snapshot,
    places: &Places,
    known: Option<&KnownPods>,
    deadline: Instant,
    search: &mut Search,
) -> Result<(), SearchError> {
    let mut lister = Lister::new(scope, known, deadline);
    let listing = lister.list(places);
    if lister.found.is_empty() {
        return listing;
    }
    let inspector = Inspector::new(scope, snapshot, places, &lister.found, deadline)?;
    for candidate in lister.found {
        match inspector.examine(&candidate, deadline) {
            Ok(removable) => search.found.push(removable),
            Err(Keep::Recent(size)) => search.soon += size,
            Err(Keep::OutOfTime) => return Err(SearchError::OutOfTime),
            Err(_) => {}
        }
    }
    listing
}

/// One entry for each kind of thing in each place, with the sum of what was found there.
fn by_directory(places: &Places, pods_known: bool, found: &[Removable]) -> Vec<Removable> {
    let mut groups = Vec::new();
    if pods_known {
        for dir in places.pod_logs.iter().chain(&places.pods) {
            groups.push(group(RemovableKind::PodRemains(String::new()), dir));
        }
    }
    if let Some(dir) = &places.pod_logs {
        groups.push(group(RemovableKind::RotatedContainerLog, dir));
    }
    // The innermost first, so that it gets what an outer one covers too.
    for dir in places.host_logs.iter().rev() {
        groups.push(group(RemovableKind::RotatedHostLog, dir));
    }
    for item in found {
        let covers = |group: &&mut Removable| Selection::new(&group.kind, &group.path).covers(&item.kind, &item.path);
        if let Some(group) = groups.iter_mut().find(covers) {
            group.size += item.size;
            group.modified_at = group.modified_at.max(item.modified_at);
        }
    }
    groups
}

fn group(kind: RemovableKind, dir: &str) -> Removable {
    Removable {
        kind,
        path: Selection::path_for_all_in(dir),
        modified_at: jiff::Timestamp::default(),
        size: Size::default(),
    }
}
