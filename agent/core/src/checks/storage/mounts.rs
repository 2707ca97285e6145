//! Mounts that do not work.

use std::collections::BTreeSet;

use crate::checks::{Check, Verdict};
use crate::facts::kernel::devices;
use crate::model::{DeviceRole, Finding, Mount, MountState, Observed, Severity, Snapshot, skipped, unknown};
use crate::text::{duration, list};

pub const CHECK: Check = Check {
    id: "storage.mounts",
    title: "A mount hangs, is stale, or has turned read-only",
    symptom: "Pods hang in Terminating, `df` never returns, the kernel logs `nfs: server not responding`; or writes fail with \
              `Stale file handle`, `Transport endpoint is not connected`, `Read-only file system` or `Input/output error`.",
    cause: "The server of a mount is gone, its export or the mounted directory was removed or replaced, a FUSE daemon died, or \
            the kernel stopped using a disk after errors: ext4 turns read-only, and XFS shuts down.",
    fix: "Bring the server or disk back. Do not restart the kubelet while a mount hangs: it may not come back. nodetend withholds \
          every kubelet restart until the mount answers, and never unmounts anything.",
    repair: None,
    explained_by: &[],
    run,
};

const CHECK_THE_DISK: &str = "dmesg | grep -i error  # then check the disk before mounting it again";

fn run(snapshot: &Snapshot) -> Verdict {
    // Mounts are judged even if the kubelet cannot be read: one of them may be why.
    if let Observed::Absent(reason) = &snapshot.kubelet {
        return skipped(reason);
    }
    let mounts = snapshot.mounts.need()?;
    let findings: Vec<_> = mounts.iter().filter_map(|mount| finding(snapshot, mount)).collect();
    if findings.is_empty()
        && let Some(mount) = mounts.iter().find(|mount| mount.state == MountState::Probing)
    {
        return unknown(format!("{} has not answered yet", mount.source));
    }
    Ok(findings)
}

/// The UID in a path such as `/var/lib/kubelet/pods/UID/volumes/…`.
fn pod_uid(path: &str) -> Option<&str> {
    path.split_once("/pods/")?.1.split('/').next()
}

fn is_on_disk(mount: &Mount) -> bool {
    mount.fs_type == "xfs" || mount.fs_type.starts_with("ext")
}

fn finding(snapshot: &Snapshot, mount: &Mount) -> Option<Finding> {
    let (state, advice) = match &mount.state {
        MountState::Answers | MountState::Probing => return None,
        MountState::Hung { since } => (
            format!("has not answered for {}", duration(snapshot.age(*since))),
            "# bring its server back; do not restart the kubelet meanwhile",
        ),
        MountState::Stale { .. } if is_on_disk(mount) => ("has been shut down by the kernel".into(), CHECK_THE_DISK),
        MountState::Stale { error } => (
            format!("is stale ({error})"),
            "# recreate the pods that use it, so that it is mounted afresh",
        ),
        MountState::ReadOnly => ("has turned read-only".into(), CHECK_THE_DISK),
    };
    let path = mount.paths.first()?;
    let uids: Vec<_> = mount.paths.iter().filter_map(|path| pod_uid(path)).collect();
    let pods: BTreeSet<_> = uids.iter().map(|uid| snapshot.pod_name(uid)).collect();
    let mut summary = format!("{} ({}) at {path} {state}", mount.source, mount.fs_type);
    if !pods.is_empty() {
        summary = format!("{summary}; used by {}", list(&pods));
    }
    let finding = Finding::new(severity(snapshot, mount, &uids), path, summary)
        .with("pods", pods)
        .with("mounted_at", &mount.paths)
        .fix(advice);
    Some(finding)
}

fn severity(snapshot: &Snapshot, mount: &Mount, pod_uids: &[&str]) -> Severity {
    // The disk of one pod's volume says nothing about the node. `kernel.filesystems` names it.
    if devices::of_failed(snapshot, mount).is_some_and(|device| device.role == DeviceRole::Volume) {
        return Severity::Info;
    }
    if pod_uids.is_empty() {
        return Severity::Warning;
    }
    // A FUSE daemon in a sidecar, as GKE's gcsfuse has, starts after its mount is made and ends before it goes.
    let starts_or_ends = |uid: &&str| {
        snapshot
            .pod(uid)
            .is_some_and(|pod| pod.phase != "Running" || pod.terminating)
    };
    let overdue =
        matches!(mount.state, MountState::Hung { since } if snapshot.age(since) > *snapshot.config.timing.grace);
    if mount.fs_type.starts_with("fuse") && !overdue && pod_uids.iter().all(starts_or_ends) {
        return Severity::Info;
    }
    Severity::Critical
}
