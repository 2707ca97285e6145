//! The "By hand" lines for a disk that is full or filling. Each says what is lost and who is hit.

use super::cleanup_advice::{advise_files, advise_images, advise_lease, format_ctr};
use super::file_advice::{self, largest_in, ordinary_service};
use super::gauge::Gauge;
use super::growth;
use super::holders::{describe, describe_user};
use super::safe_means::SafeMeans;
use crate::model::{BeyondMount, Category, FileUser, Growth, Pod, Resource, Size, Snapshot, UsageEntry};
use crate::parse::{path, rotated};
use crate::text::{bytes, count, shell};

/// What holds less than this part of the capacity gets no advice.
const NOTABLE_ONE_IN: u64 = 20;
const MOST_HOLDERS: usize = 3;
/// The size to which the advice shrinks the systemd journal.
const JOURNAL_KEEP_MIB: u64 = 200;
const HOST_LOGS_HINT: &str = "# with /var/log in `disk.hostLogs`, the safe repair deletes rotated logs by itself";

/// In the order of what is lost, until the shortfall is covered: what grows, what a clean-up would delete, other
/// expendable files, and only then data.
pub fn for_shortage(snapshot: &Snapshot, gauge: &Gauge, means: &SafeMeans) -> Vec<String> {
    let shortfall = gauge.shortfall(snapshot);
    let notable_size = gauge.capacity / NOTABLE_ONE_IN;
    let mut lines = Vec::new();
    let mut freed = 0_u64;
    let mut holders = gauge.holders();
    if let Some(growth) = growth::dominant(snapshot, gauge) {
        lines = for_growth(snapshot, gauge, growth);
        freed = get_expendable_size(gauge, &growth.holder);
        holders.retain(|entry| (&entry.name, &entry.pod_uid) != (&growth.holder.name, &growth.holder.pod_uid));
    }
    let (file_lines, file_size) = advise_files(gauge, means, shortfall.saturating_sub(freed));
    lines.extend(file_lines);
    freed = freed.saturating_add(file_size);
    let is_removable = |path: &String| means.files.iter().any(|file| file.path == *path);
    holders.retain(|entry| !is_removable(&entry.name));
    if let Some(usage) = gauge.fs.usage.seen() {
        let old_logs: Vec<_> = usage.old_logs.iter().filter(|(path, _)| !is_removable(path)).collect();
        let old_size: u64 = old_logs.iter().map(|(_, size)| size.get(gauge.resource)).sum();
        if freed < shortfall && old_size > 0 && old_size >= notable_size.min(shortfall - freed) {
            lines.push(for_old_logs(&old_logs));
            freed = freed.saturating_add(old_size);
            holders.retain(|entry| old_logs.iter().all(|(path, _)| *path != entry.name));
        }
    }
    let min_expendable_size = notable_size.min(shortfall.saturating_sub(freed)).max(1);
    let (mut expendable, mut data): (Vec<_>, Vec<_>) = holders
        .into_iter()
        .partition(|entry| get_expendable_size(gauge, entry) >= min_expendable_size);
    data.retain(|entry| entry.size.get(gauge.resource) >= notable_size);
    expendable.truncate(MOST_HOLDERS);
    data.truncate(MOST_HOLDERS);
    let expendable = expendable
        .into_iter()
        .map(|entry| (entry, get_expendable_size(gauge, entry)));
    let data = data.into_iter().map(|entry| (entry, entry.size.get(gauge.resource)));
    for (entry, size) in expendable.chain(data) {
        if freed >= shortfall {
            break;
        }
        lines.extend(for_holder(snapshot, gauge, entry));
        freed = freed.saturating_add(size);
    }
    if has_unlisted_old_logs(snapshot, gauge) {
        lines.push(HOST_LOGS_HINT.into());
    }
    lines
}

/// How much of `entry` can be freed without the loss of any program's state.
fn get_expendable_size(gauge: &Gauge, entry: &UsageEntry) -> u64 {
    let size = entry.size.get(gauge.resource);
    let is_expendable = match entry.category {
        _ if entry.held.is_some() || entry.under_mount || entry.claim.is_some() => false,
        Category::Journal if gauge.resource == Resource::Bytes => return size.saturating_sub(JOURNAL_KEEP_MIB << 20),
        Category::ImagesUnused | Category::RuntimeLease => true,
        _ if file_advice::can_truncate(entry) => gauge.resource == Resource::Bytes,
        _ => {
            entry.file.as_ref().is_some_and(|file| file.links <= 1)
                && entry.users.is_empty()
                && file_advice::is_expendable(entry)
        }
    };
    if is_expendable { size } else { 0 }
}

