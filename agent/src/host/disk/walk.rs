//! Adds up a tree as `du -x` does, in bounded memory and time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, StatxFlags, openat, statx};
use rustix::mount::{OpenTreeFlags, open_tree};

use super::Scope;
use super::owner::Owner;
use crate::model::Size;
use crate::parse::path;
use crate::sync::lock;

/// A walk waits for the kernel or the disk, one file at a time. A second thread hides half of that.
const THREADS: usize = 2;
/// Entries of a directory between two readings of the clock, which also bounds the names that are held.
const BATCH: usize = 128;
/// One open directory and its buffer for each level.
const MAX_DEPTH: usize = 200;
/// Inodes with links not met yet: about 4 MiB. Beyond it, each link counts as its share of the file.
const MAX_HARD_LINKS: usize = 200_000;

/// The few fields of `statx` that count. Passing all of it around costs a tenth of a walk.
#[derive(Clone, Copy)]
pub struct Stat {
    pub device: (u32, u32),
    pub inode: u64,
    pub links: u32,
    pub size: Size,
    pub kind: FileType,
}

/// Never waits for a server, even if a file is mounted from one.
pub fn stat(dir: impl AsFd, name: impl rustix::path::Arg, more: AtFlags) -> rustix::io::Result<Stat> {
    let wanted = StatxFlags::TYPE | StatxFlags::BLOCKS | StatxFlags::NLINK | StatxFlags::INO;
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT | more;
    // Matching by reference saves a copy of the whole structure.
    match &statx(dir, name, flags, wanted) {
        Ok(full) => Ok(Stat {
            device: (full.stx_dev_major, full.stx_dev_minor),
            inode: full.stx_ino,
            links: full.stx_nlink,
            // Blocks, not length, so that holes in sparse files cost nothing.
            size: Size {
                bytes: full.stx_blocks.saturating_mul(512),
                inodes: 1,
            },
            kind: FileType::from_raw_mode(full.stx_mode.into()),
        }),
        Err(error) => Err(*error),
    }
}

#[derive(Default)]
pub struct Tally {
    pub sizes: BTreeMap<Owner, Size>,
    pub partial: Option<&'static str>,
    links_left: HashMap<u64, u32>,
}

/// Counts the tree at `path`. What nothing claims goes to `owner`, and whatever in it reaches `large` gets a line of its own.
pub fn tree(
    scope: &Scope,
    path: &str,
    owner: &Owner,
    claims: &HashMap<String, Owner>,
    large: Size,
    deadline: Instant,
) -> anyhow::Result<Tally> {
    // A copy of the mount without those below it shows what they hide. It needs root and Linux 5.2.
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let bare_copy = open_tree(CWD, scope.root.at(path), flags);
    let to_read = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let (dir, mount_points) = if let Ok(copy) = &bare_copy {
        (openat(copy, c".", to_read, Mode::empty())?, HashSet::new())
    } else {
        let covering = scope.covering_mount_points().into_iter();
        let dir = openat(CWD, scope.root.at(path), to_read, Mode::empty())?;
        (dir, covering.map(|point| path::encode(point.as_bytes())).collect())
    };
    let top = stat(&dir, c"", AtFlags::EMPTY_PATH)?;
    let walk = Walk {
        claims,
        mount_points,
        large,
        deadline,
        device: top.device,
        tally: Mutex::default(),
    };
    let top_dir = Dir {
        fd: dir.as_fd(),
        path: path.trim_end_matches('/'),
        owner: claims.get(path).unwrap_or(owner),
        depth: 0,
    };
    // They inherit the caller's I/O priority, and end with the pool.
    let threads = rayon_core::ThreadPoolBuilder::new()
        .num_threads(THREADS)
        .stack_size(8 << 20)
        .build()?;
    let mut rest = threads.install(|| walk.entries(&top_dir));
    rest += top.size;
    let mut tally = std::mem::take(&mut *lock(&walk.tally));
    *tally.sizes.entry(top_dir.owner.clone()).or_default() += rest;
    Ok(tally)
}

struct Walk<'a> {
    claims: &'a HashMap<String, Owner>,
    /// Those that the walk must not enter.
    mount_points: HashSet<String>,
    large: Size,
    deadline: Instant,
    device: (u32, u32),
    tally: Mutex<Tally>,
}

