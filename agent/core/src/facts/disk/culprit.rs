//! Whether evicting pods would do less harm than the kubelet is about to do, and which pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::gauge::{Gauge, gauges};
use super::{forecast, growth};
use crate::model::{Category, NoVerdict, Pod, PodId, Resource, Snapshot, UsageEntry, unknown};
use crate::sort;
use crate::text::float;

/// Before the threshold is reached, a pod is evicted only if the kubelet is forecast to start evicting within this time.
const EVICTION_HORIZON: Duration = Duration::from_mins(2);

/// A pod with the space that its eviction frees: that of its emptyDirs and writable layers.
pub struct Culprit<'a> {
    pub pod: &'a Pod,
    pub size: u64,
    pub largest: &'a UsageEntry,
}

/// The fewest pods whose eviction ends the shortage, the largest first.
///
/// Empty unless the kubelet is about to evict pods itself, and these are the cause.
pub fn find_culprits<'a>(snapshot: &'a Snapshot, gauge: &Gauge<'a>) -> Vec<Culprit<'a>> {
    let candidates = sum_by_pod(snapshot, gauge);
    if !is_filled_by(gauge, &candidates) {
        return Vec::new();
    }
    let culprits = select_largest(candidates, gauge.shortfall(snapshot));
    let is_culprits = |entry: &UsageEntry| {
        let is_owner = |culprit: &Culprit| entry.pod_uid.as_deref() == Some(culprit.pod.local_uid());
        is_freed_by_eviction(entry) && culprits.iter().any(is_owner)
    };
    let is_justified = if gauge.rule.is_none() {
        false
    } else if gauge.held(snapshot) {
        // The kubelet removes all unused images first, and evicts no pod if that is enough.
        gauge.available.saturating_add(gauge.image_cache(snapshot)) < gauge.release
            && growth::dominant(snapshot, gauge).is_none_or(|growth| is_culprits(&growth.holder))
    } else {
        forecast::due(snapshot, gauge).is_some_and(|forecast| {
            let image_cache_seconds = float(gauge.image_cache(snapshot)) / forecast.loss_per_second;
            forecast.left.as_secs_f64() + image_cache_seconds < EVICTION_HORIZON.as_secs_f64()
                && forecast.cause(gauge).is_some_and(|growth| is_culprits(&growth.holder))
        })
    };
    if is_justified { culprits } else { Vec::new() }
}

/// Fails unless `find_culprits` returns exactly `pods` for `resource` of the file system at `mount_point`.
pub fn require_culprits(
    snapshot: &Snapshot,
    mount_point: &str,
    resource: Resource,
    pods: &[PodId],
) -> Result<(), NoVerdict> {
    let gauges = gauges(snapshot)?;
    let gauge = gauges
        .iter()
        .find(|gauge| gauge.fs.mount_point == mount_point && gauge.resource == resource);
    let culprits = gauge.map_or_default(|gauge| find_culprits(snapshot, gauge));
    if culprits.len() == pods.len() && culprits.iter().all(|culprit| pods.contains(&culprit.pod.id)) {
        return Ok(());
    }
    unknown(format!("the free space on {mount_point}, or what uses it, has changed"))
}

fn is_freed_by_eviction(entry: &UsageEntry) -> bool {
    matches!(entry.category, Category::EmptyDir | Category::WritableLayer)
}

/// The largest first.
fn sum_by_pod<'a>(snapshot: &'a Snapshot, gauge: &Gauge<'a>) -> Vec<Culprit<'a>> {
    let mut by_uid = BTreeMap::<&str, Culprit>::new();
    for entry in gauge.holders() {
        if is_freed_by_eviction(entry)
            && let Some(uid) = &entry.pod_uid
            && let Some(pod) = snapshot.pod(uid)
        {
            let culprit = by_uid.entry(uid).or_insert(Culprit {
                pod,
                size: 0,
                largest: entry,
            });
            culprit.size = culprit.size.saturating_add(entry.size.get(gauge.resource));
        }
    }
    let mut culprits: Vec<_> = by_uid.into_values().collect();
    sort::by_key(&mut culprits, |culprit| Reverse(culprit.size));
    culprits
}

/// Whether `pods` use more than everything else together, apart from images.
fn is_filled_by(gauge: &Gauge, pods: &[Culprit]) -> bool {
    let mut entries = gauge.holders();
    entries.retain(|entry| !matches!(entry.category, Category::ImagesInUse | Category::ImagesUnused));
    let sizes = entries.iter().map(|entry| entry.size.get(gauge.resource));
    pods.iter().map(|pod| pod.size).fold(0, u64::saturating_add) > sizes.fold(0, u64::saturating_add) / 2
}

/// The shortest prefix of `candidates` that frees `shortfall`. A pod with less than half of the first one's size is
/// not a cause, so the result is empty if such a pod would be needed.
fn select_largest(mut candidates: Vec<Culprit>, shortfall: u64) -> Vec<Culprit> {
    let min_size = candidates.first().map_or(0, |largest| largest.size / 2);
    candidates.retain(|candidate| candidate.size >= min_size);
    let mut freed = 0_u64;
    let last_index = candidates.iter().position(|candidate| {
        freed = freed.saturating_add(candidate.size);
        freed >= shortfall
    });
    candidates.truncate(last_index.map_or(0, |index| index + 1));
    candidates
}
