//! What is at a path, and whether root could create something there. Nothing is written to find out.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};
use nix::unistd::{AccessFlags, access};

use super::Root;
use super::root::{missing, parent};
use crate::model::{Found, Place, Refusal, RefusalKind};
use crate::text;

/// Less than what the files of one sandbox take.
const FEWEST_BYTES: u128 = 64 * 1024;
const FEWEST_INODES: u128 = 16;

pub fn look(root: &Root, path: &str) -> Place {
    try_look(root, path).unwrap_or_else(|error| Place {
        found: Found::Unreadable(text::error_chain(&error)),
        is_empty: false,
        refusal: None,
    })
}

fn try_look(root: &Root, path: &str) -> io::Result<Place> {
    // What does not exist would be made in the nearest directory that does.
    let mut nearest = path;
    let real = loop {
        match root.resolve(nearest) {
            Err(error) if missing(&error) && nearest != "/" => nearest = parent(nearest),
            real => break real?,
        }
    };
    let metadata = std::fs::metadata(root.at(&real))?;
    let found = if nearest == path {
        kind(root, &real, &metadata)?
    } else {
        Found::Nothing
    };
    let refusal = if metadata.is_dir() {
        refusal(root, &real)?
    } else {
        Some(Refusal {
            kind: RefusalKind::NotADirectory,
            at: nearest.into(),
        })
    };
    let is_empty = found == Found::Directory && std::fs::read_dir(root.at(&real))?.next().is_none();
    Ok(Place {
        found,
        is_empty,
        refusal,
    })
}

fn kind(root: &Root, real: &str, metadata: &Metadata) -> io::Result<Found> {
    let kind = metadata.file_type();
    Ok(if kind.is_dir() {
        let filesystem = statfs(&root.at(real))?.filesystem_type();
        if [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&filesystem) {
            Found::Cgroup
        } else {
            Found::Directory
        }
    } else if kind.is_socket() {
        Found::Socket
    } else if kind.is_char_device() {
        Found::Device
    } else {
        Found::File
    })
}

fn refusal(root: &Root, dir: &str) -> io::Result<Option<Refusal>> {
    let place = root.at(dir);
    let filesystem = statvfs(&place)?;
    let kind = if filesystem.flags().contains(FsFlags::ST_RDONLY) {
        RefusalKind::ReadOnly
    } else if is_immutable(&place) {
        return Ok(Some(Refusal {
            kind: RefusalKind::Immutable,
            at: dir.into(),
        }));
    } else if let Some(kind) = shortage(&filesystem) {
        kind
    } else {
        return Ok(None);
    };
    let at = top_of_mount(root, dir)?.into();
    Ok(Some(Refusal { kind, at }))
}

fn is_immutable(place: &Path) -> bool {
    access(place, AccessFlags::W_OK) == Err(Errno::EPERM)
}

/// A file system that sets no limit reports a total of zero.
fn shortage(filesystem: &Statvfs) -> Option<RefusalKind> {
    let free_bytes = u128::from(filesystem.blocks_available()) * u128::from(filesystem.fragment_size());
    if filesystem.blocks() > 0 && free_bytes < FEWEST_BYTES {
        Some(RefusalKind::NoSpace)
    } else if filesystem.files() > 0 && u128::from(filesystem.files_available()) < FEWEST_INODES {
        Some(RefusalKind::NoInodes)
    } else {
        None
    }
}

/// The highest directory above `dir` that is on the same file system, and as writable.
fn top_of_mount<'a>(root: &Root, dir: &'a str) -> io::Result<&'a str> {
    let identity = |dir: &str| -> io::Result<_> {
        let place = root.at(dir);
        let read_only = statvfs(&place)?.flags().contains(FsFlags::ST_RDONLY);
        Ok((std::fs::metadata(place)?.dev(), read_only))
    };
    let own = identity(dir)?;
    let mut top = dir;
    while top != "/" && identity(parent(top))? == own {
        top = parent(top);
    }
    Ok(top)
}

/// What two system calls show of a place, to tell cheaply whether `look` might find something else now.
pub struct Mark {
    place: PathBuf,
    outline: Option<Outline>,
}

#[derive(PartialEq)]
struct Outline {
    inode: u64,
    mode: u32,
    is_empty: bool,
    is_immutable: bool,
    shortage: Option<RefusalKind>,
}

impl Mark {
    /// `None` for what does not exist: a missing place that matters is a finding, and those are read again anyway.
    pub fn of(root: &Root, path: &str) -> Option<Self> {
        let place = root.locate(path).ok()?;
        Some(Self {
            outline: outline(&place),
            place,
        })
    }

    pub fn has_changed(&self) -> bool {
        outline(&self.place) != self.outline
    }
}

fn outline(place: &Path) -> Option<Outline> {
    let metadata = std::fs::symlink_metadata(place).ok()?;
    Some(Outline {
        inode: metadata.ino(),
        mode: metadata.mode(),
        is_empty: metadata.len() == 0,
        is_immutable: metadata.is_dir() && is_immutable(place),
        shortage: if metadata.is_dir() {
            shortage(&statvfs(place).ok()?)
        } else {
            None
        },
    })
}
