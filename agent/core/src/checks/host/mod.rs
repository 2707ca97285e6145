//! The machine under the kubelet: what its processes share, its clock and its names.

pub mod clock;
pub mod files;
pub mod identity;
pub mod memory;
pub mod pids;

use crate::model::{Report, Status};

/// `kubelet.pod-start` tells of the kubelet's conditions, and these checks tell who is behind them.
pub(super) fn explain_pressure(report: &mut Report) {
    for (condition, cause) in [("MemoryPressure", memory::CHECK.id), ("PIDPressure", pids::CHECK.id)] {
        if report.check(cause).is_none_or(|check| check.status != Status::Fail) {
            continue;
        }
        let effects = report.checks.iter_mut().filter(|check| check.id == "kubelet.pod-start");
        for finding in effects.flat_map(|check| &mut check.findings) {
            if finding.subject == condition {
                finding.caused_by = Some(cause.into());
            }
        }
    }
}
