//! Deletion that never follows a link or enters a mount, even if the tree changes under it.
//!
//! Every step is relative to a directory that is already open, and no path is ever looked up twice.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

const MAX_DEPTH: usize = 200;

/// `O_PATH` asks nothing of a file system, so this is safe on a dead mount too.
fn enter(dir: BorrowedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(
        dir,
        name,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// Unlike the device number, this also tells a bind mount from what it is mounted on.
fn mount_id(dir: BorrowedFd) -> io::Result<String> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", dir.as_raw_fd()))?;
    match info.lines().find(|line| line.starts_with("mnt_id:")) {
        Some(line) => Ok(line.into()),
        None => Err(io::Error::other("the kernel gives no mount ID")),
    }
}

pub struct Removal<'a> {
    /// No part of it may be a link.
    pub path: &'a str,
    /// How many of the path's last parts may not be mounts. Those before them can be the operator's own.
    pub own_parts: usize,
    /// Whether it may be a directory.
    pub recursive: bool,
    /// Ends the removal at the next file once it is set.
    pub stop: &'a AtomicBool,
}

pub fn remove(root: &Path, removal: &Removal) -> io::Result<()> {
    let parts: Vec<_> = removal.path.split('/').filter(|part| !part.is_empty()).collect();
    if parts.contains(&"..") || parts.len() <= removal.own_parts {
        return Err(io::Error::other("not a path that may be deleted"));
    }
    let last = parts.len() - 1;
    let first_own = parts.len() - removal.own_parts;
    let mut dir = OwnedFd::from(std::fs::File::open(root)?);
    for (index, part) in parts[..last].iter().enumerate() {
        let inner = enter(dir.as_fd(), *part)?;
        if index >= first_own && mount_id(inner.as_fd())? != mount_id(dir.as_fd())? {
            return Err(io::Error::other("a mount is in the way"));
        }
        dir = inner;
    }
    let tree = Tree {
        mount: mount_id(dir.as_fd())?,
        stop: removal.stop,
    };
    let depth = if removal.recursive { MAX_DEPTH } else { 0 };
    tree.remove(dir.as_fd(), &CString::new(parts[last])?, depth)
}

struct Tree<'a> {
    mount: String,
    stop: &'a AtomicBool,
}

impl Tree<'_> {
    fn remove(&self, dir: BorrowedFd, name: &CStr, depth_left: usize) -> io::Result<()> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(io::Error::other("the clean-up was stopped"));
        }
        match unlinkat(dir, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(Errno::ISDIR) if depth_left > 0 => {}
            Err(error) => return Err(error.into()),
        }
        let inner = enter(dir, name)?;
        if mount_id(inner.as_fd())? != self.mount {
            return Err(io::Error::other("a mount is in the way"));
        }
        let readable = openat(&inner, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        for child in Dir::new(readable)? {
            let child = child?;
            if ![c".", c".."].contains(&child.file_name()) {
                self.remove(inner.as_fd(), child.file_name(), depth_left - 1)?;
            }
        }
        Ok(unlinkat(dir, name, AtFlags::REMOVEDIR)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::{AtomicBool, Path, Removal};

    fn remove(root: &Path, path: &str, own_parts: usize, recursive: bool) -> std::io::Result<()> {
        let removal = Removal {
            path,
            own_parts,
            recursive,
            stop: &AtomicBool::new(false),
        };
        super::remove(root, &removal)
    }

    fn tree() -> std::io::Result<tempfile::TempDir> {
        let root = tempfile::tempdir()?;
        for dir in ["logs/pod/app", "data"] {
            fs::create_dir_all(root.path().join(dir))?;
        }
        for file in ["logs/pod/app/0.log", "data/0.log"] {
            fs::write(root.path().join(file), "x")?;
        }
        Ok(root)
    }

    #[test]
    fn a_link_inside_the_tree_goes_and_its_target_stays() -> std::io::Result<()> {
        let root = tree()?;
        symlink(root.path().join("data"), root.path().join("logs/pod/link"))?;
        remove(root.path(), "/logs/pod", 1, true)?;
        assert!(!root.path().join("logs/pod").exists());
        assert!(root.path().join("data/0.log").exists());
        remove(root.path(), "/logs/pod", 1, true)
    }

    #[test]
    fn a_stopped_removal_deletes_nothing_more() -> std::io::Result<()> {
        let root = tree()?;
        let removal = Removal {
            path: "/logs/pod",
            own_parts: 1,
            recursive: true,
            stop: &AtomicBool::new(true),
        };
        assert!(super::remove(root.path(), &removal).is_err());
        assert!(root.path().join("logs/pod/app/0.log").exists());
        Ok(())
    }

    #[test]
    fn a_parent_swapped_for_a_link_stops_the_deletion() -> std::io::Result<()> {
        let root = tree()?;
        fs::remove_dir_all(root.path().join("logs/pod/app"))?;
        symlink(root.path().join("data"), root.path().join("logs/pod/app"))?;
        assert!(remove(root.path(), "/logs/pod/app/0.log", 3, false).is_err());
        assert!(root.path().join("data/0.log").exists());
        Ok(())
    }

    #[test]
    fn a_directory_where_a_file_was_planned_stays() -> std::io::Result<()> {
        let root = tree()?;
        assert!(remove(root.path(), "/logs/pod/app", 1, false).is_err());
        assert!(remove(root.path(), "/logs/../data", 1, true).is_err());
        assert!(root.path().join("logs/pod/app/0.log").exists() && root.path().join("data/0.log").exists());
        Ok(())
    }
}
