//! Local file systems that the kernel has stopped using after errors.

use std::path::Path;

use nix::errno::Errno;

use super::Root;
use super::root::parent;
use crate::model::{Mount, MountState};
use crate::parse::mountinfo::{self, MountEntry};
use crate::text;

/// A call on a mount point that the kernel answers from memory, and with an I/O error once it has shut the file system down.
pub fn gives_io_error(fs_type: &str, mount_point: &Path) -> bool {
    if fs_type == "xfs" {
        return nix::sys::stat::lstat(mount_point) == Err(Errno::EIO);
    }
    let no_room: &mut [u8] = &mut [];
    rustix::fs::lgetxattr(mount_point, "user.nodetend", no_room) == Err(rustix::io::Errno::IO)
}

/// XFS shows nothing in the table when it has shut down, and neither does ext4 from Linux 6.12 to 6.14.
fn can_fail_unmarked(entry: &MountEntry) -> bool {
    ["xfs", "ext4"].contains(&entry.fs_type.as_str())
}

/// Whether a call on its path gets to this mount, and passes none that is avoided.
fn is_reachable(root: &Root, table: &[MountEntry], entry: &MountEntry) -> bool {
    let topmost = table.iter().rfind(|other| other.path == entry.path);
    topmost.is_some_and(|topmost| topmost.device == entry.device) && root.resolve(parent(&entry.path)).is_ok()
}

pub fn find(root: &Root, table: &[MountEntry], gives_io_error: fn(&str, &Path) -> bool) -> Vec<Mount> {
    let mut failed = Vec::new();
    for entries in mountinfo::by_device(table).into_values() {
        let first = entries[0];
        if first.remote() {
            continue;
        }
        let read_only = mountinfo::turned_read_only(&entries);
        let failed_unmarked = !read_only
            && can_fail_unmarked(first)
            && is_reachable(root, table, first)
            && gives_io_error(&first.fs_type, &root.at(&first.path));
        let state = if failed_unmarked || first.shut_down() {
            MountState::Stale {
                error: Errno::EIO.desc().into(),
            }
        } else if read_only {
            MountState::ReadOnly
        } else {
            continue;
        };
        failed.push(Mount {
            source: text::redact(&first.source),
            fs_type: first.fs_type.clone(),
            paths: entries.iter().map(|entry| entry.path.clone()).collect(),
            state,
        });
    }
    failed
}
