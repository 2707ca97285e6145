//! The "By hand" lines for one file or directory of the host. Each says what is lost and who is hit.

use super::holders::describe_user;
use crate::model::{Category, FileState, FileUser, Resource, Snapshot, UsageEntry};
use crate::parse::mountinfo::within;
use crate::parse::{path, rotated};
use crate::text::{bytes, duration, list, shell};

/// These hold no program's state. `/tmp`, `/var/tmp` and `/var/cache` can: database dumps, Kafka's default data directory,
/// BIND's zone journals.
const CRASH_DUMP_DIRECTORIES: [&str; 3] = ["/var/crash", "/var/lib/systemd/coredump", "/var/lib/apport/coredump"];

/// Parts of the paths at which provisioners keep volumes, and clusters their state.
const VOLUMES_AND_STORES: [&str; 6] = [
    "/pvc-",
    "-provisioner/",
    "/volumes/",
    "/etcd",
    "/server/db/",
    "/kubernetes/backend/",
];

/// How the names of the units begin that the node, its pods or the operator's own session depend on.
const VITAL_UNITS: &str = "kube k3s k0s rke2 snap.microk8s containerd crio cri- docker etcd nodetend \
    systemd- dbus auditd user@ getty serial-getty ssh sssd teleport amazon-ssm snap.amazon-ssm google- walinux waagent \
    network flannel calico cilium ovs ovn openvswitch bird frr tailscale wg-quick openvpn strongswan firewalld \
    haproxy keepalived nginx envoy dnsmasq unbound chrony ntp \
    iscsi multipath ceph gluster nfs rpc drbd lvm zfs";

/// The user's service, if it can be stopped or restarted without harm to the node.
pub fn ordinary_service<'a>(snapshot: &Snapshot, user: &'a FileUser) -> Option<&'a str> {
    let unit = user.unit.as_deref()?;
    let runs_kubelet = snapshot.unit.seen().is_some_and(|kubelet| kubelet.name == unit);
    let is_vital = runs_kubelet
        || VITAL_UNITS
            .split(' ')
            .any(|start| unit.to_lowercase().starts_with(start));
    (unit.ends_with(".service") && !unit.starts_with('-') && !is_vital).then_some(unit)
}

/// Whether it only records what happened. Databases call their own files logs too, and number them.
pub fn is_log(entry: &UsageEntry) -> bool {
    if entry.category == Category::ContainerLogs {
        return true;
    }
    if entry.file.is_none() {
        return false;
    }
    let path = entry.name.split(", held by ").next().unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or_default();
    let live = rotated::host_log(name).map_or(name, |rotated| rotated.live);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_segment = live.split('.').any(|part| part.len() >= 6 && is_number(part));
    let lowercase_path = path.to_lowercase();
    let is_record = ["/wal", "commitlog", "binlog", "audit", "buffer", "spool", "queue"]
        .iter()
        .any(|part| lowercase_path.contains(part));
    if is_segment || is_record || live.starts_with("redo") {
        return false;
    }
    let has_log_name = rotated::system_log(live) || [".log", "_log", "nohup.out"].iter().any(|end| live.ends_with(end));
    if !within(path, "/var/log") {
        return has_log_name && !live.split(['.', '-', '_']).any(is_number) && !is_volume_or_store(path);
    }
    // MySQL's redo logs and a log shipper's database also lie in /var/log.
    let has_plain_name = match live.rsplit_once('.') {
        Some((_, extension)) => ["out", "err", "txt", "json", "jsonl"].contains(&extension),
        None => !live.ends_with(|last: char| last.is_ascii_digit()),
    };
    has_log_name || (has_plain_name && entry.users.iter().any(|user| user.writes))
}

/// Outside the log directories, a name does not tell a program's messages from its transaction log. Nor does it in a
/// program's own subdirectory of `/var/log`, where a closed file may be a log shipper's unsent chunk.
pub fn can_truncate(entry: &UsageEntry) -> bool {
    let path = entry.name.split(", held by ").next().unwrap_or_default();
    let is_host_log = path
        .strip_prefix("/var/log/")
        .is_some_and(|relative_path| !relative_path.contains('/') || !entry.users.is_empty());
    is_log(entry) && (entry.category == Category::ContainerLogs || is_host_log || path.ends_with("/nohup.out"))
}

/// Whether its loss would cost no program its state.
pub fn is_expendable(entry: &UsageEntry) -> bool {
    CRASH_DUMP_DIRECTORIES.iter().any(|dir| within(&entry.name, dir)) || can_truncate(entry)
}

/// Disk pressure evicts a volume's pod, and then nothing but the path shows that it is one.
fn is_volume_or_store(path: &str) -> bool {
    VOLUMES_AND_STORES.iter().any(|part| path.contains(part))
}