/// Stops the writer, and then frees what it wrote.
pub fn for_growth(snapshot: &Snapshot, gauge: &Gauge, growth: &Growth) -> Vec<String> {
    let holder = &growth.holder;
    let mut lines = Vec::new();
    for writer in growth::writers(growth) {
        let line = stop(snapshot, writer);
        // A service that is stopped stays down, so only the operator can decide that.
        if line.starts_with('#') {
            lines.push(line);
        } else if writer.pod_uid.is_some() && holder.pod_uid.is_some() {
            lines.push(comment_out_unless_urgent(gauge, line));
        } else {
            lines.push(format!("# if it is not meant to write this much: {line}"));
        }
    }
    if let Some(writer) = &growth.likely_writer {
        lines.push(format!(
            "# if it is the writer: {}",
            stop(snapshot, writer).trim_start_matches("# ")
        ));
    }
    // Stopping its holder frees a deleted file.
    let is_freed = holder.category == Category::DeletedOpen && lines.iter().any(|line| !line.starts_with('#'));
    if !is_freed {
        lines.extend(for_holder(snapshot, gauge, holder));
    }
    if holder.category == Category::ContainerLogs
        && let Some(pod) = holder.pod_uid.as_ref().and_then(|uid| snapshot.pod(uid))
    {
        lines.push(comment_out_unless_urgent(gauge, delete_pod(pod, "stops the flood")));
    }
    lines
}

/// A command that deletes a pod is a comment for as long as the node can carry on without that loss.
fn comment_out_unless_urgent(gauge: &Gauge, command: String) -> String {
    if command.starts_with('#') || gauge.breached() {
        return command;
    }
    format!("# if the pod's data can go: {command}")
}

fn stop(snapshot: &Snapshot, writer: &FileUser) -> String {
    let who = describe_user(snapshot, writer);
    if let Some(pod) = writer.pod_uid.as_ref().and_then(|uid| snapshot.pod(uid)) {
        return delete_pod(pod, "stops the writer");
    }
    match ordinary_service(snapshot, writer) {
        Some(unit) => format!(
            "systemctl stop {}  # the writer; whatever needs {who} goes without it",
            shell(unit)
        ),
        None => format!("# find out why {who} writes so much"),
    }
}

/// The command, with what it does and what becomes of the pod.
pub fn delete_pod(pod: &Pod, effect: &str) -> String {
    if pod.static_uid.is_some() {
        return format!(
            "# {} is a static pod, which only a change to its manifest restarts",
            pod.id
        );
    }
    let after = match pod.workload.as_ref().or(pod.controller.as_ref()) {
        Some(workload) => format!("{workload} starts a new pod, which may do the same"),
        None => "nothing starts this pod again".into(),
    };
    let others = if pod.empty_dirs.is_empty() {
        ""
    } else {
        "; all its emptyDirs go"
    };
    let command = format!(
        "kubectl -n {} delete pod {}  # {effect}{others}; {after}",
        shell(&pod.id.namespace),
        shell(&pod.id.name)
    );
    if pod.replaceable() {
        command
    } else {
        format!("# if the pod can go for good: {command}")
    }
}

fn for_holder(snapshot: &Snapshot, gauge: &Gauge, entry: &UsageEntry) -> Vec<String> {
    let what = describe(snapshot, entry);
    let pod = entry.pod_uid.as_ref().and_then(|uid| snapshot.pod(uid));
    let look_into = |dir: &str| largest_in(&path::shell(dir), gauge.resource);
    match (entry.category, pod) {
        _ if entry.under_mount => file_advice::for_hidden(snapshot, entry, &gauge.fs.mount_point, gauge.resource),
        _ if entry.claim.is_some() => vec![
            format!("{}  # shows what is in the {what}", look_into(&entry.name)),
            "# that is the workload's data, and stays when the pod goes; its owner has to free it or move it".into(),
        ],
        (Category::EmptyDir | Category::WritableLayer, Some(pod)) => {
            vec![comment_out_unless_urgent(
                gauge,
                delete_pod(pod, &format!("loses the {what}")),
            )]
        }
        (Category::ContainerLogs, _) => for_container_logs(snapshot, entry),
        (Category::ImagesUnused, _) => vec![advise_images(snapshot, &SafeMeans::new(snapshot, gauge))],
        (Category::RuntimeLease, _) => vec![advise_lease(snapshot, entry)],
        (Category::RuntimeStore, _) if entry.is_path() => vec![format!(
            "{}  # shows what is in it; files that are deleted there by hand corrupt the runtime's state",
            look_into(&entry.name)
        )],
        (Category::Journal, _) => vec![format!(
            "journalctl --rotate --vacuum-size={JOURNAL_KEEP_MIB}M  # loses the oldest entries"
        )],
        (Category::DeletedOpen, _) => vec![file_advice::for_deleted(snapshot, entry)],
        (Category::Remainder, _) => for_remainder(gauge),
        (Category::OtherRuntime, _) => for_other_runtime(snapshot, entry, gauge.resource),
        (Category::HostLogs | Category::Other, _) if entry.is_path() => {
            vec![file_advice::for_path(snapshot, entry, gauge.resource)]
        }
        (Category::HostLogs, _) => vec![look_into("/var/log")],
        (Category::Other, _) => vec![look_into(&gauge.fs.mount_point)],
        _ => Vec::new(),
    }
}

