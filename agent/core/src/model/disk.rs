//! The kubelet's file systems, and how full they are.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Growth, Observed, Removable, Resource, Size, Usage};
use crate::text;

/// A threshold as the kubelet takes it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Percent(f64),
    Count(u64),
}

impl Amount {
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the kubelet truncates as well"
    )]
    pub fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Percent(percent) => (text::float(capacity) * percent / 100.0) as u64,
            Self::Count(count) => count,
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Count(count) => write!(f, "{count}"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disks {
    /// The node file system first; the image file system second if it is another one.
    pub filesystems: Vec<FileSystem>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSystem {
    pub mount_point: String,
    /// "nodefs", "imagefs" or both.
    pub roles: Vec<String>,
    pub capacity: Size,
    /// What the kubelet counts as free, which leaves out the blocks reserved for root.
    pub available: Size,
    pub used: Size,
    /// Earlier readings of `available`, oldest first.
    pub samples: Vec<(Timestamp, Size)>,
    /// The readings of the last minutes, a few seconds apart and ending with this one. Kept only while space is being lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent: Vec<(Timestamp, Size)>,
    /// What keeps growing. Measured only while space is being lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub growth: Vec<Growth>,
    /// Measured only when space is short, or on request.
    pub usage: Observed<Usage>,
    /// Gathered only when space is short.
    pub removable: Vec<Removable>,
    /// What will be removable once it has been left alone for `timing.orphanAge`.
    pub removable_soon: Size,
    /// The search for removable files or images failed, so there may be more.
    pub removable_partial: bool,
    pub removable_partial_reason: Option<String>,
}

impl FileSystem {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }
}

/// The free space at which a clean-up stops.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpaceGoal {
    pub mount_point: String,
    pub resource: Resource,
    pub available: u64,
}

impl SpaceGoal {
    pub fn met_by(&self, available: Size) -> bool {
        available.get(self.resource) >= self.available
    }
}

impl fmt::Display for SpaceGoal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has {} free",
            self.mount_point,
            self.resource.show(self.available)
        )
    }
}
