//! When a file system is worth the cost of a closer look.

use super::gauge::{Gauge, gauges};
use super::{forecast, image_gc};
use crate::model::Snapshot;

fn any_gauge(snapshot: &Snapshot, mount_point: &str, holds: impl Fn(&Gauge) -> bool) -> bool {
    let gauges = gauges(snapshot).unwrap_or_default();
    gauges
        .iter()
        .any(|gauge| gauge.fs.mount_point == mount_point && holds(gauge))
}

/// Whether any check will want to say what could be removed from this file system.
pub fn is_short(snapshot: &Snapshot, mount_point: &str) -> bool {
    any_gauge(snapshot, mount_point, |gauge| {
        gauge.short() || gauge.held(snapshot) || image_gc::get_excess_bytes(snapshot, gauge).is_some()
    })
}

/// Whether any check will want to say what fills it, now or in a few seconds.
pub fn wants_usage(snapshot: &Snapshot, mount_point: &str) -> bool {
    let fills = |gauge: &Gauge| {
        forecast::due(snapshot, gauge).is_some()
            || forecast::rapid(gauge).is_some_and(|forecast| forecast.is_within_reach())
    };
    is_short(snapshot, mount_point) || any_gauge(snapshot, mount_point, fills)
}

/// Whether it loses space so fast that a check may want to say what grows.
pub fn wants_growth(snapshot: &Snapshot, mount_point: &str) -> bool {
    let horizon = *snapshot.config.disk.forecast_horizon;
    any_gauge(snapshot, mount_point, |gauge| {
        forecast::due(snapshot, gauge).is_some()
            || forecast::rapid(gauge).is_some_and(|forecast| forecast.left < horizon)
    })
}
