use std::time::Duration;

use jiff::Timestamp;

use crate::checks::{Check, Verdict};
use crate::facts::disk::{gauges, settings};
use crate::model::{DISK_PRESSURE_TAINT, Finding, Node, Severity, Snapshot, Taint, age};
use crate::text::{duration, list, shell};

pub const CHECK: Check = Check {
    id: "disk.taint",
    title: "The disk-pressure taint keeps pods off this node",
    symptom: "Pods are Pending with `node(s) had untolerated taint {node.kubernetes.io/disk-pressure: }`. The taint returns when \
              it is removed, and DiskPressure may read False in between.",
    cause: "The controller manager copies the DiskPressure condition to the taint, so removing it by hand does nothing. The \
            kubelet clears the condition only after free space has stayed above the threshold, plus any minimum reclaim, for \
            `evictionPressureTransitionPeriod`.",
    fix: "Free the amount that the finding gives, and wait.",
    repair: None,
    explained_by: &["disk.pressure"],
    run,
};

/// The controller manager follows the condition within this time.
const MIRROR_DELAY: Duration = Duration::from_secs(5);

fn run(snapshot: &Snapshot) -> Verdict {
    let gauges = gauges(snapshot)?;
    let node = snapshot.node.need()?;
    let taint = node.taints.iter().find(|taint| taint.key == DISK_PRESSURE_TAINT);
    if !node.is("DiskPressure") {
        return Ok(Vec::from_iter(
            taint.and_then(|taint| left_behind(snapshot, node, taint)),
        ));
    }
    let since = condition_since(node);
    let added = taint.and_then(|taint| taint.time_added);
    let state = if taint.is_none() {
        "DiskPressure is True, so the taint is about to be set and the kubelet already rejects pods"
    } else if added.is_some_and(|added| age(added, since) > MIRROR_DELAY) {
        "the disk-pressure taint was removed and has returned, because DiskPressure is still True"
    } else {
        "the disk-pressure taint follows the DiskPressure condition"
    };
    let period = duration(settings(snapshot)?.transition_period);
    let mut needs = Vec::new();
    for gauge in gauges.iter().filter(|gauge| gauge.held(snapshot)) {
        let missing = gauge.show(gauge.shortfall(snapshot));
        needs.push(format!("{missing} more on {}", gauge.fs.mount_point));
    }
    let finding = if needs.is_empty() {
        let summary = format!("{state}; enough is free now, and it lifts once that has lasted {period}");
        Finding::new(Severity::Info, "held", summary)
    } else {
        let summary = format!("{state}; it lifts when {} has been free for {period}", list(needs));
        Finding::new(Severity::Warning, "held", summary)
    };
    let finding = finding
        .with("pressure_since", since)
        .with("taint_added", added)
        .fix("# removing the taint by hand has no lasting effect");
    Ok(vec![finding])
}

fn condition_since(node: &Node) -> Timestamp {
    let condition = node.condition("DiskPressure");
    condition
        .and_then(|condition| condition.since)
        .unwrap_or(node.created_at)
}

/// A taint that has outlasted the pressure.
fn left_behind(snapshot: &Snapshot, node: &Node, taint: &Taint) -> Option<Finding> {
    if node.condition("DiskPressure")?.status != "False" {
        return None;
    }
    let last_change = condition_since(node).max(taint.time_added.unwrap_or_default());
    if snapshot.unsettled(last_change) {
        return None;
    }
    let summary =
        "the Node has the disk-pressure taint, though DiskPressure is False: the controller manager is not removing it";
    let fix = format!("kubectl taint node {} {DISK_PRESSURE_TAINT}-", shell(&node.name));
    Some(Finding::new(Severity::Warning, "disagrees", summary).fix(fix))
}
