//! The kubelet's settings, from the files that a command line names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::root::{file_name, missing, parent};
use super::working_settings::WorkingSettings;
use super::{Layout, Root, credentials};
use crate::model::{BadFile, ChangedValue, Settings};
use crate::parse::flags::Flags;
use crate::parse::kubelet_config::{self, Layers};
use crate::parse::kubelet_values;
use crate::parse::yaml::YamlFault;
use crate::text;

const MAX_DEPTH: usize = 8;
const MAX_CONFIG_BYTES: usize = 2 << 20;

/// Flags that name a file without which the kubelet exits.
const FILE_FLAGS: [&str; 7] = [
    "config-dir",
    "client-ca-file",
    "kubeconfig",
    "tls-cert-file",
    "tls-private-key-file",
    "image-credential-provider-config",
    "image-credential-provider-bin-dir",
];

/// What a kubelet process read when it started. Its files may say otherwise by now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Its PID and start time.
    pub process: (u32, u64),
    pub fingerprint: String,
    pub settings: Settings,
    /// A digest of each setting. Empty in what an older release has stored.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// Each setting as it may be shown. Empty in what an older release has stored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// `None` if its files had already changed when the agent first read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_settings: Option<Arc<WorkingSettings>>,
}

impl Baseline {
    pub fn changed_values(&self, loaded: &Loaded) -> Vec<ChangedValue> {
        if self.values.is_empty() || loaded.settings.is_err() {
            return Vec::new();
        }
        kubelet_values::changed_settings(&self.values, &loaded.layers.shown())
    }

    /// The names of the settings that differ in `loaded`, as far as that is known.
    pub fn changed_settings(&self, loaded: &Loaded) -> Vec<String> {
        if self.digests.is_empty() || loaded.settings.is_err() {
            return Vec::new();
        }
        let now = loaded.layers.digests();
        let mut names: BTreeSet<_> = self.digests.keys().chain(now.keys()).cloned().collect();
        names.retain(|name| self.digests.get(name) != now.get(name));
        names.into_iter().collect()
    }
}

/// The config files as they were read. They may hold secrets.
#[derive(Default)]
pub struct ConfigFiles {
    pub main: Option<ConfigFile>,
    pub drop_in_dir: Option<String>,
    /// In the kubelet's order.
    pub drop_ins: Vec<ConfigFile>,
}

pub struct ConfigFile {
    pub path: String,
    pub content: Vec<u8>,
}

pub struct Loaded {
    pub settings: Result<Settings, String>,
    pub layers: Layers,
    /// `None` if one of them cannot be read.
    pub files: Option<ConfigFiles>,
    pub missing_files: Vec<BadFile>,
    /// Config files that our own parser refuses.
    pub invalid_files: Vec<BadFile>,
    /// Config files and directories.
    pub inputs: Vec<String>,
    /// Other files that the flags and settings name, and that the kubelet opens when it starts.
    pub named_files: Vec<String>,
}

pub fn load(root: &Root, layout: &Layout, flags: &Flags) -> Loaded {
    let mut loader = Loader {
        root,
        flags,
        layers: Layers::default(),
        missing_files: Vec::new(),
        invalid_files: Vec::new(),
        inputs: Vec::new(),
        problem: None,
        all_read: true,
        bytes_read: 0,
    };
    let mut files = ConfigFiles::default();
    if let Some(path) = flags.value("config") {
        files.main = loader.file(path, "config");
    }
    if let Some(dir) = flags.value("config-dir") {
        files.drop_in_dir = Some(dir.into());
        loader.directory(dir, MAX_DEPTH, &mut files.drop_ins);
    }
    loader.layers.flags(flags);
    let named_files = loader.named_files();
    let settings = match loader.problem {
        Some(problem) => Err(problem),
        None => loader.layers.settings(layout.kubelet_root()),
    };
    Loaded {
        settings,
        layers: loader.layers,
        files: loader.all_read.then_some(files),
        missing_files: loader.missing_files,
        invalid_files: loader.invalid_files,
        inputs: loader.inputs,
        named_files,
    }
}

struct Loader<'a> {
    root: &'a Root,
    flags: &'a Flags,
    layers: Layers,
    missing_files: Vec<BadFile>,
    invalid_files: Vec<BadFile>,
    inputs: Vec<String>,
    /// Why the settings are not known.
    problem: Option<String>,
    all_read: bool,
    bytes_read: usize,
}

