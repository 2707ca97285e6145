//! Says what holds a file system's space, in lines that add up to what it reports as used.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;

use super::owner::Owner;
use super::walk::{self, Tally};
use super::{Scope, claims, deleted, file_use, removable};
use crate::host::containerd::store_usage::StoreUsage;
use crate::model::{BeyondMount, Category, Size, Snapshot, Usage, UsageEntry};

/// Lines kept for each of bytes and inodes. Smaller ones are folded into their category.
const MAX_LINES: usize = 60;

/// Blocks for up to `limit`, at idle I/O priority; give it a thread of its own.
///
/// `store` is `None` unless containerd has reported what uses its store.
pub fn attribute(
    scope: &Scope,
    snapshot: &Snapshot,
    image_dir: &str,
    store: Option<&StoreUsage>,
    limit: Duration,
) -> anyhow::Result<Usage> {
    let _best_effort = ioprio::set_priority(
        ioprio::Target::Process(ioprio::Pid::from_raw(0)),
        ioprio::Priority::new(ioprio::Class::Idle),
    );
    let deadline = Instant::now() + limit;
    let used = super::measure(scope.root, scope.mount_point)?.used;
    let held_open = deleted::find(scope, deadline);
    let claims = claims::of(scope, snapshot, image_dir);
    let large = Size {
        bytes: (used.bytes / 50).max(1 << 20),
        inodes: (used.inodes / 50).max(100),
    };
    let other = Owner::new(Category::Other, "");
    let tally = walk::tree(scope, scope.mount_point, &other, &claims, large, deadline);
    let Tally { mut sizes, partial, .. } = tally.with_context(|| format!("cannot read {}", scope.mount_point))?;

    if let Some(store) = store {
        split_runtime_store(&mut sizes, store);
    }
    sizes.extend(held_open.iter().map(|entry| (Owner::of(entry), entry.size)));
    let used = super::measure(scope.root, scope.mount_point)?.used;
    sizes.insert(
        Owner::new(Category::Remainder, ""),
        used.minus(sizes.values().copied().sum()),
    );
    let measured_at = Timestamp::now();
    let mut entries = fold(sizes);
    for held in held_open {
        if let Some(entry) = entries.iter_mut().find(|entry| entry.name == held.name) {
            *entry = held;
        }
    }
    // These have their own time, so that a walk which ran out of it still gets advice.
    let deadline = Instant::now() + *snapshot.config.timing.source_deadline;
    file_use::add(scope, &mut entries, deadline);
    for lease in store
        .iter()
        .flat_map(|store| &store.leases)
        .filter(|lease| !lease.expires)
    {
        let is_lease = |entry: &&mut UsageEntry| entry.category == Category::RuntimeLease && entry.name == lease.id;
        if let Some(entry) = entries.iter_mut().find(is_lease) {
            entry.held = Some("a program has created this lease without an expiry".into());
        }
    }
    Ok(Usage {
        has_image_sizes: store.is_some(),
        measured_at,
        partial: partial.map(Into::into),
        entries,
        old_logs: removable::old_logs(scope, snapshot, deadline),
        beyond_mount: beyond_mount(scope),
    })
}

fn beyond_mount(scope: &Scope) -> Option<BeyondMount> {
    let mount = scope.mount()?;
    match mount.fs_type.as_str() {
        "btrfs" => Some(BeyondMount::BtrfsSubvolumes),
        "zfs" => Some(BeyondMount::ZfsSnapshots),
        _ if mount.root == "/" || !mount.source.starts_with("/dev/") => None,
        _ => Some(BeyondMount::OtherDirectories {
            device: mount.source.clone(),
            mounted: mount.root.clone(),
        }),
    }
}

/// Moves what containerd accounts for out of the `RuntimeStore` entry. The rest stays there.
fn split_runtime_store(sizes: &mut BTreeMap<Owner, Size>, store: &StoreUsage) {
    let Some((store_owner, mut rest)) = sizes
        .iter()
        .find(|(owner, _)| owner.category == Category::RuntimeStore)
        .map(|(owner, size)| (owner.clone(), *size))
    else {
        return;
    };
    // The walk has already counted the layers that running containers mount.
    let in_use = Owner::new(Category::ImagesInUse, "");
    let unmounted = store
        .images_in_use
        .minus(sizes.get(&in_use).copied().unwrap_or_default());
    let mut parts = vec![
        (in_use, unmounted),
        (Owner::new(Category::ImagesUnused, ""), store.images_unused),
    ];
    parts.extend(
        store
            .leases
            .iter()
            .map(|lease| (Owner::new(Category::RuntimeLease, &lease.id), lease.size)),
    );
    for (namespace, size) in &store.other_namespaces {
        parts.push((
            Owner::new(Category::OtherRuntime, format!("containerd namespace {namespace}")),
            *size,
        ));
    }
    for (owner, size) in parts {
        let remaining = rest.minus(size);
        *sizes.entry(owner).or_default() += rest.minus(remaining);
        rest = remaining;
    }
    sizes.insert(store_owner, rest);
}

/// Keeps the largest lines, and adds the others to the nameless line of their category.
fn fold(sizes: BTreeMap<Owner, Size>) -> Vec<UsageEntry> {
    let floor = |pick: fn(&Size) -> u64| {
        let mut values: Vec<_> = sizes.values().map(pick).collect();
        values.sort_unstable_by(|a, b| b.cmp(a));
        values.get(MAX_LINES).copied().unwrap_or(0)
    };
    let floor = Size {
        bytes: floor(|size| size.bytes),
        inodes: floor(|size| size.inodes),
    };
    let mut kept = BTreeMap::<Owner, Size>::new();
    for (owner, size) in sizes.into_iter().filter(|(_, size)| *size != Size::default()) {
        let owner = if size.bytes > floor.bytes || size.inodes > floor.inodes {
            owner
        } else {
            Owner::new(owner.category, "")
        };
        *kept.entry(owner).or_default() += size;
    }
    kept.into_iter().map(|(owner, size)| owner.entry(size)).collect()
}
