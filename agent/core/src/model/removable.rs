//! What a clean-up could remove from a disk.

use std::fmt;
use std::mem::discriminant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Size;

/// A file or directory that a safe clean-up may remove, or the sum of many: see [`Selection`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Removable {
    pub kind: RemovableKind,
    pub path: String,
    /// The last change to anything in it.
    pub modified_at: Timestamp,
    pub size: Size,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovableKind {
    /// The logs or emptyDirs of the pod with this UID, which neither the API nor the runtime knows.
    PodRemains(String),
    RotatedContainerLog,
    RotatedHostLog,
}

/// What a kind and a path in a plan stand for.
///
/// A path that ends in `/...` selects everything of its kind in that directory which is safe to remove when the plan
/// runs. A release that does not know this takes it for a file that does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    One(&'a RemovableKind, &'a str),
    AllIn(&'a RemovableKind, &'a str),
}

impl<'a> Selection<'a> {
    const ALL: &'static str = "/...";

    pub fn new(kind: &'a RemovableKind, path: &'a str) -> Self {
        match path.strip_suffix(Self::ALL) {
            Some(dir) => Self::AllIn(kind, dir),
            None => Self::One(kind, path),
        }
    }

    pub fn path_for_all_in(dir: &str) -> String {
        format!("{}{}", dir.trim_end_matches('/'), Self::ALL)
    }

    pub fn is_one(self) -> bool {
        matches!(self, Self::One(..))
    }

    pub fn covers(self, kind: &RemovableKind, path: &str) -> bool {
        match self {
            Self::One(own_kind, own_path) => own_path == path && own_kind == kind,
            Self::AllIn(own_kind, dir) => {
                let inside = path.strip_prefix(dir).is_some_and(|rest| rest.starts_with('/'));
                inside && discriminant(own_kind) == discriminant(kind)
            }
        }
    }
}

impl fmt::Display for Selection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(_, path) => f.write_str(path),
            Self::AllIn(RemovableKind::PodRemains(_), dir) => write!(f, "the remains of gone pods in {dir}"),
            Self::AllIn(RemovableKind::RotatedContainerLog | RemovableKind::RotatedHostLog, dir) => {
                write!(f, "the rotated logs in {dir}")
            }
        }
    }
}
