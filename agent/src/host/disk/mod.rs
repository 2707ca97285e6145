//! The kubelet's file systems: how full they are, what fills them, and what could go.

pub mod candidates;
mod claims;
mod crio_claims;
mod deleted;
mod descriptors;
mod file_use;
mod growing_files;
pub mod growth;
pub mod inspect;
mod links;
mod open_files;
mod owner;
pub mod removable;
pub mod scanner;
mod search_error;
mod series;
mod usage;
mod volumes;
mod walk;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Context;
use nix::sys::statvfs::statvfs;

use super::Root;
use super::root::parent;
use crate::model::{Disks, FileSystem, Observed, Size, SpaceGoal};
use crate::parse::mountinfo::{self, MountEntry};
use crate::parse::path;

pub struct Space {
    pub capacity: Size,
    pub available: Size,
    pub used: Size,
}

/// Capacity and available space are computed as the kubelet's cAdvisor does.
pub fn measure(root: &Root, real_path: &str) -> anyhow::Result<Space> {
    let stat = statvfs(&root.at(real_path)).with_context(|| format!("cannot measure {real_path}"))?;
    let size = |blocks: u64, inodes: u64| Size {
        bytes: blocks.saturating_mul(stat.fragment_size()),
        inodes,
    };
    let capacity = size(stat.blocks(), stat.files());
    Ok(Space {
        capacity,
        available: size(stat.blocks_available(), stat.files_free()),
        used: capacity.minus(size(stat.blocks_free(), stat.files_free())),
    })
}

pub fn has_free(root: &Root, goal: &SpaceGoal) -> anyhow::Result<bool> {
    Ok(goal.met_by(measure(root, &goal.mount_point)?.available))
}

/// The mount that shows the most of the file system under `path`, which may itself be a bind mount of one directory.
fn widest_mount<'a>(table: &'a [MountEntry], real_path: &str) -> Option<&'a MountEntry> {
    let own = mountinfo::holding(table, real_path)?;
    let wider = table
        .iter()
        .filter(|other| other.device == own.device && mountinfo::within(&own.root, &other.root));
    wider.min_by_key(|other| (other.root.len(), other.path.len()))
}

pub fn read(root: &Root, table: &[MountEntry], node_dir: &str, image_dir: &str) -> anyhow::Result<Disks> {
    let mut disks = Disks::default();
    for (role, mut dir) in [("nodefs", node_dir), ("imagefs", image_dir)] {
        while !root.exists(dir) && dir != "/" {
            dir = parent(dir);
        }
        let real = root.resolve(dir).with_context(|| format!("cannot reach {dir}"))?;
        let mount_point = widest_mount(table, &real).map_or("/", |mount| &mount.path);
        if let Some(shared) = disks
            .filesystems
            .iter_mut()
            .find(|known| known.mount_point == mount_point)
        {
            shared.roles.push(role.into());
            continue;
        }
        let space = measure(root, &real)?;
        let usage = Observed::Absent("not measured while space is plentiful".into());
        disks.filesystems.push(FileSystem {
            mount_point: mount_point.into(),
            roles: vec![role.into()],
            capacity: space.capacity,
            available: space.available,
            used: space.used,
            usage,
            ..FileSystem::default()
        });
    }
    Ok(disks)
}

/// One file system, as seen from its widest mount.
pub struct Scope<'a> {
    pub root: &'a Root,
    pub table: &'a [MountEntry],
    pub mount_point: &'a str,
}

impl<'a> Scope<'a> {
    fn mount_points(&self) -> HashSet<&'a str> {
        self.table.iter().map(|mount| mount.path.as_str()).collect()
    }

    fn mount(&self) -> Option<&'a MountEntry> {
        self.table.iter().rfind(|mount| mount.path == self.mount_point)
    }

    /// Where this process finds a path that `parse::path` has encoded, and that has no links in it.
    fn at_encoded(&self, encoded: &str) -> PathBuf {
        let raw = path::decode(encoded.trim_start_matches('/'));
        self.root.prefix().join(OsString::from_vec(raw))
    }

    /// Where a path of some process lies below the mount point, going by that process's mount table alone.
    fn place_of_process(&self, mounts: &[MountEntry], path: &str) -> Option<String> {
        let widest = self.mount()?;
        let own = mountinfo::holding(mounts, path)?;
        if own.device != widest.device || !mountinfo::within(&own.root, &widest.root) {
            return None;
        }
        let top = widest.path.trim_end_matches('/');
        Some(format!(
            "{top}{}{}",
            below(&own.root, &widest.root),
            below(path, &own.path)
        ))
    }

    /// The mount points that hide what lies under them. CRI-O and the kubelet each mount a directory on itself.
    fn covering_mount_points(&self) -> HashSet<&'a str> {
        let Some(widest) = self.mount() else {
            return self.mount_points();
        };
        let is_on_itself = |mount: &MountEntry| {
            mount.device == widest.device
                && mountinfo::within(&mount.path, &widest.path)
                && mountinfo::within(&mount.root, &widest.root)
                && below(&mount.root, &widest.root) == below(&mount.path, &widest.path)
        };
        let covering = self.table.iter().filter(|mount| !is_on_itself(mount));
        covering.map(|mount| mount.path.as_str()).collect()
    }

    /// Where a path of the node lies below the mount point; `None` if it is on another file system or does not exist.
    fn place(&self, path: &str) -> Option<String> {
        // Looking at the table first keeps this from touching a mount at all.
        if mountinfo::holding(self.table, path).is_some_and(MountEntry::remote) {
            return None;
        }
        let real = self.root.resolve(path).ok()?;
        let Some(own) = mountinfo::holding(self.table, &real) else {
            return Some(real);
        };
        let widest = widest_mount(self.table, &real).filter(|widest| widest.path == self.mount_point)?;
        let top = widest.path.trim_end_matches('/');
        let bound_dir = below(&own.root, &widest.root);
        Some(format!("{top}{bound_dir}{}", below(&real, &own.path)))
    }
}

/// "/b/c" for "/a/b/c" in "/a", and nothing for the directory itself.
fn below<'a>(path: &'a str, dir: &str) -> &'a str {
    path[dir.trim_end_matches('/').len()..].trim_end_matches('/')
}
