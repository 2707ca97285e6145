//! What holds a disk's space, who uses it, and what grows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Size;

/// What holds a file system's space. The entries add up to what it reports as used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub measured_at: Timestamp,
    /// Why part of the tree is counted under the remainder.
    pub partial: Option<String>,
    pub entries: Vec<UsageEntry>,
    /// Whether containerd reported the size of its images, so that no `ImagesUnused` entry means zero bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_image_sizes: bool,
    /// The largest rotated logs in /var/log that nothing uses. The entries count them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_logs: Vec<(String, Size)>,
    /// Set if the file system can hold more than its mount shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beyond_mount: Option<BeyondMount>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BeyondMount {
    /// Only this directory of the device is mounted.
    OtherDirectories {
        device: String,
        mounted: String,
    },
    BtrfsSubvolumes,
    ZfsSnapshots,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageEntry {
    pub category: Category,
    /// A path as `parse::path` writes it, a volume, a container or a process; empty for the rest of a category.
    pub name: String,
    pub pod_uid: Option<String>,
    pub size: Size,
    /// The PersistentVolumeClaim whose volume this directory is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// It lies under the mount point of this name, where the mount hides it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub under_mount: bool,
    /// Set if it is one regular file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileState>,
    /// Who has it open, or a file in it. One process stands for each unit or pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<FileUser>,
    /// How it is in use apart from being open, such as "it backs a loop device".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}

impl UsageEntry {
    /// Whether the name is a path on the node.
    pub fn is_path(&self) -> bool {
        self.name.starts_with('/') && self.category != Category::DeletedOpen
    }

    /// Its category in metrics. Older releases refuse a snapshot with a `Category` that they do not know.
    pub fn label(&self) -> &'static str {
        match self {
            Self { claim: Some(_), .. } => "local_volume",
            Self { under_mount: true, .. } => "under_mount",
            _ => self.category.names().0,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileState {
    pub inode: u64,
    pub links: u64,
    pub modified_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileUser {
    pub pid: u32,
    pub program: String,
    pub unit: Option<String>,
    pub pod_uid: Option<String>,
    pub writes: bool,
}

impl FileUser {
    /// Whether both belong to one unit or pod, or are one process.
    pub fn is_with(&self, other: &Self) -> bool {
        let in_group = self.unit.is_some() || self.pod_uid.is_some();
        self.pid == other.pid || (in_group && self.unit == other.unit && self.pod_uid == other.pod_uid)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Growth {
    pub holder: UsageEntry,
    pub per_minute: Size,
    /// If nobody keeps it open: the only unit or pod that writes at about this rate.
    pub likely_writer: Option<FileUser>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    ImagesInUse,
    ImagesUnused,
    /// Content that only a containerd lease retains. The entry's name is the lease's ID.
    RuntimeLease,
    /// The part of the runtime's directory that belongs to no image, lease or running container.
    RuntimeStore,
    WritableLayer,
    EmptyDir,
    ContainerLogs,
    Journal,
    HostLogs,
    DeletedOpen,
    OtherRuntime,
    #[default]
    Other,
    Remainder,
}

impl Category {
    /// Its metric label, and its name in prose.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::ImagesInUse => ("images_in_use", "images in use"),
            Self::ImagesUnused => ("images_unused", "unused images"),
            Self::RuntimeLease => ("runtime_lease", "containerd lease"),
            Self::RuntimeStore => ("runtime_store", "data in the container runtime's directory"),
            Self::WritableLayer => ("writable_layer", "writable layer"),
            Self::EmptyDir => ("empty_dir", "emptyDir"),
            Self::ContainerLogs => ("container_logs", "container logs"),
            Self::Journal => ("journal", "systemd journal"),
            Self::HostLogs => ("host_logs", "host logs"),
            Self::DeletedOpen => ("deleted_open", "deleted but open"),
            Self::OtherRuntime => ("other_runtime", "other runtime's data"),
            Self::Other => ("other", "other files"),
            Self::Remainder => ("remainder", "not attributed"),
        }
    }
}