fn for_container_logs(snapshot: &Snapshot, entry: &UsageEntry) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((uid, settings)) = entry.pod_uid.as_ref().zip(snapshot.settings()) {
        let dir = format!("{}/{}_{uid}", settings.pod_logs_dir, entry.name.replacen('/', "_", 1));
        lines.push(format!(
            "find {} -xdev -type f -exec truncate -s 0 {{}} +  # loses the {}",
            shell(&dir),
            describe(snapshot, entry)
        ));
    }
    lines.push(
        "# containerLogMaxSize and containerLogMaxFiles in the kubelet's config limit each container's logs".into(),
    );
    lines
}

fn for_old_logs(old_logs: &[&(String, Size)]) -> String {
    let paths: Vec<_> = old_logs.iter().map(|(path, _)| shell(path)).collect();
    format!(
        "rm {}  # loses {} ({}) that no process has open",
        paths.join(" "),
        count(paths.len(), "rotated log"),
        bytes(old_logs.iter().map(|(_, size)| size.bytes).sum())
    )
}

fn has_unlisted_old_logs(snapshot: &Snapshot, gauge: &Gauge) -> bool {
    let Some(usage) = gauge.fs.usage.seen() else {
        return false;
    };
    let listed = &snapshot.config.disk.host_logs;
    if listed.iter().any(|dir| dir.trim_end_matches('/') == "/var/log") {
        return false;
    }
    let mut old: u64 = usage.old_logs.iter().map(|(_, size)| size.get(gauge.resource)).sum();
    for entry in &usage.entries {
        let name = entry.name.strip_prefix("/var/log/");
        if name.is_some_and(|name| !name.contains('/') && rotated::host_log(name).is_some()) {
            old = old.saturating_add(entry.size.get(gauge.resource));
        }
    }
    old > gauge.capacity / 100
}

/// An image that was built on the node has no other copy, so each command that removes images is a comment.
fn for_other_runtime(snapshot: &Snapshot, entry: &UsageEntry, resource: Resource) -> Vec<String> {
    if let Some(namespace) = entry.name.strip_prefix("containerd namespace ") {
        let ctr = format_ctr(snapshot, namespace);
        let images = if namespace == "moby" {
            "Docker's images".to_owned()
        } else {
            format!("the images of {namespace}")
        };
        return vec![
            format!("{ctr} images ls  # lists {images}, which no pod uses"),
            format!("# if all can be pulled or built again: {ctr} images ls -q | xargs -r {ctr} images rm --sync"),
        ];
    }
    if let Some(container) = entry.name.strip_prefix("Podman's or Buildah's container ") {
        return vec![format!(
            "podman ps --all --external --size  # shows whether {container} still runs"
        )];
    }
    match entry.name.as_str() {
        "/var/lib/docker" => vec![
            "docker system df --verbose  # shows Docker's images, containers, volumes and build cache".into(),
            "# if its stopped containers and unused images are not needed: docker system prune --all".into(),
        ],
        "/var/lib/buildkit" => vec!["buildctl prune  # loses BuildKit's cache".into()],
        dir => Vec::from_iter(entry.is_path().then(|| largest_in(&shell(dir), resource))),
    }
}

/// The places that a scan cannot see into.
fn for_remainder(gauge: &Gauge) -> Vec<String> {
    let mount_point = shell(&gauge.fs.mount_point);
    let usage = gauge.fs.usage.seen();
    let mut lines = Vec::new();
    if usage.is_some_and(|usage| usage.partial.is_some()) {
        let command = largest_in(&mount_point, gauge.resource);
        lines.push(format!(
            "{command}  # the scan was partial; `disk.scanTime` is its time limit"
        ));
    }
    match usage.and_then(|usage| usage.beyond_mount.as_ref()) {
        Some(BeyondMount::OtherDirectories { device, mounted }) => lines.push(format!(
            "unshare -m sh -c 'mount \"$0\" /mnt && {}' {}  # shows all of the device, of which only {mounted} is mounted here",
            largest_in("/mnt", gauge.resource),
            shell(device)
        )),
        Some(BeyondMount::BtrfsSubvolumes) => {
            lines.push(format!("btrfs subvolume list {mount_point}  # subvolumes and snapshots share the space"));
        }
        Some(BeyondMount::ZfsSnapshots) => lines.push("zfs list -o space  # snapshots share the space".into()),
        None => {}
    }
    let inside = format!("{}/", gauge.fs.mount_point.trim_end_matches('/'));
    lines.push(format!(
        "grep -sH deleted /proc/1/mountinfo /sys/block/loop*/loop/backing_file /proc/[0-9]*/maps | grep -F -e //deleted -e {} \
         | head -20  # shows deleted files that a mount, a loop device or a mapping keeps",
        shell(&inside)
    ));
    lines
}
