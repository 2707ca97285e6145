//! Files that were deleted while a process still holds them open. No walk of the tree finds them.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use super::owner::Owner;
use super::{Scope, descriptors};
use crate::model::{Category, FileState, FileUser, Size, UsageEntry};

/// One entry for each process, named after the largest of its files.
pub fn find(scope: &Scope, deadline: Instant) -> Vec<UsageEntry> {
    let mut counted = HashSet::new();
    let mut by_process = BTreeMap::<u32, (UsageEntry, Size)>::new();
    descriptors::each(scope, deadline, |open| {
        // Through an overlay, a file of the image looks deleted too, and frees nothing.
        let is_own = open.upper_dir.is_none() || open.writes;
        if open.file.links > 0 || !is_own || !counted.insert(open.file.inode) {
            return;
        }
        let (largest, total) = by_process.entry(open.pid).or_default();
        if open.file.size.bytes >= largest.size.bytes {
            *largest = entry(open.path, open.file.inode, open.file.size, open.user(scope.root));
        }
        *total += open.file.size;
    });
    let with_total = |(largest, size)| UsageEntry { size, ..largest };
    by_process.into_values().map(with_total).collect()
}

pub fn entry(path: &str, inode: u64, size: Size, holder: FileUser) -> UsageEntry {
    let name = format!("{path}, held by {} (PID {})", holder.program, holder.pid);
    UsageEntry {
        file: Some(FileState {
            inode,
            ..FileState::default()
        }),
        users: vec![holder],
        ..Owner::new(Category::DeletedOpen, name).entry(size)
    }
}
