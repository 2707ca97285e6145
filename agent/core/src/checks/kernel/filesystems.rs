//! Errors of disks and of the file systems on them.

use crate::checks::{Check, Verdict};
use crate::facts::kernel::{devices, ledger, words};
use crate::model::{Culprit, Device, DeviceRole, Fault, Finding, Happening, MountState, Report, Severity, Snapshot};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: words::FILESYSTEMS,
    title: "A disk or its file system has errors",
    symptom: "Reads and writes fail with `Input/output error`, `Read-only file system` or `Structure needs cleaning`. The kernel \
              logs `I/O error, dev`, `Buffer I/O error`, `EXT4-fs error`, `Remounting filesystem read-only` or `Shutting down \
              filesystem`.",
    cause: "The disk is failing or was detached, the way to it is broken, or the file system is corrupt. A file system that is \
            read-only or shut down is a finding while it is mounted. Three errors are one until none has come for \
            `timing.kernelQuiet`. On one pod's volume either is only a note.",
    fix: "Bring the disk back or replace it. Then unmount the file system, check it and mount it again. For a pod's volume, \
          recreate the pod. For the node's own disk, drain the node and reboot it.",
    repair: None,
    explained_by: &[],
    run,
};

const REPEATED: u64 = 3;

fn run(snapshot: &Snapshot) -> Verdict {
    let kernel = snapshot.kernel.need()?;
    let mut findings = Vec::new();
    let mut failed = Vec::new();
    for mount in snapshot.mounts.seen().into_iter().flatten() {
        let (Some(device), Some(path)) = (devices::of_failed(snapshot, mount), mount.paths.first()) else {
            continue;
        };
        let state = match mount.state {
            MountState::ReadOnly => "has turned read-only",
            _ => "has been shut down by the kernel",
        };
        let summary = format!("{} on {} {state}", mount.fs_type, words::device(device));
        let is_about_it = |known: &&Happening| device_of(known).is_some_and(|it| it.mounted_at.contains(path));
        let logged = kernel.log.happenings.iter().rfind(is_about_it);
        let severity = match device.role {
            DeviceRole::System => Severity::Critical,
            DeviceRole::Volume => Severity::Info,
            DeviceRole::Data | DeviceRole::Unmounted => Severity::Warning,
        };
        let finding = Finding::new(severity, path, summary)
            .with("kernel_said", logged.map(|logged| &logged.report.words))
            .fixes(advice(device, logged, true));
        findings.push(finding);
        failed.push(path);
    }
    // A disk, its partition and the file system on that each report one fault under their own name.
    let erring: Vec<_> = kernel.log.lately(snapshot).filter_map(device_of).collect();
    let subject = |happening: &Happening| {
        let own = &device_of(happening)
            .filter(|it| it.role != DeviceRole::Unmounted)?
            .mounted_at;
        let Some(first) = own.first() else {
            return Some(happening.report.about.clone());
        };
        let holders = erring.iter().filter(|other| other.mounted_at.contains(first));
        let widest = &holders.max_by_key(|other| other.mounted_at.len())?.mounted_at;
        let is_told = |path: &String| failed.contains(&path);
        widest.first().filter(|_| !own.iter().any(is_told)).cloned()
    };
    for run in ledger::runs(snapshot, &kernel.log, &subject) {
        let Some(device) = device_of(run.latest).filter(|_| run.count >= REPEATED) else {
            continue;
        };
        let severity = match device.role {
            DeviceRole::Volume => Severity::Info,
            _ => Severity::Warning,
        };
        let summary = format!("{} has had {} errors lately", words::device(device), run.count);
        let finding = Finding::new(severity, &run.subject, summary)
            .with("kernel_said", &run.latest.report.words)
            .fixes(advice(device, Some(run.latest), false));
        findings.push(finding);
    }
    if !findings.iter().any(Finding::is_problem) {
        snapshot.mounts.need()?;
    }
    Ok(findings)
}

fn device_of(happening: &Happening) -> Option<&Device> {
    match (happening.report.fault, &happening.owner) {
        (Fault::IoError | Fault::FilesystemError, Some(Culprit::Device(device))) => Some(device),
        _ => None,
    }
}

fn advice(device: &Device, logged: Option<&Happening>, has_failed: bool) -> [String; 2] {
    let look = match logged {
        Some(logged) => format!("dmesg | grep -F -e {}", shell(&logged.report.about)),
        None => "dmesg | grep -i error".into(),
    };
    let next = match device.role {
        DeviceRole::Volume => {
            "# check the volume at its storage system, then recreate the pod so that it is mounted afresh"
        }
        _ if !has_failed => "# check the disk and the way to it; drain the node if the errors go on",
        DeviceRole::System => "# drain the node, check the disk, and reboot",
        _ => "# check the disk; then unmount the file system, check it and mount it again",
    };
    [look, next.into()]
}

/// `storage.mounts` sees the same file system fail. It can have other findings too, so `explained_by` would say too much.
pub fn explain_mounts(report: &mut Report) {
    let own = report.check(CHECK.id).into_iter().flat_map(|check| &check.findings);
    let subjects: Vec<_> = own.map(|finding| finding.subject.clone()).collect();
    let mounts = report.checks.iter_mut().filter(|check| check.id == "storage.mounts");
    for finding in mounts.flat_map(|check| &mut check.findings) {
        if subjects.contains(&finding.subject) {
            finding.caused_by = Some(CHECK.id.into());
        }
    }
}
