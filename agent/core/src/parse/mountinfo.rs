//! `/proc/PID/mountinfo`.
//!
//! procfs is not used: it builds only on Linux, and it leaves the escapes in paths.

use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountEntry {
    /// "major:minor"; the same for every mount of one file system.
    pub device: String,
    /// The directory of the file system that is mounted here.
    pub root: String,
    pub path: String,
    pub read_only: bool,
    pub noexec: bool,
    pub fs_type: String,
    pub source: String,
    pub fs_options: String,
}

impl MountEntry {
    /// Whether a call on it waits for a server or daemon.
    pub fn remote(&self) -> bool {
        const REMOTE: [&str; 10] = [
            "nfs",
            "nfs4",
            "cifs",
            "smb3",
            "ceph",
            "glusterfs",
            "lustre",
            "9p",
            "afs",
            "fuse",
        ];
        REMOTE.contains(&self.fs_type.as_str()) || self.fs_type.starts_with("fuse.")
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.fs_options
            .split(',')
            .find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    fn has_flag(&self, name: &str) -> bool {
        self.fs_options.split(',').any(|option| option == name)
    }

    /// ext4 says so when it has stopped reading as well as writing.
    pub fn shut_down(&self) -> bool {
        self.fs_type.starts_with("ext") && self.has_flag("shutdown")
    }

    /// Mounted for writing, on a file system that no longer accepts writes: what the kernel does after I/O errors.
    pub fn turned_read_only(&self) -> bool {
        let writable_kind = self.remote() || ["ext2", "ext3", "ext4", "xfs", "btrfs"].contains(&self.fs_type.as_str());
        !self.read_only && writable_kind && (self.has_flag("ro") || self.has_flag("emergency_ro"))
    }
}

/// The mounts of each file system, in the table's order.
pub fn by_device(table: &[MountEntry]) -> BTreeMap<&str, Vec<&MountEntry>> {
    let mut filesystems = BTreeMap::<&str, Vec<&MountEntry>>::new();
    for entry in table {
        filesystems.entry(&entry.device).or_default().push(entry);
    }
    filesystems
}

/// For the mounts of one file system.
pub fn turned_read_only(mounts: &[&MountEntry]) -> bool {
    // The first mount says how a file system was meant to be. A bind mount of a read-only volume may well say "rw".
    // ext4's own mark needs no such guess.
    mounts
        .first()
        .is_some_and(|first| first.turned_read_only() || first.has_flag("emergency_ro"))
}

pub fn parse(text: &str) -> Vec<MountEntry> {
    text.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<MountEntry> {
    let (mount, filesystem) = line.split_once(" - ")?;
    // The first two fields are the IDs of the mount and of its parent.
    let mut mount = mount.split(' ').skip(2);
    let mut filesystem = filesystem.split(' ');
    let (device, root, path, options) = (mount.next()?, mount.next()?, mount.next()?, mount.next()?);
    let has = |flag: &str| options.split(',').any(|option| option == flag);
    Some(MountEntry {
        device: device.into(),
        root: unescape(root),
        path: unescape(path),
        read_only: has("ro"),
        noexec: has("noexec"),
        fs_type: filesystem.next()?.into(),
        source: unescape(filesystem.next()?),
        fs_options: filesystem.next()?.into(),
    })
}

fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.into();
    }
    field
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\")
}

/// Whether `path` is `dir` or lies below it.
pub fn within(path: &str, dir: &str) -> bool {
    path.strip_prefix(dir.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The mount that holds a path with no links in it.
pub fn holding<'a>(mounts: &'a [MountEntry], path: &str) -> Option<&'a MountEntry> {
    mounts
        .iter()
        .filter(|mount| within(path, &mount.path))
        .max_by_key(|mount| mount.path.len())
}

/// Whether what one process mounts below `path` stays hidden from another, by the tables of the two.
pub fn is_hidden_from(mounter: &str, other: &str, path: &str) -> bool {
    let (Some((own_id, own)), Some((other_id, other))) = (propagation(mounter, path), propagation(other, path)) else {
        return false;
    };
    let group = own.iter().find_map(|tag| tag.strip_prefix("shared:"));
    let is_joined = other.iter().any(|tag| tag.rsplit(':').next() == group);
    // A mount that is only shared may reach the other one by way of a third.
    let only_receives = group.is_none() || own.iter().any(|tag| tag.starts_with("master:"));
    own_id != other_id && only_receives && !is_joined
}

/// The ID of the mount that holds a path, and its tags, such as `shared:1`.
fn propagation<'a>(table: &'a str, path: &str) -> Option<(&'a str, Vec<&'a str>)> {
    let mounts = table.lines().filter_map(|line| Some((parse_line(line)?.path, line)));
    let holders = mounts.filter(|(point, _)| within(path, point));
    let (_, line) = holders.max_by_key(|(point, _)| point.len())?;
    let mut fields = line.split_once(" - ")?.0.split(' ');
    Some((fields.next()?, fields.skip(5).collect()))
}
