//! What the agent leaves in /run for `nodetend check` and for its own next start.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::change::files;
use crate::host::Root;
use crate::host::kubelet_settings::Baseline;
use crate::host::root::file_name;
use crate::model::{BlockedTask, Disks, Ledger, Size, age};

pub const PATH: &str = "/run/nodetend/memory.json";
const SCHEMA: u32 = 1;
const SAMPLES_IN_A_WINDOW: u32 = 60;

/// Only a cache: a file that cannot be read is ignored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    schema: u32,
    pub baseline: Option<Baseline>,
    /// The available space of each mount point over time.
    samples: BTreeMap<String, Vec<(Timestamp, Size)>>,
    /// The same every few seconds, for a file system that is losing space rapidly.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub recent: BTreeMap<String, Vec<(Timestamp, Size)>>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "unless_newer")]
    pub kernel: Option<KernelMemory>,
    #[serde(default)]
    pub names: Names,
}

/// How far the kernel's log has been read, and what it held up to there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelMemory {
    pub boot: String,
    pub position: Option<u64>,
    pub log: Ledger,
    pub blocked: Vec<BlockedTask>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// The PID of the kubelet beside which `host_name` was first seen.
    pub kubelet: Option<u32>,
    pub host_name: String,
    pub rival_seen_at: Option<Timestamp>,
}

/// A later release may know more kinds of owner. That costs this part, and not the whole file.
fn unless_newer<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<KernelMemory>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).ok())
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            schema: SCHEMA,
            baseline: None,
            samples: BTreeMap::new(),
            recent: BTreeMap::new(),
            kernel: None,
            names: Names::default(),
        }
    }
}

impl Memory {
    pub fn load(root: &Root) -> Self {
        let stored = root.bytes(PATH).unwrap_or_default();
        match serde_json::from_slice::<Self>(&stored) {
            Ok(memory) if memory.schema == SCHEMA => memory,
            _ => Self::default(),
        }
    }

    pub fn save(&self, root: &Root) -> anyhow::Result<()> {
        let path = files::ensure_dir(root, files::RUN_DIR)?.join(file_name(PATH));
        // It holds lines of the kernel's log, which not every user may read.
        Ok(files::replace(&path, &serde_json::to_vec(self)?, 0o600)?)
    }

    /// Notes each file system's free space, and gives it the samples of the forecast's window.
    pub fn sample(&mut self, disks: &mut Disks, now: Timestamp, window: Duration) {
        let spacing = window / SAMPLES_IN_A_WINDOW;
        for fs in &mut disks.filesystems {
            let samples = self.samples.entry(fs.mount_point.clone()).or_default();
            samples.retain(|(at, _)| *at <= now && age(now, *at) < window);
            if samples.last().is_none_or(|(at, _)| age(now, *at) >= spacing) {
                samples.push((now, fs.available));
            }
            fs.samples.clone_from(samples);
        }
    }
}
