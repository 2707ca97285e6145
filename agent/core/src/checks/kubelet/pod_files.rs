//! The files and directories that a new pod needs.

use std::collections::BTreeMap;

use crate::checks::{Check, Verdict};
use crate::facts::disk::gauges;
use crate::facts::kubelet::joined;
use crate::facts::prerequisites::places::{self, Need};
use crate::model::{Finding, Found, Place, Refusal, RefusalKind, Severity, Snapshot, unknown};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: "kubelet.pod-files",
    title: "A file or directory that every new pod needs is missing, read-only or full",
    symptom: "The Node is Ready, but new pods fail with `no such file or directory`, `read-only file system`, `operation not \
              permitted` or `no space left on device`.",
    cause: "For each pod, the kubelet, the runtime and the CNI write below their own directories, in /run and in the cgroup \
            mounts, and read /etc/hosts and the `resolvConf` file. The kubelet watches the space of only two file systems, \
            and /run is not one of them. The paths come from the running configs, and are seen with the mounts of the \
            process that uses them. Nothing is written to try them. A kubelet in a mount \
            namespace of its own has to pass its mounts on to the runtime.",
    fix: "Restore the file, free space, or make the directory writable.",
    repair: None,
    explained_by: &["storage.mounts"],
    run,
};

const CONTENT_IS_LOST: &str = "# put it back; if its content is lost, drain the node, and reboot it if that was in /run, or else reset the runtime's store";

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    let found = snapshot.prerequisites.need()?;
    let mut findings = Vec::new();
    let mut refused = BTreeMap::<&Refusal, Vec<Need>>::new();
    let mut unseen = None;
    for need in places::needs(snapshot) {
        let Some(place) = found.places.get(&need.path) else {
            continue;
        };
        if need.is_optional && place.found == Found::Nothing {
            continue;
        }
        if let Found::Unreadable(why) = &place.found {
            unseen.get_or_insert(format!("cannot look at {}: {why}", need.path));
        } else if let Some(finding) = absent(&need, &place.found).or_else(|| emptied(&need, place)) {
            // One path may be needed for two purposes.
            if findings.iter().all(|known: &Finding| known.subject != finding.subject) {
                findings.push(finding);
            }
        } else if let Some(refusal) = place.refusal.as_ref().filter(|_| need.is_written) {
            refused.entry(refusal).or_default().push(need);
        }
    }
    for (refusal, needs) in refused {
        if let Some(mut finding) = unwritable(refusal, &needs) {
            finding.caused_by = is_under_pressure(snapshot, refusal).then(|| "disk.pressure".into());
            findings.push(finding);
        }
    }
    if found.volumes_are_hidden {
        let summary = "the runtime does not see what the kubelet mounts, so new pods get empty directories for their tokens, \
                       Secrets and volumes";
        let fix = "# take PrivateMounts, PrivateTmp, MountFlags or the like out of the kubelet's unit, and restart the kubelet";
        findings.push(Finding::new(Severity::Critical, "mount namespace", summary).fix(fix));
    }
    match (findings.first(), unseen) {
        (Some(first), _) if snapshot.shutting_down() => {
            unknown(format!("{}, but the node is shutting down", first.summary))
        }
        (None, Some(why)) => unknown(why),
        _ => Ok(findings),
    }
}

/// Pressure on one disk does not explain why another is full, so `explained_by` would say too much.
fn is_under_pressure(snapshot: &Snapshot, refusal: &Refusal) -> bool {
    if !matches!(refusal.kind, RefusalKind::NoSpace | RefusalKind::NoInodes) {
        return false;
    }
    let gauges = gauges(snapshot).unwrap_or_default();
    let mut breached = gauges.iter().filter(|gauge| gauge.breached());
    breached.any(|gauge| gauge.fs.mount_point == refusal.at)
}

fn emptied(need: &Need, place: &Place) -> Option<Finding> {
    let summary = format!("{} is empty, so {}", need.path, need.consequence);
    let finding = Finding::new(need.severity, &need.path, summary).fix(CONTENT_IS_LOST);
    (need.must_have_content && place.is_empty).then_some(finding)
}

fn absent(need: &Need, found: &Found) -> Option<Finding> {
    let wanted = need.must_be.as_ref()?;
    // /dev/null is a common way to give pods no resolv.conf.
    if wanted == found || (*wanted == Found::File && *found == Found::Device) {
        return None;
    }
    let path = &need.path;
    let fault = match (found, wanted) {
        (Found::Nothing, _) => "does not exist",
        (_, Found::Cgroup) => "is not a mounted cgroup file system",
        (_, Found::Directory) => "is not a directory",
        (_, Found::Device) => "is not a device",
        (_, Found::Socket) => "is not a socket",
        _ => "is not a file",
    };
    let fix = match (wanted, path.as_str()) {
        (_, "/dev/null") => "rm -f /dev/null && mknod -m 666 /dev/null c 1 3".into(),
        (_, places::SYSTEMD_NOTIFY) => "# drain and reboot the node; systemd makes it only at boot".into(),
        (_, "/tmp") if *found == Found::Nothing => "mkdir -m 1777 /tmp".into(),
        (Found::Directory, _) if *found == Found::Nothing && path.ends_with("/tmpmounts") => {
            format!("mkdir -p -m 711 {}", shell(path))
        }
        (Found::Directory, _) => CONTENT_IS_LOST.into(),
        (Found::Cgroup, _) => "# drain and reboot the node, which mounts the cgroups again".into(),
        (Found::Socket, _) => "# restart containerd, which makes it again".into(),
        _ => format!("# restore {path}, or the target of that link"),
    };
    if *wanted == Found::Device && *found == Found::File {
        let summary = format!("{path} is a regular file, which keeps what is written to it");
        return Some(Finding::new(Severity::Warning, path, summary).fix(fix));
    }
    Some(Finding::new(need.severity, path, format!("{path} {fault}, so {}", need.consequence)).fix(fix))
}

/// One finding for all the directories that one mount or file spoils.
fn unwritable(refusal: &Refusal, needs: &[Need]) -> Option<Finding> {
    let worst = needs.iter().max_by_key(|need| need.severity)?;
    let at = shell(&refusal.at);
    let (fault, fix) = match refusal.kind {
        RefusalKind::ReadOnly => (
            "is mounted read-only",
            format!(
                "findmnt {at}; dmesg | grep -i error  # a disk that has failed must not be mounted for writing again"
            ),
        ),
        RefusalKind::Immutable => ("is immutable", format!("chattr -i {at}")),
        RefusalKind::NoSpace => ("is full", format!("du -xah {at} | sort -h | tail")),
        RefusalKind::NoInodes => ("has no free inodes", format!("du -x --inodes {at} | sort -n | tail")),
        RefusalKind::NotADirectory => (
            "is not a directory",
            format!("ls -ld {at}  # then move it out of the way"),
        ),
    };
    let paths: Vec<_> = needs.iter().map(|need| &need.path).collect();
    let summary = format!(
        "{} {fault}, so {}: nothing can be written in {}",
        refusal.at,
        worst.consequence,
        list(&paths)
    );
    Some(
        Finding::new(worst.severity, &refusal.at, summary)
            .with("directories", paths)
            .fix(fix),
    )
}
