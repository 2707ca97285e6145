//! What all processes of the node share: memory, PIDs, file handles and inotify.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Observed;

pub const PID_MAX: &str = "kernel.pid_max";
pub const THREADS_MAX: &str = "kernel.threads-max";
pub const FILE_MAX: &str = "fs.file-max";
pub const INOTIFY_INSTANCES: &str = "fs.inotify.max_user_instances";
pub const INOTIFY_WATCHES: &str = "fs.inotify.max_user_watches";
pub const HOST_LIMITS: [&str; 5] = [PID_MAX, THREADS_MAX, FILE_MAX, INOTIFY_INSTANCES, INOTIFY_WATCHES];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub memory: MemoryUse,
    /// Threads and zombies. Each takes a PID.
    pub tasks: u64,
    pub handles: u64,
    /// The live value of each of `HOST_LIMITS` that the kernel has.
    pub limits: std::collections::BTreeMap<String, u64>,
    pub census: Observed<Census>,
}

/// In bytes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryUse {
    /// Without huge pages, which are set aside.
    pub total: u64,
    /// With the caches that give way.
    pub available: u64,
    /// tmpfs and shared memory, which no process counts as its own.
    pub shared: u64,
    /// What the kernel has for itself and cannot free.
    pub kernel: u64,
    /// The percentage of the last minute in which all work waited for memory, if the kernel measures that.
    pub stalled: Option<u64>,
    /// The agent's last reading found a shortage.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_short: bool,
}

/// What a walk through all processes has found. Each list of holders has the largest few, the largest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    pub taken_at: Timestamp,
    /// Why some processes are left out.
    pub gap: Option<String>,
    pub memory: Vec<Holder>,
    pub tasks: Vec<Holder>,
    /// By the parent that does not wait for them.
    pub zombies: Vec<Holder>,
    pub handles: Vec<Holder>,
    pub inotify_instances: Vec<UserShare>,
    /// `None` if counting them could take too much memory.
    pub inotify_watches: Option<Vec<UserShare>>,
    /// The kubelet and the runtime.
    pub descriptors: Vec<Descriptors>,
}

/// A pod, a unit, or the processes of one name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub pod_uid: Option<String>,
    pub unit: Option<String>,
    pub amount: u64,
    /// Its process that has the most.
    pub process: String,
    pub pid: u32,
}

/// The kernel limits inotify for each user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserShare {
    pub uid: u32,
    pub used: u64,
    pub holders: Vec<Holder>,
}

/// One daemon's open files, against its own limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Descriptors {
    pub holder: Holder,
    pub limit: u64,
}
