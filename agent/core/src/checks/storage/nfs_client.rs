//! Pods that wait for an NFS volume on a node without `mount.nfs`.

use crate::checks::{Check, Verdict};
use crate::facts::kubelet;
use crate::model::{Finding, Severity, Snapshot, skipped};
use crate::text::list;

pub const CHECK: Check = Check {
    id: "storage.nfs-client",
    title: "A pod needs NFS, and the node has no NFS client",
    symptom: "Pods stay in ContainerCreating with `bad option; for several filesystems (e.g. nfs, cifs) you might need a \
              /sbin/mount.<type> helper program`.",
    cause: "The kubelet mounts `nfs` volumes with the node's own `mount.nfs`, which is not installed.",
    fix: "Install the distribution's NFS client package on every node.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    kubelet::joined(snapshot)?;
    let host = snapshot.host.need()?;
    if host.nfs_helper {
        return Ok(Vec::new());
    }
    if host.distribution().own_mount_helpers {
        return skipped(format!(
            "under {} the kubelet brings its own mount helpers",
            host.distribution
        ));
    }
    let mut waiting = Vec::new();
    for pod in snapshot.pods.need()?.iter() {
        let needs_nfs = pod.inline_nfs || host.nfs_pods.iter().any(|uid| uid == pod.local_uid());
        if needs_nfs && pod.phase == "Pending" {
            waiting.push(&pod.id);
        }
    }
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    let summary = format!(
        "mount.nfs is not installed, so the NFS volumes of {} cannot be mounted",
        list(waiting)
    );
    let command = host.os.iter().find_map(|os| install_command(os));
    let fix = command.unwrap_or("# install the package that has mount.nfs");
    Ok(vec![Finding::new(Severity::Critical, "mount.nfs", summary).fix(fix)])
}

fn install_command(os: &str) -> Option<&'static str> {
    match os {
        "debian" | "ubuntu" => Some("apt-get install nfs-common"),
        "rhel" | "fedora" | "centos" | "amzn" => Some("yum install nfs-utils"),
        "azurelinux" | "mariner" => Some("tdnf install nfs-utils"),
        "suse" | "sles" | "opensuse" => Some("zypper install nfs-client"),
        "alpine" => Some("apk add nfs-utils"),
        "arch" => Some("pacman -S nfs-utils"),
        _ => None,
    }
}
