//! The programs, files and directories that a new pod needs, as they were found.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prerequisites {
    /// By the name or path under which the runtime asks for each.
    pub programs: BTreeMap<String, Program>,
    pub plugins: BTreeMap<String, Program>,
    /// What the kubelet runs itself.
    pub kubelet_tools: BTreeMap<String, Program>,
    /// By path.
    pub places: BTreeMap<String, Place>,
    /// The runtime does not see what the kubelet mounts for a pod.
    pub volumes_are_hidden: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Runnable { path: String },
    NotFound { dirs: Vec<String> },
    Broken { path: String, flaw: Flaw },
    Unreadable { why: String },
}

/// What keeps a program from starting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flaw {
    /// The program itself, its interpreter, or a library.
    pub file: String,
    pub kind: FlawKind,
    pub modified_at: Option<Timestamp>,
}

/// Each text completes "/usr/bin/runc …".
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum FlawKind {
    #[error("does not exist")]
    Missing,
    #[error("is not a regular file")]
    NotAFile,
    #[error("is empty")]
    Empty,
    #[error("is not executable")]
    NotExecutable,
    #[error("is on a file system that is mounted noexec")]
    Noexec,
    #[error("is not a program")]
    NotAProgram,
    #[error("is cut short")]
    Truncated,
    #[error("is built for another processor")]
    OtherProcessor,
}

/// What is at a path. For one that does not exist, `refusal` is about the directory in which it would be made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub found: Found,
    /// A directory with nothing in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Nothing,
    Directory,
    /// A directory of a cgroup file system.
    Cgroup,
    File,
    Socket,
    Device,
    Unreadable(String),
}

/// Why nothing can be created in a directory.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    /// The mount point or the file that is to blame.
    pub at: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    ReadOnly,
    Immutable,
    NoSpace,
    NoInodes,
    NotADirectory,
}
