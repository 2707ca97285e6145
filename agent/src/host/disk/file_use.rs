//! Who would be hit if one of the large files went.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::open_files::OpenFiles;
use super::owner::Owner;
use super::{Scope, below, descriptors};
use crate::host::root::modified_at;
use crate::model::{Category, FileState, UsageEntry};
use crate::parse::mountinfo::{MountEntry, within};
use crate::parse::path;

/// Monitoring agents and sandboxed services mount these, which says nothing about one file in them.
const WHOLE_TREES: [&str; 6] = ["/var", "/var/lib", "/var/tmp", "/tmp", "/home", "/root"];
/// File systems that can be mounted over the very directory in which they keep their data.
const STACKING: [&str; 3] = ["overlay", "ecryptfs", "fuse"];

/// `None` unless the entry stands for one regular file.
pub fn metadata(scope: &Scope, entry: &UsageEntry) -> Option<Metadata> {
    // What a mount shows is another file, and its server may be gone.
    let is_covered = |point: &&str| point.len() > scope.mount_point.len() && within(&entry.name, point);
    if !entry.is_path() || !Owner::of(entry).itemised() || scope.covering_mount_points().iter().any(is_covered) {
        return None;
    }
    fs::symlink_metadata(scope.at_encoded(&entry.name))
        .ok()
        .filter(Metadata::is_file)
}

pub fn state(file: &Metadata) -> FileState {
    FileState {
        inode: file.ino(),
        links: file.nlink(),
        modified_at: modified_at(file),
    }
}

/// Notes which entries are single files, and who uses them or what a mount hides.
pub fn add(scope: &Scope, entries: &mut [UsageEntry], deadline: Instant) {
    let files: Vec<_> = entries.iter().map(|entry| metadata(scope, entry)).collect();
    if files.iter().all(Option::is_none) && !entries.iter().any(|entry| entry.under_mount) {
        return;
    }
    let saw_all = descriptors::each(scope, deadline, |open| {
        for (entry, file) in entries.iter_mut().zip(&files) {
            let is_it = file.as_ref().is_some_and(|file| file.ino() == open.file.inode);
            let is_in_it = entry.under_mount && open.upper_dir.is_none() && within(open.path, &entry.name);
            if is_it || is_in_it {
                descriptors::add_user(&mut entry.users, open.user(scope.root));
            }
        }
    });
    let open_files = OpenFiles::read(scope, deadline).ok().filter(|_| saw_all);
    let of_the_kernel = files_of_the_kernel(scope);
    for (entry, file) in entries.iter_mut().zip(&files) {
        if file.is_none() && !entry.under_mount {
            continue;
        }
        let held = match (&open_files, file) {
            _ if of_the_kernel.iter().any(|path| within(path, &entry.name)) => {
                Some("the kernel uses it as swap space or for a loop device")
            }
            (None, _) => Some("not every process could be asked whether it uses it"),
            (Some(open_files), Some(file)) => how_file_is_held(scope, open_files, entry, file),
            (Some(open_files), None) => how_hidden_files_are_held(scope, open_files, entry),
        };
        entry.held = held.map(Into::into);
        entry.file = file.as_ref().map(state);
    }
}

fn how_file_is_held(scope: &Scope, open: &OpenFiles, entry: &UsageEntry, file: &Metadata) -> Option<&'static str> {
    if !entry.users.is_empty() {
        return None;
    }
    if open.maps(file) {
        return Some("a process runs it or has it mapped");
    }
    // A pod's database does not keep each of its files open. A log shipper only reads what it mounts.
    let is_mounted = mounted(scope, open).any(|place| within(&entry.name, &place));
    (is_mounted && entry.category != Category::HostLogs)
        .then_some("a container or a service has it mounted, or its directory")
}

fn how_hidden_files_are_held(scope: &Scope, open: &OpenFiles, entry: &UsageEntry) -> Option<&'static str> {
    let is_stacked =
        |mount: &MountEntry| mount.path == entry.name && STACKING.iter().any(|kind| mount.fs_type.starts_with(kind));
    if scope.table.iter().any(is_stacked) {
        return Some("what is mounted there may be made of them");
    }
    let has_layer_there = |mount: &MountEntry| {
        let options = ["upperdir", "lowerdir"]
            .into_iter()
            .filter_map(|name| mount.option(name));
        let mut layers = options.flat_map(|dirs| dirs.split(':'));
        layers.any(|dir| within(dir, &entry.name))
    };
    if scope.table.iter().any(has_layer_there) {
        return Some("they may be the layers of running containers");
    }
    let is_mounted = mounted(scope, open).any(|place| within(&entry.name, &place) || within(&place, &entry.name));
    is_mounted.then_some("another mount shows them, perhaps in a container")
}

/// The places on this file system that are mounted somewhere, in any namespace.
fn mounted(scope: &Scope, open: &OpenFiles) -> impl Iterator<Item = String> {
    let places = open.mounted.iter().filter_map(|dir| {
        let mount = scope.mount().filter(|mount| within(dir, &mount.root))?;
        let place = format!("{}{}", mount.path.trim_end_matches('/'), below(dir, &mount.root));
        Some(path::encode(place.as_bytes()))
    });
    places.filter(|place| place.len() > scope.mount_point.len() && !WHOLE_TREES.contains(&place.as_str()))
}

/// No process has these open.
fn files_of_the_kernel(scope: &Scope) -> Vec<String> {
    let swaps = scope.root.proc("swaps").unwrap_or_default();
    let swap_files = swaps.lines().filter_map(|line| line.split_whitespace().next());
    let mut files: Vec<_> = swap_files.map(|file| file.replace("\\040", " ")).collect();
    for device in scope.root.children("/sys/block") {
        if let Ok(file) = scope.root.bytes(&format!("{device}/loop/backing_file")) {
            files.push(path::encode(file.strip_suffix(b"\n").unwrap_or(&file)));
        }
    }
    files
}
