//! A disk's use by namespace, so that an alert can go to a workload's owners.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{FileSystem, Snapshot, UsageEntry};
use crate::sort;

/// Each becomes a metric's series.
const MOST_NAMESPACES: usize = 10;

/// In bytes, the largest first.
pub fn usage<'a>(snapshot: &'a Snapshot, fs: &FileSystem) -> Vec<(&'a str, u64)> {
    let entries = fs.usage.seen().into_iter().flat_map(|usage| &usage.entries);
    largest(snapshot, entries.map(|entry| (entry, entry.size.bytes)).collect())
}

/// In bytes a second, the fastest first.
pub fn growth<'a>(snapshot: &'a Snapshot, fs: &FileSystem) -> Vec<(&'a str, u64)> {
    let rates = fs
        .growth
        .iter()
        .map(|growth| (&growth.holder, growth.per_minute.bytes / 60));
    largest(snapshot, rates.collect())
}

fn largest<'a>(snapshot: &'a Snapshot, amounts: Vec<(&UsageEntry, u64)>) -> Vec<(&'a str, u64)> {
    let mut sums = BTreeMap::<&str, u64>::new();
    for (entry, amount) in amounts {
        if let Some(namespace) = namespace(snapshot, entry) {
            let sum = sums.entry(namespace).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sort::by_key(&mut sums, |(_, sum)| Reverse(*sum));
    sums.truncate(MOST_NAMESPACES);
    sums
}

/// The namespace of the pod that owns or writes it, if the API or the runtime knows that pod.
fn namespace<'a>(snapshot: &'a Snapshot, entry: &UsageEntry) -> Option<&'a str> {
    let mut writers = entry.users.iter().filter(|user| user.writes);
    let uid = entry.pod_uid.as_ref();
    let uid = uid.or_else(|| writers.find_map(|user| user.pod_uid.as_ref()))?;
    if let Some(pod) = snapshot.pod(uid) {
        return Some(&pod.id.namespace);
    }
    let mut sandboxes = snapshot.runtime.seen()?.sandboxes.iter();
    Some(&sandboxes.find(|sandbox| sandbox.pod.uid == *uid)?.pod.namespace)
}
