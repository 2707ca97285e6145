//! Whom a part of a disk is counted for.

use crate::model::{Category, Runtime, Size, UsageEntry};

/// A line of a scan's result.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub category: Category,
    pub name: String,
    pub pod_uid: Option<String>,
    pub claim: Option<String>,
    pub under_mount: bool,
}

impl Owner {
    pub fn new(category: Category, name: impl Into<String>) -> Self {
        Self {
            category,
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn of_pod(category: Category, name: &str, uid: &str) -> Self {
        Self {
            pod_uid: Some(uid.into()),
            ..Self::new(category, name)
        }
    }

    /// It has no name unless the runtime knows the container.
    pub fn of_writable_layer(runtime: Option<&Runtime>, container_id: &str) -> Self {
        if let Some(runtime) = runtime
            && let Some(container) = runtime.containers.iter().find(|container| container.id == container_id)
            && let Some(sandbox) = runtime.sandbox(&container.sandbox)
        {
            return Self::of_pod(Category::WritableLayer, &container.name, &sandbox.pod.uid);
        }
        Self::new(Category::WritableLayer, "")
    }

    /// Whether large files and directories in it get lines of their own.
    pub fn itemised(&self) -> bool {
        matches!(self.category, Category::Other | Category::HostLogs) && self.claim.is_none() && !self.under_mount
    }

    pub fn of(entry: &UsageEntry) -> Self {
        Self {
            category: entry.category,
            name: entry.name.clone(),
            pod_uid: entry.pod_uid.clone(),
            claim: entry.claim.clone(),
            under_mount: entry.under_mount,
        }
    }

    pub fn entry(self, size: Size) -> UsageEntry {
        UsageEntry {
            category: self.category,
            name: self.name,
            pod_uid: self.pod_uid,
            claim: self.claim,
            under_mount: self.under_mount,
            size,
            ..UsageEntry::default()
        }
    }
}
