//! Lists what a clean-up might remove, going by names and places alone. `inspect` has the last word.

use std::collections::HashSet;
use std::fs::{self, FileType};
use std::time::Instant;

use super::search_error::{SearchError, check_time};
use super::{Scope, claims};
use crate::host::logs::logs_dir;
use crate::host::root::{file_name, missing};
use crate::model::{Pod, RemovableKind, Sandbox, Snapshot};
use crate::parse::rotated;

/// The UIDs of the pods that the API or the runtime knows.
#[derive(Debug, Clone, Default)]
pub struct KnownPods(HashSet<String>);

impl KnownPods {
    pub fn new(pods: &[Pod], sandboxes: &[Sandbox]) -> Self {
        let mut uids = HashSet::new();
        for pod in pods {
            uids.insert(pod.id.uid.clone());
            uids.insert(pod.local_uid().to_owned());
        }
        uids.extend(sandboxes.iter().map(|sandbox| sandbox.pod.uid.clone()));
        Self(uids)
    }

    /// `None` unless both answered.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        Some(Self::new(snapshot.pods.seen()?, &snapshot.runtime.seen()?.sandboxes))
    }

    /// A static pod never counts as gone: it can exist with neither a mirror pod nor a sandbox.
    /// Its UID is a hash, without the dashes of those that the API server gives.
    pub fn is_gone(&self, uid: &str) -> bool {
        let from_api = uid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        from_api && !self.0.contains(uid)
    }
}

#[derive(Debug, Clone)]
pub struct Candidate {
    pub kind: RemovableKind,
    pub path: String,
}

/// The directories of one file system in which a clean-up may remove something, with their links resolved.
pub struct Places {
    pub pod_logs: Option<String>,
    pub pods: Option<String>,
    pub host_logs: Vec<String>,
}

impl Places {
    pub fn new(scope: &Scope, snapshot: &Snapshot) -> Self {
        let here = |dir: &str| {
            scope.place(dir)?;
            scope.root.resolve(dir).ok()
        };
        let mut host_logs: Vec<_> = snapshot
            .config
            .disk
            .host_logs
            .iter()
            .filter_map(|dir| here(dir))
            .collect();
        host_logs.sort();
        host_logs.dedup();
        Self {
            pod_logs: here(logs_dir(snapshot)),
            pods: here(&claims::kubelet_pods(snapshot)),
            host_logs,
        }
    }
}

pub struct Lister<'a> {
    scope: &'a Scope<'a>,
    mount_points: HashSet<&'a str>,
    /// Without it no pod counts as gone.
    known: Option<&'a KnownPods>,
    deadline: Instant,
    pub found: Vec<Candidate>,
}

impl<'a> Lister<'a> {
    pub fn new(scope: &'a Scope<'a>, known: Option<&'a KnownPods>, deadline: Instant) -> Self {
        Self {
            scope,
            mount_points: scope.mount_points(),
            known,
            deadline,
            found: Vec::new(),
        }
    }

    /// After an error, `found` has what was listed until then.
    pub fn list(&mut self, places: &Places) -> Result<(), SearchError> {
        if let Some(dir) = &places.pod_logs {
            self.pod_logs(dir)?;
        }
        if let Some(dir) = &places.pods {
            self.empty_dirs(dir)?;
        }
        for dir in &places.host_logs {
            self.host_logs(dir)?;
        }
        Ok(())
    }

    fn is_gone(&self, uid: &str) -> bool {
        self.known.is_some_and(|known| known.is_gone(uid))
    }

    fn add(&mut self, kind: RemovableKind, path: String) {
        self.found.push(Candidate { kind, path });
    }

    /// The kubelet keeps logs in `NAMESPACE_NAME_UID/CONTAINER/`.
    fn pod_logs(&mut self, dir: &str) -> Result<(), SearchError> {
        for pod in self.entries(dir, FileType::is_dir)? {
            let Some((_, uid)) = file_name(&pod).rsplit_once('_') else {
                continue;
            };
            if self.is_gone(uid) {
                self.add(RemovableKind::PodRemains(uid.into()), pod);
                continue;
            }
            for container in self.entries(&pod, FileType::is_dir)? {
                for file in self.entries(&container, FileType::is_file)? {
                    if rotated::container_log(file_name(&file)) {
                        self.add(RemovableKind::RotatedContainerLog, file);
                    }
                }
            }
        }
        Ok(())
    }

    /// Of a pod's volumes only emptyDirs are its own. Any other may be somebody's data.
    fn empty_dirs(&mut self, dir: &str) -> Result<(), SearchError> {
        for pod in self.entries(dir, FileType::is_dir)? {
            let uid = file_name(&pod);
            if !self.is_gone(uid) {
                continue;
            }
            let volumes = format!("{pod}/volumes/kubernetes.io~empty-dir");
            if !self.scope.root.resolve(&volumes).is_ok_and(|real| real == volumes) {
                continue;
            }
            for volume in self.entries(&volumes, FileType::is_dir)? {
                self.add(RemovableKind::PodRemains(uid.into()), volume);
            }
        }
        Ok(())
    }

    fn host_logs(&mut self, dir: &str) -> Result<(), SearchError> {
        let mut files = self.entries(dir, FileType::is_file)?;
        // Journals lie one level down, under the machine's ID.
        if file_name(dir) == "journal" {
            for machine in self.entries(dir, FileType::is_dir)? {
                files.extend(self.entries(&machine, FileType::is_file)?);
            }
        }
        for file in files {
            let name = file_name(&file);
            if rotated::archived_journal(name) || rotated::host_log(name).is_some() {
                self.add(RemovableKind::RotatedHostLog, file);
            }
        }
        Ok(())
    }

    /// The paths of one type in a directory. Links and mounts are left out.
    fn entries(&self, dir: &str, wanted: fn(&FileType) -> bool) -> Result<Vec<String>, SearchError> {
        check_time(self.deadline)?;
        let entries = match fs::read_dir(self.scope.root.at(dir)) {
            Err(error) if missing(&error) => return Ok(Vec::new()),
            entries => entries.map_err(SearchError::reading(dir))?,
        };
        let mut paths = Vec::new();
        for entry in entries {
            let entry = entry.map_err(SearchError::reading(dir))?;
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            let path = format!("{}/{name}", dir.trim_end_matches('/'));
            if !self.mount_points.contains(path.as_str()) && entry.file_type().is_ok_and(|kind| wanted(&kind)) {
                paths.push(path);
            }
        }
        Ok(paths)
    }
}
