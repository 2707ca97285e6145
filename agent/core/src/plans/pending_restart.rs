//! Restarts the kubelet into the binary, flags and settings that are on disk.

use super::kubelet_restart::{Restart, upgrade_under_way};
use crate::actions;
use crate::facts::change_risk;
use crate::facts::kubelet::reported_version;
use crate::model::{Grade, NextStart, Plan, Snapshot};

pub fn plan(snapshot: &Snapshot) -> Option<Plan> {
    let unit = snapshot.unit.seen()?;
    let next = snapshot.kubelet.seen()?.next.seen()?;
    // A rollback ends an outage but does not prevent it, so only changes that are known to be harmless are safe.
    let grade = if change_risk::all_harmless(next) {
        Grade::Safe
    } else {
        Grade::Disruptive
    };
    let restart = Restart {
        check: "kubelet.restart-pending",
        path: &next.program,
        from: reported_version(snapshot)?,
        grade,
        steps: vec![
            actions::ReloadSystemd.into(),
            actions::RestartUnit {
                unit: unit.name.clone(),
                unless_running: None,
            }
            .into(),
        ],
    };
    let plan = restart.plan(snapshot)?.blocked_by(left_to_the_operator(next));
    Some(plan.blocked_by(upgrade_under_way(snapshot, next.changed_at)))
}

/// However long ago it was: a drain can take hours, and the new kubelet may not be installed yet.
fn left_to_the_operator(next: &NextStart) -> Option<String> {
    next.kubeadm_upgraded_at?;
    Some("`kubeadm upgrade` has run on this node, and the restart is left to whoever ran it".into())
}
