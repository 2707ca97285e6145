//! Decides whether one file or directory may go. The plan and the clean-up itself both ask here.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use jiff::Timestamp;

use super::candidates::{Candidate, Places};
use super::open_files::OpenFiles;
use super::search_error::SearchError;
use super::{Scope, links};
use crate::host::root::{file_name, missing, modified_at, parent};
use crate::model::{Removable, RemovableKind, Size, Snapshot};
use crate::parse::mountinfo;
use crate::parse::rotated::{self, Suffix};

const LOGROTATE_STATE: [&str; 4] = [
    "/var/lib/logrotate/status",
    "/var/lib/logrotate/logrotate.status",
    "/var/lib/logrotate.status",
    "/var/lib/misc/logrotate.status",
];

/// Why a candidate stays.
#[derive(Debug, thiserror::Error)]
pub enum Keep {
    #[error("a process is using it")]
    Open,
    #[error("its pod is back")]
    PodIsBack,
    #[error("a symbolic link names it")]
    Linked,
    #[error("it has another hard link")]
    HardLinked,
    #[error("it is mounted elsewhere")]
    MountedElsewhere,
    #[error("a mount is in the way")]
    HoldsMount,
    #[error("it changed less than timing.orphanAge ago")]
    Recent(Size),
    #[error("nothing proves that it is a rotated log")]
    NotRotated,
    #[error("there was no time to examine it")]
    OutOfTime,
    #[error("{0}")]
    Unreadable(#[from] io::Error),
}

/// What uses the file system at one moment.
pub struct Inspector<'a> {
    scope: &'a Scope<'a>,
    snapshot: &'a Snapshot,
    open: OpenFiles,
    link_targets: BTreeSet<String>,
    mount_points: BTreeSet<String>,
    /// The logs that logrotate has on its books.
    logrotated: HashSet<String>,
}

/// Whether `paths` has `dir`, or anything below it.
fn any_within(paths: &BTreeSet<String>, dir: &str) -> bool {
    let below = format!("{dir}/");
    let next = paths.range(below.clone()..).next();
    paths.contains(dir) || next.is_some_and(|path| path.starts_with(&below))
}

/// A rename or a copy can keep an old modification time, but not the time of the inode's last change.
fn changed_at(file: &Metadata) -> Timestamp {
    let nanoseconds = i32::try_from(file.ctime_nsec()).unwrap_or_default();
    let inode_changed = Timestamp::new(file.ctime(), nanoseconds).unwrap_or(Timestamp::MAX);
    inode_changed.max(modified_at(file))
}

fn size(file: &Metadata) -> Size {
    Size {
        bytes: file.blocks().saturating_mul(512),
        inodes: 1,
    }
}

impl<'a> Inspector<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        snapshot: &'a Snapshot,
        places: &Places,
        candidates: &[Candidate],
        deadline: Instant,
    ) -> Result<Self, SearchError> {
        let paths = candidates.iter().map(|candidate| candidate.path.as_str());
        let link_targets = links::targets(scope, places, paths, deadline)?;
        let mut logrotated = HashSet::new();
        for state in LOGROTATE_STATE {
            let text = scope.root.text(state).unwrap_or_default();
            logrotated.extend(rotated::logrotate_state(&text).map(String::from));
        }
        Ok(Self {
            scope,
            snapshot,
            link_targets,
            mount_points: scope.table.iter().map(|mount| mount.path.clone()).collect(),
            logrotated,
            // Last, since it changes soonest.
            open: OpenFiles::read(scope, deadline)?,
        })
    }

    /// Reads the candidate as it is now.
    pub fn examine(&self, candidate: &Candidate, deadline: Instant) -> Result<Removable, Keep> {
        let path = &candidate.path;
        if any_within(&self.mount_points, path) {
            return Err(Keep::HoldsMount);
        }
        if any_within(&self.open.mounted, &self.path_in_file_system(path)) {
            return Err(Keep::MountedElsewhere);
        }
        if any_within(&self.link_targets, path) {
            return Err(Keep::Linked);
        }
        let top = fs::symlink_metadata(self.scope.root.at(path))?;
        let removable = self.measure(candidate, &top, deadline)?;
        let recent = self.snapshot.age(removable.modified_at) <= *self.snapshot.config.timing.orphan_age;
        match candidate.kind {
            RemovableKind::RotatedContainerLog if !top.is_file() => Err(Keep::NotRotated),
            RemovableKind::RotatedHostLog if !self.is_rotated(path, &top) => Err(Keep::NotRotated),
            RemovableKind::RotatedHostLog | RemovableKind::PodRemains(_) if recent => Err(Keep::Recent(removable.size)),
            _ => Ok(removable),
        }
    }

    /// The path as mount tables name the source of a bind mount.
    fn path_in_file_system(&self, path: &str) -> String {
        let Some(mount) = mountinfo::holding(self.scope.table, path) else {
            return path.into();
        };
        let below = &path[mount.path.trim_end_matches('/').len()..];
        format!("{}{below}", mount.root.trim_end_matches('/'))
    }

    /// Adds up a file or a whole tree, unless any part of it is in use.
    fn measure(&self, candidate: &Candidate, top: &Metadata, deadline: Instant) -> Result<Removable, Keep> {
        let mut removable = Removable {
            kind: candidate.kind.clone(),
            path: candidate.path.clone(),
            modified_at: Timestamp::default(),
            size: Size::default(),
        };
        // For each file with several names, how many of them have not been met in this tree.
        let mut names_left = HashMap::<u64, u64>::new();
        let mut dirs = Vec::new();
        let mut count = |path: std::path::PathBuf, file: &Metadata, dirs: &mut Vec<_>| {
            if Instant::now() >= deadline {
                return Err(Keep::OutOfTime);
            }
            if self.open.holds(&path, file) {
                return Err(Keep::Open);
            }
            removable.modified_at = removable.modified_at.max(changed_at(file));
            if file.is_dir() {
                if file.dev() != top.dev() {
                    return Err(Keep::HoldsMount);
                }
                dirs.push(path);
            } else if file.nlink() > 1 {
                let left = names_left.entry(file.ino()).or_insert(file.nlink());
                *left = left.saturating_sub(1);
                if *left > 0 {
                    return Ok(());
                }
            }
            removable.size += size(file);
            Ok(())
        };
        count(self.scope.root.at(&candidate.path), top, &mut dirs)?;
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                count(entry.path(), &entry.metadata()?, &mut dirs)?;
            }
        }
        if names_left.values().any(|left| *left > 0) {
            return Err(Keep::HardLinked);
        }
        Ok(removable)
    }

    /// A log counts as rotated only beside the regular file that took its place, and with a sign of rotation.
    fn is_rotated(&self, path: &str, file: &Metadata) -> bool {
        if !file.is_file() {
            return false;
        }
        if rotated::archived_journal(file_name(path)) {
            return true;
        }
        let Some(name) = rotated::host_log(file_name(path)) else {
            return false;
        };
        let live_path = format!("{}/{}", parent(path), name.live);
        // A link in its place is the mark of a program that writes straight to numbered or dated names.
        let live = match fs::symlink_metadata(self.scope.root.at(&live_path)) {
            Ok(live) if live.is_file() => live,
            _ => return false,
        };
        if rotated::system_log(name.live) || self.logrotated.contains(&live_path) {
            return true;
        }
        name.suffix == Suffix::Number && modified_at(file) <= modified_at(&live)
    }
}

impl Keep {
    /// Whether somebody else has removed it already.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Unreadable(error) if missing(error))
    }
}
