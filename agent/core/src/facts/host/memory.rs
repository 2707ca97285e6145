//! When the node is short of memory.

use crate::model::{MemoryUse, Severity, Snapshot};

/// The warning comes this far above the kubelet's threshold: one part in this many of the memory, up to `MOST_MARGIN`.
const MARGIN_ONE_IN: u64 = 20;
const MOST_MARGIN: u64 = 1 << 30;
const STALLED_PERCENT: u64 = 10;

/// What the kubelet keeps available by evicting pods.
pub fn threshold(snapshot: &Snapshot, memory: &MemoryUse) -> u64 {
    let amount = snapshot
        .settings()
        .and_then(|settings| settings.eviction_hard.get("memory.available"));
    amount.map_or(0, |amount| amount.of(memory.total))
}

/// A pod at its own limit stalls too, so a stall counts only while less than a fifth is available.
pub fn is_thrashing(memory: &MemoryUse) -> bool {
    memory.stalled >= Some(STALLED_PERCENT) && memory.available < memory.total / 5
}

pub fn shortage(snapshot: &Snapshot, memory: &MemoryUse) -> Option<Severity> {
    shortage_near(threshold(snapshot, memory), memory)
}

pub fn shortage_near(threshold: u64, memory: &MemoryUse) -> Option<Severity> {
    let margin = (memory.total / MARGIN_ONE_IN).min(MOST_MARGIN);
    if memory.available < threshold.max(margin / 4) || is_thrashing(memory) {
        return Some(Severity::Critical);
    }
    // Memory that hovers at the margin would otherwise raise and clear the warning at every glance.
    let margin = if memory.was_short { margin + margin / 4 } else { margin };
    (memory.available < threshold.saturating_add(margin)).then_some(Severity::Warning)
}
