//! A copy of the files that the running kubelet was started from. A failed restart is rolled back to them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Root;
use super::root::{file_name, missing, parent};
use super::unit_files::{self, OnDisk};
use crate::model::NextStart;

/// The copy is part of `memory.json`, which is read up to 1 MiB.
const MAX_ENCODED_BYTES: usize = 512 << 10;

/// The state of one directory entry.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileState {
    Absent,
    Symlink { target: String },
    File { base64: String, access: FileAccess },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAccess {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl From<&fs::Metadata> for FileAccess {
    fn from(metadata: &fs::Metadata) -> Self {
        Self {
            mode: metadata.mode() & 0o7777,
            uid: metadata.uid(),
            gid: metadata.gid(),
        }
    }
}

impl FileState {
    /// Does not follow a symlink in the last component of `path`.
    pub fn read(root: &Root, path: &str) -> io::Result<Self> {
        let location = root.at(&resolve_parent(root, path));
        match location.symlink_metadata() {
            Err(error) if missing(&error) => Ok(Self::Absent),
            Err(error) => Err(error),
            Ok(metadata) if metadata.is_symlink() => Ok(Self::Symlink {
                target: fs::read_link(location)?.to_string_lossy().into_owned(),
            }),
            Ok(metadata) => Ok(Self::File {
                base64: BASE64_STANDARD.encode(root.bytes(path)?),
                access: FileAccess::from(&metadata),
            }),
        }
    }
}

/// Contains secrets, so it is stored only in files of mode 0600.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkingSettings {
    /// The newest change to any of the files when they were copied.
    pub changed_at: Timestamp,
    /// By path, with symlinks in parent directories resolved.
    files: BTreeMap<String, FileState>,
    /// Wildcards under which a new file would be read too.
    patterns: Vec<String>,
    /// The names of the variables that the files set for the process.
    pub variables: BTreeSet<String>,
    /// The values of each unit directive that affects the process.
    pub directives: BTreeMap<String, Vec<String>>,
}

impl fmt::Debug for WorkingSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.keys()).finish()
    }
}

fn resolve_parent(root: &Root, path: &str) -> String {
    match root.resolve(parent(path)) {
        Ok(directory) => format!("{}/{}", directory.trim_end_matches('/'), file_name(path)),
        Err(_) => path.to_owned(),
    }
}

impl WorkingSettings {
    /// Copies the files of `unit`, those at `config_paths`, and the symlinks to them and to the kubelet's binary.
    pub fn capture(root: &Root, unit: &OnDisk, config_paths: &[String], start: &NextStart) -> io::Result<Self> {
        if unit.has_unread_environment_file() {
            return Err(io::Error::other("an EnvironmentFile path has a specifier"));
        }
        let mut settings = Self {
            changed_at: start.changed_at,
            variables: unit.other_variables.iter().map(|name| name.value.clone()).collect(),
            directives: unit.service.get_directive_values(),
            ..Self::default()
        };
        for directive in &unit.service.environment_files {
            settings.patterns.push(directive.value.trim_start_matches('-').into());
        }
        for path in unit.inputs.iter().chain(config_paths) {
            settings.add_path(root, path, true)?;
        }
        for path in config_paths {
            if root.metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
                settings.patterns.push(format!("{}/*.conf", path.trim_end_matches('/')));
            }
        }
        // A replaced binary is copied from /proc/PID/exe just before the restart.
        settings.add_path(root, &start.program, start.is_script && unit.wrapper.is_none())?;
        if serde_json::to_vec(&settings)?.len() > MAX_ENCODED_BYTES {
            return Err(io::Error::other("the kubelet's files are too large to copy"));
        }
        Ok(settings)
    }

    /// Adds each symlink on `path` and, if `include_target` is set, the regular file that it resolves to.
    fn add_path(&mut self, root: &Root, path: &str, include_target: bool) -> io::Result<()> {
        let resolved = root.walk(path, |entry, metadata| {
            if metadata.is_symlink() || include_target && metadata.is_file() {
                self.files.insert(entry.into(), FileState::read(root, entry)?);
            }
            Ok(())
        });
        match resolved {
            Err(error) if !missing(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// The entries that now differ from the copy, each with its state in the copy. `unit` is the unit's name.
    pub fn find_changes(&self, root: &Root, unit: &str) -> BTreeMap<String, FileState> {
        let mut expected = self.files.clone();
        let matches = self
            .patterns
            .iter()
            .flat_map(|pattern| unit_files::expand_wildcards(root, pattern));
        for path in unit_files::paths(root, unit).into_iter().chain(matches) {
            expected.entry(resolve_parent(root, &path)).or_insert(FileState::Absent);
        }
        expected.retain(|path, state| !FileState::read(root, path).is_ok_and(|current| current == *state));
        expected
    }
}
