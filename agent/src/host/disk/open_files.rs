//! What the node's processes hold of one file system, in whichever mount namespace they live.
//!
//! Files are told by device and inode, since each namespace has its own paths for them.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, FileType, major, makedev, minor};
use rustix::io::Errno;

use super::Scope;
use super::search_error::{SearchError, check_time};
use super::walk::stat;
use crate::host::process;
use crate::host::root::{missing, visit_lines};
use crate::parse::mountinfo;

/// Bounds `OpenFiles` to about 20 MiB.
const MAX_ENTRIES: usize = 400_000;

#[derive(Default)]
pub struct OpenFiles {
    /// The file system's "major:minor" in mount tables and memory maps. On btrfs, `stat` gives another.
    device: String,
    /// Device and inode of open files, programs, and working and root directories.
    open: HashSet<(u64, u64)>,
    /// The inodes that are mapped into memory.
    mapped: HashSet<u64>,
    /// The names of open files that `stat` refused, as a private FUSE mount does.
    unidentified: HashSet<OsString>,
    /// What is mounted somewhere, as paths from the top of the file system.
    pub mounted: BTreeSet<String>,
    /// Each pair of mount namespace and root directory has a mount table of its own.
    tables_read: HashSet<(PathBuf, PathBuf)>,
}

/// Whether the process ended, or closed the file, while it was being read.
fn vanished(error: &io::Error) -> bool {
    missing(error) || matches!(Errno::from_io_error(error), Some(Errno::SRCH | Errno::INVAL))
}

fn unless_vanished<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if vanished(&error) => Ok(None),
        result => result.map(Some),
    }
}

impl OpenFiles {
    /// Fails unless every process could be read.
    pub fn read(scope: &Scope, deadline: Instant) -> Result<Self, SearchError> {
        let device = if let Some(mount) = mountinfo::holding(scope.table, scope.mount_point) {
            mount.device.clone()
        } else {
            let top = fs::metadata(scope.root.at(scope.mount_point));
            let top = top.map_err(SearchError::reading(scope.mount_point))?;
            format!("{}:{}", major(top.dev()), minor(top.dev()))
        };
        let mut files = Self {
            device,
            ..Self::default()
        };
        let pids = process::pids(scope.root);
        if pids.is_empty() {
            return Err(SearchError::NoProcesses);
        }
        // nodetend's own scans have these very directories open all the time.
        let own_pid = fs::read_link(scope.root.at("/proc/self")).unwrap_or_default();
        for pid in pids {
            if own_pid == Path::new(&pid.to_string()) {
                continue;
            }
            check_time(deadline)?;
            let dir = format!("/proc/{pid}");
            unless_vanished(files.add_process(&scope.root.at(&dir))).map_err(SearchError::reading(&dir))?;
        }
        Ok(files)
    }

    pub fn holds(&self, path: &Path, file: &Metadata) -> bool {
        self.open.contains(&(file.dev(), file.ino()))
            || self.mapped.contains(&file.ino())
            || path.file_name().is_some_and(|name| self.unidentified.contains(name))
    }

    pub fn maps(&self, file: &Metadata) -> bool {
        self.mapped.contains(&file.ino())
    }

    fn add_process(&mut self, process: &Path) -> io::Result<()> {
        if unless_vanished(fs::read_link(process.join("cwd")))?.is_some() {
            return self.add_thread(process);
        }
        // The main thread has ended, and shows nothing. Its other threads may still hold the files.
        for thread in fs::read_dir(process.join("task"))? {
            let thread = thread?.path();
            if unless_vanished(fs::read_link(thread.join("cwd")))?.is_some() {
                return self.add_thread(&thread);
            }
        }
        Ok(())
    }

    fn add_thread(&mut self, thread: &Path) -> io::Result<()> {
        for link in ["cwd", "root", "exe"] {
            self.add_link(&thread.join(link))?;
        }
        for descriptor in fs::read_dir(thread.join("fd"))? {
            self.add_link(&descriptor?.path())?;
            self.check_entry_count()?;
        }
        visit_lines(&thread.join("maps"), |line| self.add_mapping(line))?;
        self.add_mounts(thread)?;
        self.check_entry_count()
    }

    fn check_entry_count(&self) -> io::Result<()> {
        if self.open.len() + self.mapped.len() + self.unidentified.len() + self.mounted.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "the node's open, mapped and mounted files exceed the limit of {MAX_ENTRIES}"
            )));
        }
        Ok(())
    }

    fn add_link(&mut self, link: &Path) -> io::Result<()> {
        match stat(CWD, link, AtFlags::empty()) {
            // A proxy can have millions of connections, and a clean-up never deletes through one.
            Ok(file) if file.kind == FileType::Socket => {}
            Ok(file) => {
                self.open.insert((makedev(file.device.0, file.device.1), file.inode));
            }
            // It was closed. Its number may already stand for another file.
            Err(Errno::NOENT | Errno::SRCH) => {}
            Err(_) => {
                if let Some(target) = unless_vanished(fs::read_link(link))? {
                    self.unidentified.extend(target.file_name().map(Into::into));
                }
            }
        }
        Ok(())
    }

    /// procfs has a parser for this, but it panics on some file names, and any pod can choose those.
    fn add_mapping(&mut self, line: &str) {
        if let Some((device, inode)) = mapped_file(line)
            && device == self.device
        {
            self.mapped.insert(inode);
        }
    }

    fn add_mounts(&mut self, thread: &Path) -> io::Result<()> {
        let namespace = fs::read_link(thread.join("ns/mnt"))?;
        let table = (namespace, fs::read_link(thread.join("root"))?);
        if self.tables_read.contains(&table) {
            return Ok(());
        }
        visit_lines(&thread.join("mountinfo"), |line| {
            let mounts = mountinfo::parse(line).into_iter();
            self.mounted.extend(
                mounts
                    .filter(|mount| mount.device == self.device)
                    .map(|mount| mount.root),
            );
        })?;
        self.tables_read.insert(table);
        Ok(())
    }
}

/// The device and inode of a line such as `7f00-7f10 r--p 00000000 fe:01 1234 /usr/lib/libc.so.6`.
fn mapped_file(line: &str) -> Option<(String, u64)> {
    let mut fields = line.split(' ').skip(3);
    let (major, minor) = fields.next()?.split_once(':')?;
    let major = u32::from_str_radix(major, 16).ok()?;
    let minor = u32::from_str_radix(minor, 16).ok()?;
    Some((format!("{major}:{minor}"), fields.next()?.parse().ok()?))
}