struct Dir<'a> {
    fd: BorrowedFd<'a>,
    path: &'a str,
    owner: &'a Owner,
    depth: usize,
}

/// Each method returns the size that has no line of its own yet, for its caller to add up.
impl Walk<'_> {
    fn entries(&self, dir: &Dir) -> Size {
        let mut buffer = Vec::<u8>::with_capacity(16 * 1024);
        let mut entries = RawDir::new(dir.fd, buffer.spare_capacity_mut());
        let mut rest = Size::default();
        let mut inner = Vec::new();
        let mut seen = 0_usize;
        while let Some(Ok(entry)) = entries.next() {
            if seen.is_multiple_of(BATCH) {
                if Instant::now() > self.deadline {
                    lock(&self.tally).partial = Some("the time limit (disk.scanTime) ran out");
                    break;
                }
                rest += self.directories(dir, &std::mem::take(&mut inner));
            }
            seen += 1;
            let name = entry.file_name();
            match entry.file_type() {
                FileType::Directory | FileType::Unknown if matches!(name.to_bytes(), b"." | b"..") => {}
                FileType::Directory | FileType::Unknown => inner.push(name.to_owned()),
                _ => rest += self.count(dir, name, None),
            }
        }
        rest += self.directories(dir, &inner);
        rest
    }

    fn directories(&self, dir: &Dir, names: &[CString]) -> Size {
        match names {
            [] => Size::default(),
            [name] => {
                let path = format!("{}/{}", dir.path, path::encode(name.to_bytes()));
                if self.mount_points.contains(path.as_str()) {
                    Size::default()
                } else {
                    self.count(dir, name, Some(&path))
                }
            }
            _ => {
                let (left, right) = names.split_at(names.len() / 2);
                let (mut rest, more) =
                    rayon_core::join(|| self.directories(dir, left), || self.directories(dir, right));
                rest += more;
                rest
            }
        }
    }

    /// `path` is given for what may be a directory.
    fn count(&self, dir: &Dir, name: &CStr, path: Option<&str>) -> Size {
        let stat = match stat(dir.fd, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if stat.device == self.device => stat,
            _ => return Size::default(),
        };
        let mut own = stat.size;
        let mut claim = None;
        if stat.kind == FileType::Directory
            && let Some(path) = path
        {
            claim = self.claims.get(path);
            own += self.descend(dir, name, path, claim.unwrap_or(dir.owner));
        } else if stat.links > 1 {
            own = lock(&self.tally).hard_link(&stat);
        }
        let is_large = own.bytes >= self.large.bytes || own.inodes >= self.large.inodes;
        let line = match claim {
            // Nearly every mount point is an empty directory.
            Some(claim) if claim.under_mount && !is_large => return own,
            Some(claim) => claim.clone(),
            None if dir.owner.itemised() && is_large => Owner::new(
                dir.owner.category,
                format!("{}/{}", dir.path, path::encode(name.to_bytes())),
            ),
            None => return own,
        };
        *lock(&self.tally).sizes.entry(line).or_default() += own;
        Size::default()
    }

    fn descend(&self, parent: &Dir, name: &CStr, path: &str, owner: &Owner) -> Size {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match openat(parent.fd, name, flags, Mode::empty()) {
            Ok(inner) if parent.depth < MAX_DEPTH => self.entries(&Dir {
                fd: inner.as_fd(),
                path,
                owner,
                depth: parent.depth + 1,
            }),
            Err(rustix::io::Errno::NOENT) => Size::default(),
            _ => {
                lock(&self.tally).note_gap("some directories are too deep or cannot be read");
                Size::default()
            }
        }
    }
}

impl Tally {
    /// The first reason stays.
    fn note_gap(&mut self, reason: &'static str) {
        self.partial.get_or_insert(reason);
    }

    /// A file counts in full at the first of its names.
    fn hard_link(&mut self, stat: &Stat) -> Size {
        if let Some(left) = self.links_left.remove(&stat.inode) {
            if left > 1 {
                self.links_left.insert(stat.inode, left - 1);
            }
            return Size::default();
        }
        if self.links_left.len() < MAX_HARD_LINKS {
            self.links_left.insert(stat.inode, stat.links - 1);
            return stat.size;
        }
        self.note_gap("there are too many hard links to count each once");
        Size {
            bytes: stat.size.bytes / u64::from(stat.links),
            inodes: 0,
        }
    }
}
