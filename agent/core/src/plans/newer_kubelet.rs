//! Has the unit start a newer kubelet, through a drop-in of our own.

use super::kubelet_restart::{Restart, upgrade_under_way};
use crate::actions;
use crate::facts::pending::{self, Change};
use crate::model::{ExecStart, Grade, OWN_DROP_IN, Plan, Snapshot, Unit, Version, keys, own_drop_in};
use crate::parse::unit::is_plain_path;

/// `None` where a drop-in is not ours to write, or would have no effect.
pub fn plan(snapshot: &Snapshot, path: &str, from: Version) -> Option<Plan> {
    let host = snapshot.host.seen()?;
    let unit = snapshot.unit.seen()?;
    let kubelet = snapshot.kubelet.seen()?;
    let line = kubelet.exec_starts.last()?;
    let base = kubelet.exec_starts.iter().rfind(|line| !line.is_ours())?;
    if host.distribution().managed || host.etc_read_only {
        return None;
    }
    if !can_override(unit, line) || !base.direct || !is_plain_path(path) {
        return None;
    }
    let steps = vec![
        actions::OverrideKubelet {
            unit: unit.name.clone(),
            to: if base.program == path {
                None
            } else {
                Some(path.to_owned())
            },
            from: if line.is_ours() {
                Some(line.program.clone())
            } else {
                None
            },
            running: line.program.clone(),
        }
        .into(),
        actions::ReloadSystemd.into(),
        actions::RestartUnit {
            unit: unit.name.clone(),
            unless_running: Some(path.into()),
        }
        .into(),
    ];
    let restart = Restart {
        check: "kubelet.exec-start",
        path,
        from,
        grade: grade(snapshot),
        steps,
    };
    let mut plan = restart.plan(snapshot)?.blocked_by(no_way_back(snapshot));
    // Upgrade tools cordon the node while they work, and then restart the kubelet themselves.
    if cordoned_by_another(snapshot) {
        plan = plan.blocked_by(upgrade_under_way(snapshot, kubelet.binary(path)?.changed_at));
    }
    if let Some(upgraded_at) = kubelet.next.seen().and_then(|next| next.kubeadm_upgraded_at) {
        plan = plan.blocked_by(upgrade_under_way(snapshot, upgraded_at));
    }
    Some(plan)
}

/// Whether our drop-in would come after the file that sets ExecStart now, and no other file has its name.
fn can_override(unit: &Unit, line: &ExecStart) -> bool {
    if line.is_ours() {
        return true;
    }
    if unit.files.contains(&own_drop_in(&unit.name)) {
        return false;
    }
    match line.file.rsplit_once(".d/") {
        Some((_, drop_in)) => drop_in < OWN_DROP_IN,
        None => true,
    }
}

/// An undo brings back the binary alone. It would not bring back a config that may have changed.
fn grade(snapshot: &Snapshot) -> Grade {
    let next = snapshot.kubelet.seen().and_then(|kubelet| kubelet.next.seen());
    if next.is_some_and(|next| next.config_change.is_none()) {
        Grade::Safe
    } else {
        Grade::Disruptive
    }
}

fn no_way_back(snapshot: &Snapshot) -> Option<String> {
    if pending::changes(snapshot).is_ok_and(|changes| !changes.iter().any(Change::is_certain)) {
        return None;
    }
    Some("the running kubelet is not the one that the unit's files describe, so an undo could not restore it".into())
}

fn cordoned_by_another(snapshot: &Snapshot) -> bool {
    let node = snapshot.node.seen();
    node.is_some_and(|node| node.unschedulable && !node.annotations.contains_key(keys::CORDONED))
}