fn users(snapshot: &Snapshot, entry: &UsageEntry) -> String {
    list(entry.users.iter().map(|user| describe_user(snapshot, user)))
}

pub fn for_path(snapshot: &Snapshot, entry: &UsageEntry, resource: Resource) -> String {
    match &entry.file {
        Some(file) => for_file(snapshot, entry, file),
        None => format!(
            "{}  # shows what is in it",
            largest_in(&path::shell(&entry.name), resource)
        ),
    }
}

pub fn largest_in(quoted_dir: &str, resource: Resource) -> String {
    match resource {
        Resource::Bytes => format!("du -xah {quoted_dir} | sort -h | tail"),
        Resource::Inodes => format!("du -x --inodes {quoted_dir} | sort -n | tail"),
    }
}

fn for_file(snapshot: &Snapshot, entry: &UsageEntry, file: &FileState) -> String {
    let quoted = path::shell(&entry.name);
    let size = bytes(entry.size.bytes);
    if let Some(how) = &entry.held {
        return format!("# leave {} alone: {how}", entry.name);
    }
    if can_truncate(entry) {
        // Removing an open log would free nothing.
        let hit = match users(snapshot, entry) {
            users if users.is_empty() => "no process has it open".to_owned(),
            users => format!("it stays open in {users}"),
        };
        return format!("truncate -s 0 {quoted}  # loses these {size} of log; {hit}");
    }
    if !entry.users.is_empty() {
        let users = users(snapshot, entry);
        return format!(
            "# {} is in use by {users}; have that free the space, or enlarge the disk",
            entry.name
        );
    }
    if file.links > 1 {
        return format!(
            "find \"$(stat -c %m {quoted})\" -xdev -samefile {quoted}  # shows its {} names, all of which hold the space",
            file.links
        );
    }
    if is_volume_or_store(&entry.name) {
        return format!(
            "# {} looks like part of a volume or of the cluster's store; have its owner free the space, or enlarge the disk",
            entry.name
        );
    }
    let age = duration(snapshot.age(file.modified_at));
    let loss = format!("loses these {size}, last written {age} ago; no process has it open");
    let is_in_state_dir = entry
        .name
        .strip_prefix("/var/lib/")
        .is_some_and(|rest| rest.contains('/'));
    if is_expendable(entry) {
        format!("rm {quoted}  # {loss}")
    } else if is_in_state_dir {
        format!("# it may be the data of a program that is not running; if it is not: rm {quoted}  # {loss}")
    } else {
        format!("# if it is nobody's data: rm {quoted}  # {loss}")
    }
}

pub fn for_deleted(snapshot: &Snapshot, entry: &UsageEntry) -> String {
    if let [user] = &entry.users[..] {
        let who = describe_user(snapshot, user);
        if let Some(file) = entry.file.as_ref().filter(|_| can_truncate(entry)) {
            // By its inode, since the process may use the descriptor's number for another file by now.
            return format!(
                "find -L /proc/{}/fd -maxdepth 1 -inum {} -links 0 -exec truncate -s 0 {{}} +  # loses the deleted log that {who} has open",
                user.pid, file.inode
            );
        }
        if let Some(unit) = ordinary_service(snapshot, user) {
            // The open descriptor is the only way to recover a file that was deleted by mistake.
            return format!(
                "# if it was deleted on purpose: systemctl restart {}  # interrupts {who}, and loses the deleted file",
                shell(unit)
            );
        }
        return format!("# the space comes back when {who} closes the deleted file or ends");
    }
    format!("# the space comes back when the process ends: {}", entry.name)
}

/// A bind mount shows what other mounts hide. It is made in a namespace of its own, and so goes with the command.
pub fn for_hidden(snapshot: &Snapshot, entry: &UsageEntry, mount_point: &str, resource: Resource) -> Vec<String> {
    let below = entry
        .name
        .strip_prefix(mount_point.trim_end_matches('/'))
        .unwrap_or_default();
    let uncovered = |command: &str| {
        format!(
            "unshare -m sh -c 'mount --bind \"$0\" /mnt && cd \"/mnt$1\" && {command}' {} {}",
            shell(mount_point),
            path::shell(below)
        )
    };
    let show = format!("{}  # shows the hidden files", uncovered(&largest_in(".", resource)));
    if let Some(how) = &entry.held {
        return vec![show, format!("# leave them alone: {how}")];
    }
    if !entry.users.is_empty() {
        let users = users(snapshot, entry);
        return vec![
            show,
            format!("# they are in use by {users}, which has to open its files anew"),
        ];
    }
    let remove = format!(
        "# if they are not needed: {}  # loses the hidden files, which may be the only copy; what is mounted at {} stays",
        uncovered("rm -rI ./*"),
        entry.name
    );
    vec![show, remove]
}
