//! The symbolic links that may point at logs.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::Instant;

use super::Scope;
use super::candidates::Places;
use super::search_error::{SearchError, check_time};
use crate::host::root::missing;
use crate::parse::mountinfo;

/// How many levels of a log directory are searched.
const LOG_DEPTH: usize = 4;
/// Where programs keep links such as `/opt/app/logs/current`, with the levels to search.
const USUAL_PLACES: [(&str, usize); 6] = [
    ("/var/log", LOG_DEPTH),
    ("/opt", 3),
    ("/srv", 3),
    ("/usr/local", 3),
    ("/var/lib", 2),
    ("/run", 2),
];
/// The kubelet links each container's log from here. Such a link is part of a pod's remains, not a use of them.
const KUBELET_LINKS: &str = "/var/log/containers";

struct Search<'a> {
    scope: &'a Scope<'a>,
    /// Directories that are not entered.
    skipped: HashSet<&'a str>,
    deadline: Instant,
    targets: BTreeSet<String>,
}

/// The real paths that links name. Links inside `remains`, the directories of pods that are gone, do not count.
pub fn targets<'a>(
    scope: &'a Scope<'a>,
    places: &Places,
    remains: impl Iterator<Item = &'a str>,
    deadline: Instant,
) -> Result<BTreeSet<String>, SearchError> {
    let mut search = Search {
        scope,
        skipped: remains.collect(),
        deadline,
        targets: BTreeSet::new(),
    };
    for mount in scope.table {
        if mount.remote() || mount.fs_type == "autofs" {
            search.skipped.insert(&mount.path);
        }
    }
    let mut dirs = USUAL_PLACES.to_vec();
    for dir in places.host_logs.iter().chain(&places.pod_logs) {
        dirs.push((dir, LOG_DEPTH));
    }
    dirs.sort_unstable();
    dirs.dedup();
    for (dir, depth) in dirs {
        if let Some(real) = search.resolve(Path::new(dir)) {
            search.dir(&real, depth)?;
        }
    }
    Ok(search.targets)
}

impl Search<'_> {
    fn dir(&mut self, dir: &str, depth: usize) -> Result<(), SearchError> {
        if depth == 0 || self.skipped.contains(dir) {
            return Ok(());
        }
        check_time(self.deadline)?;
        let entries = match fs::read_dir(self.scope.root.at(dir)) {
            Err(error) if missing(&error) => return Ok(()),
            entries => entries.map_err(SearchError::reading(dir))?,
        };
        for entry in entries {
            let entry = entry.map_err(SearchError::reading(dir))?;
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() {
                self.dir(&format!("{dir}/{}", entry.file_name().display()), depth - 1)?;
            } else if kind.is_symlink()
                && let Ok(target) = fs::read_link(entry.path())
                && !is_kubelets(dir, &target)
            {
                self.targets.extend(self.resolve(&Path::new(dir).join(target)));
            }
        }
        Ok(())
    }

    /// `None` for a path that does not exist, or that leads to a mount which could hang.
    fn resolve(&self, path: &Path) -> Option<String> {
        let mount = mountinfo::holding(self.scope.table, &without_dots(path).to_string_lossy());
        if mount.is_some_and(|mount| mount.remote() || mount.fs_type == "autofs") {
            return None;
        }
        self.scope.root.resolve(&path.to_string_lossy()).ok()
    }
}

fn is_kubelets(dir: &str, target: &Path) -> bool {
    dir == KUBELET_LINKS && target.extension().is_some_and(|extension| extension == "log")
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
