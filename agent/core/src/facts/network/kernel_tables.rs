//! When a table of the kernel is a problem, and how far its limit can safely be raised.

use crate::model::{KernelTable, Severity, Snapshot};

/// An entry of either table with its slot in the hash, rounded up.
const BYTES_IN_AN_ENTRY: u64 = 512;
/// A full table may take one part in this many of the node's memory.
const SHARE_OF_MEMORY: u64 = 20;

/// The severity, and words that continue a sentence about the table.
pub fn shortage(snapshot: &Snapshot, table: &KernelTable) -> Option<(Severity, String)> {
    let KernelTable { entries, limit, .. } = table;
    let overflowed_lately = table
        .overflowed_at
        .is_some_and(|at| snapshot.age(at) < *snapshot.config.timing.grace);
    let is_at_the_brim = entries.saturating_mul(100) >= limit.saturating_mul(99) && table.overflows > 0;
    let is_full = *limit > 0 && (entries >= limit || is_at_the_brim);
    if is_full || (overflowed_lately && table.is_nearly_full()) {
        return Some((
            Severity::Critical,
            format!("is full, with {entries} of {limit} entries, and drops packets"),
        ));
    }
    if overflowed_lately {
        return Some((
            Severity::Warning,
            format!("has overflowed its {limit} entries lately, and has {entries} now"),
        ));
    }
    let words = format!("has {entries} of {limit} entries, and drops packets once it is full");
    table.is_nearly_full().then_some((Severity::Warning, words))
}

/// Twice the limit, if the table and the node's memory bear that.
pub fn safe_limit(snapshot: &Snapshot, table: &KernelTable) -> Option<u64> {
    let doubled = table.limit.checked_mul(2).filter(|limit| *limit <= table.ceiling)?;
    let affordable = snapshot.kernel_tables.seen()?.memory_bytes / SHARE_OF_MEMORY / BYTES_IN_AN_ENTRY;
    let is_short_of_memory = snapshot.node.seen().is_none_or(|node| node.is("MemoryPressure"));
    (doubled <= affordable && !is_short_of_memory).then_some(doubled)
}
