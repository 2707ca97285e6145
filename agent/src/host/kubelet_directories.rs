//! Whether the directories in which a starting kubelet writes would take a write. Nothing is written to find out.

use anyhow::Context;
use nix::sys::statvfs::statvfs;

use super::Root;
use super::kubelet_start_files::DEVICE_PLUGINS;
use super::start_faults::nearest_existing;
use crate::model::{Directory, NoVerdict, Room, Settings};
use crate::parse::mountinfo::{self, MountEntry};

pub fn read(root: &Root, table: &[MountEntry], settings: &Settings) -> Vec<Directory> {
    let mut directories = Vec::new();
    for wanted in [&settings.root_dir, DEVICE_PLUGINS, &settings.pod_logs_dir] {
        let path = nearest_existing(root, wanted);
        let measured = measure(root, table, &path).map_err(NoVerdict::from);
        directories.push(Directory {
            path,
            room: measured.into(),
        });
    }
    directories
}

fn measure(root: &Root, table: &[MountEntry], path: &str) -> anyhow::Result<Room> {
    let place = root.locate(path).with_context(|| format!("cannot reach {path}"))?;
    let space = statvfs(&place).with_context(|| format!("cannot measure {path}"))?;
    // The node's own table decides. This process may see a mount as read-only that the kubelet can write to.
    let mount =
        mountinfo::holding(table, path).with_context(|| format!("/proc/1/mountinfo has no mount for {path}"))?;
    let counts_inodes = space.files() > 0;
    Ok(Room {
        read_only: mount.read_only || mount.turned_read_only(),
        free_bytes: space.blocks_free().saturating_mul(space.fragment_size()),
        free_inodes: counts_inodes.then_some(space.files_free()),
    })
}
