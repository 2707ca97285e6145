//! The threshold of the kubelet's image garbage collection.

use super::gauge::Gauge;
use crate::model::Snapshot;

/// The bytes that must be freed for usage to fall below `imageGCHighThresholdPercent`, at which image GC stops running.
/// `None` if usage is below it already.
pub fn get_excess_bytes(snapshot: &Snapshot, gauge: &Gauge) -> Option<u64> {
    let settings = snapshot.settings()?;
    if settings.image_gc_high >= 100 || !gauge.counts_images() {
        return None;
    }
    // The kubelet rounds the free percentage down, so usage is below 85% only from 16% free.
    let required = (u128::from(gauge.capacity) * u128::from(101 - settings.image_gc_high)).div_ceil(100);
    let excess = required.saturating_sub(gauge.available.into());
    u64::try_from(excess).ok().filter(|bytes| *bytes > 0)
}
