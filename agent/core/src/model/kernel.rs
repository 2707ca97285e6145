//! What the kernel has reported, and what of it still lasts.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Observed, PodId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub log: Ledger,
    /// The kernel has had an oops since it booted.
    pub died: bool,
    /// Memory that the kernel no longer uses because of hardware errors.
    pub retired_bytes: u64,
    pub blocked: Observed<Vec<BlockedTask>>,
    /// By source, the owner of each local file system that is read-only or shut down.
    pub failed: BTreeMap<String, Device>,
}

/// The kernel's log, reduced to its reports of faults. Its size is bounded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Oldest first.
    pub happenings: Vec<Happening>,
    /// By the kind's name, how many there were in this boot.
    pub totals: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    OomKill(MemoryLimit),
    HungTask,
    Oops,
    /// A processor was stuck for a while.
    Lockup,
    HardLockup,
    /// It ended the last boot.
    Panic,
    IoError,
    FilesystemError,
    CorrectedError,
    UncorrectedError,
    FatalError,
    /// Records were overwritten before they were read.
    Dropped,
    /// Only a newer release knows it.
    #[serde(untagged, deserialize_with = "anything")]
    Other,
}

fn anything<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    serde::de::IgnoredAny::deserialize(deserializer).map(drop)
}

/// Whose memory ran out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryLimit {
    Node,
    NumaNode,
    /// What the kubelet allows all pods together.
    AllPods,
    Pod,
    Container,
    /// A cgroup outside the pods, or one that the kernel did not name.
    Cgroup,
}

impl MemoryLimit {
    pub fn is_the_nodes(self) -> bool {
        matches!(self, Self::Node | Self::NumaNode | Self::AllPods)
    }
}

impl Fault {
    /// Every name, so that each counter can start at zero.
    pub const NAMES: [&str; 11] = [
        "oom-kill-by-node",
        "oom-kill-by-limit",
        "hung-task",
        "oops",
        "lockup",
        "panic",
        "io-error",
        "filesystem-error",
        "corrected-error",
        "uncorrected-error",
        "dropped",
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OomKill(limit) if limit.is_the_nodes() => "oom-kill-by-node",
            Self::OomKill(_) => "oom-kill-by-limit",
            Self::HungTask => "hung-task",
            Self::Oops => "oops",
            Self::Lockup | Self::HardLockup => "lockup",
            Self::Panic => "panic",
            Self::IoError => "io-error",
            Self::FilesystemError => "filesystem-error",
            Self::CorrectedError => "corrected-error",
            Self::UncorrectedError | Self::FatalError => "uncorrected-error",
            Self::Dropped | Self::Other => "dropped",
        }
    }
}

/// One report in the kernel's log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelReport {
    pub fault: Fault,
    /// A cgroup, a device or a process. Reports about the same one are counted together.
    pub about: String,
    /// The kernel's words, or the part of them that says what happened.
    pub words: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Of a thread.
    pub pid: u32,
    pub name: String,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (PID {})", self.name, self.pid)
    }
}

/// The first of a run of like reports, and how many there were.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Happening {
    pub report: KernelReport,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    pub count: u64,
    /// In how many different seconds. One lack of memory can kill many processes at once.
    pub seconds: u64,
    /// `None` until it has been looked up. That is done once, since pods and devices go away.
    #[serde(default)]
    pub owner: Option<Culprit>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Culprit {
    Pod {
        /// It has only a UID if nothing on the node knows its name.
        pod: PodId,
        container: Option<String>,
    },
    Unit(String),
    Device(Device),
    #[default]
    Unknown,
}

/// A block device, and what lies on it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Such as `/dev/sda1` or `/dev/mapper/data`.
    pub path: String,
    pub role: DeviceRole,
    /// The first mount point of each file system on it.
    pub mounted_at: Vec<String>,
    /// For a volume, "namespace/name" of the pods that have it.
    pub pods: Vec<String>,
    pub volume: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceRole {
    /// It holds the system, or the files of the kubelet or the runtime.
    System,
    /// Another disk of the node.
    Data,
    /// The whole of it is one volume of a pod.
    Volume,
    #[default]
    Unmounted,
}

/// A thread that waits in the kernel and cannot be interrupted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockedTask {
    pub task: Task,
    /// The name of its process.
    pub process: String,
    pub owner: Option<Culprit>,
    /// The kernel function that it waits in.
    pub waits_in: Option<String>,
    /// It has not run since then, and maybe for longer.
    pub since: Timestamp,
    /// How often it has left a processor. While this stays the same, it has not run.
    pub switches: u64,
    /// It has waited for longer than the kernel's `hung_task_timeout_secs`.
    pub hung: bool,
}

/// A task that the log calls hung, and that has not been looked at yet.
#[derive(Debug, Clone, PartialEq)]
pub struct HungReport {
    pub task: Task,
    pub at: Timestamp,
    pub blocked_for: Duration,
}
