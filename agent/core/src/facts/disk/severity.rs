//! The severity of a disk shortage.

use super::gauge::Gauge;
use crate::model::{Severity, Snapshot};

/// `None` if free space is above the threshold and its margin.
pub fn get_severity(snapshot: &Snapshot, gauge: &Gauge) -> Option<Severity> {
    if gauge.held(snapshot) && gauge.rule.is_some() {
        return Some(Severity::Critical);
    }
    if !gauge.short() && !gauge.held(snapshot) {
        return None;
    }
    // A busy node's image cache grows until image GC trims it. That is by design, and evicts no pod.
    let is_measured = snapshot
        .runtime
        .seen()
        .is_none_or(|runtime| runtime.knows_unused_image_bytes());
    if is_measured && gauge.image_cache(snapshot) >= gauge.shortfall(snapshot).max(gauge.margin) {
        return Some(Severity::Info);
    }
    Some(Severity::Warning)
}