impl Loader<'_> {
    /// `.conf` files at any depth. Like the kubelet, this does not follow a link to a directory.
    fn directory(&mut self, dir: &str, depth: usize, found: &mut Vec<ConfigFile>) {
        self.inputs.push(dir.into());
        if !dir.ends_with('/') && self.entry(dir).is_ok_and(|entry| entry.is_symlink()) {
            return;
        }
        let names = match self.root.list(dir) {
            Ok(_) if depth == 0 => return self.unreadable(dir, &io::Error::other("it is nested too deeply")),
            Ok(names) => names,
            Err(error) => return self.unreadable(dir, &error),
        };
        for name in names {
            let path = format!("{}/{name}", dir.trim_end_matches('/'));
            if self.entry(&path).is_ok_and(|entry| entry.is_dir()) {
                self.directory(&path, depth - 1, found);
            } else if file_name(&path)
                .rsplit_once('.')
                .is_some_and(|(_, suffix)| suffix == "conf")
            {
                found.extend(self.file(&path, "config-dir"));
            }
        }
    }

    /// Describes a link itself, not what it points to.
    fn entry(&self, path: &str) -> io::Result<Metadata> {
        self.root.locate(parent(path))?.join(file_name(path)).symlink_metadata()
    }

    /// Reads a file once, both for our own settings and for the kubelet to judge.
    fn file(&mut self, path: &str, flag: &str) -> Option<ConfigFile> {
        self.inputs.push(path.into());
        let content = match self.bytes(path) {
            Ok(content) => content,
            Err(error) => {
                if missing(&error) {
                    self.missing_files.push(does_not_exist(path, self.wanted_by(flag)));
                }
                self.unreadable(path, &error);
                return None;
            }
        };
        match kubelet_config::document(&text::decode(&content)) {
            Ok(document) if flag == "config" => self.layers.main_file(path, document),
            Ok(document) => self.layers.drop_in(path, document),
            Err(fault) => {
                self.problem = Some(format!("{path}: {fault}"));
                if let YamlFault::Invalid(problem) = fault {
                    let wanted_by = self.wanted_by(flag);
                    self.invalid_files.push(BadFile::new(path, problem, wanted_by));
                }
            }
        }
        Some(ConfigFile {
            path: path.into(),
            content,
        })
    }

    fn bytes(&mut self, path: &str) -> io::Result<Vec<u8>> {
        if self.bytes_read > MAX_CONFIG_BYTES {
            return Err(io::Error::other("the config files before it are too large"));
        }
        let content = self.root.bytes(path)?;
        self.bytes_read += content.len();
        Ok(content)
    }

    fn unreadable(&mut self, path: &str, error: &io::Error) {
        self.all_read = false;
        self.problem = Some(if missing(error) {
            format!("{path}: it does not exist")
        } else {
            format!("cannot read {path}: {error}")
        });
    }

    fn wanted_by(&self, flag: &str) -> String {
        format!("--{flag} in {}", self.flags.get(flag).map_or("", |flag| &flag.file))
    }

    /// Notes those that are missing.
    fn named_files(&mut self) -> Vec<String> {
        // With a bootstrap kubeconfig, the kubelet writes its own.
        let bootstraps = self
            .flags
            .value("bootstrap-kubeconfig")
            .is_some_and(|path| self.root.exists(path));
        let mut wanted = Vec::new();
        for flag in FILE_FLAGS {
            if let Some(path) = self.flags.value(flag)
                && !(flag == "kubeconfig" && bootstraps)
            {
                wanted.push(does_not_exist(path, self.wanted_by(flag)));
            }
        }
        for file in self.layers.required_files() {
            if self.flags.get(file.flag).is_none() {
                wanted.push(does_not_exist(&file.path, file.setting.into()));
            }
        }
        // These are not among the paths that count as changed, since the kubelet rotates its certificate itself.
        if !bootstraps && let Some(kubeconfig) = self.flags.value("kubeconfig") {
            for file in credentials::needed_files(self.root, kubeconfig) {
                if !self.root.exists(&file) {
                    self.missing_files.push(does_not_exist(&file, kubeconfig.into()));
                }
            }
        }
        wanted.retain(|file| file.path.starts_with('/'));
        let mut paths = Vec::new();
        for file in wanted {
            if !self.root.exists(&file.path) {
                self.missing_files.push(file);
            } else if !self.inputs.contains(&file.path) {
                paths.push(file.path);
            }
        }
        paths
    }
}

pub fn does_not_exist(path: &str, wanted_by: String) -> BadFile {
    BadFile::new(path, "it does not exist", wanted_by)
}
