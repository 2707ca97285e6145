use crate::checks::{Check, Verdict};
use crate::facts::kubelet::joined;
use crate::facts::pending::{self, Change};
use crate::model::{Finding, NextStart, Severity, Snapshot};
use crate::plans::{kubelet_restart, pending_restart};

pub const CHECK: Check = Check {
    id: "kubelet.restart-pending",
    title: "The running kubelet is not the one on disk",
    symptom: "A new version, flag or setting has no effect, and then takes effect by surprise at the next reboot.",
    cause: "The binary, the unit, an environment file or the config changed after the kubelet started, and nothing restarted it. \
            After `kubeadm upgrade` that is expected, and is information only until nothing has changed for `timing.restartWait`.",
    fix: "Read `kubelet.next-start`, then reload systemd and restart the kubelet.",
    repair: Some(
        "After `timing.restartWait` without a further change, reloads systemd, restarts the kubelet, and verifies that it stays up \
         and the Node is Ready. It runs only with proof that the kubelet will come back, and follows the version rules of \
         `kubelet.exec-start`. It is safe only if each changed flag and setting is known to be harmless, no setting has \
         gone and the node keeps its room for pods; otherwise it is disruptive. A changed environment variable or unit directive \
         blocks it. A restart that fails returns to the last working settings and binary. The one that ends a \
         `kubeadm upgrade` is always left to the operator.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let changes = pending::changes(snapshot)?;
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let kubelet = joined(snapshot)?;
    let next = kubelet.next.need()?;
    let is_due = changes.iter().any(Change::is_certain) && !is_being_upgraded(snapshot, next);
    let severity = if is_due { Severity::Warning } else { Severity::Info };
    let mut described: Vec<_> = changes.iter().map(ToString::to_string).collect();
    if next.kubeadm_upgraded_at.is_some() {
        described.insert(0, "`kubeadm upgrade` has run".into());
    }
    let summary = format!("since the kubelet started, {}", described.join("; "));
    let mut finding = Finding::new(severity, "kubelet", summary)
        .with(
            "changed_files",
            Some(pending::changed_files(snapshot, next)).filter(|files| !files.is_empty()),
        )
        .with(
            "changed_values",
            Some(&next.changed_values).filter(|values| !values.is_empty()),
        )
        .with("started", kubelet.process.as_ref().map(|process| process.started_at))
        .with("node_reports", snapshot.node.seen().map(|node| &node.kubelet_version));
    if next.kubeadm_upgraded_at.is_some() && !changes.iter().any(Change::is_another_binary) {
        finding = finding.fix("# if the kubelet is to get a new version, install that first");
    }
    finding = finding.fixes(kubelet_restart::by_hand(snapshot, &next.program));
    if !is_due {
        return Ok(vec![finding]);
    }
    Ok(vec![finding.plan(pending_restart::plan(snapshot))])
}

/// Between `kubeadm upgrade` and the restart, the files are meant to be ahead of the kubelet. One that has stalled is a problem.
fn is_being_upgraded(snapshot: &Snapshot, next: &NextStart) -> bool {
    next.kubeadm_upgraded_at.is_some() && snapshot.age(next.changed_at) < *snapshot.config.timing.restart_wait
}
