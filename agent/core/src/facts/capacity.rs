//! Room for more pods: the smaller of free pod slots and free pod addresses.

use super::kubelet;
use super::network::leases;
use crate::model::{NoVerdict, Snapshot, unknown};

pub struct Slots {
    pub limit: usize,
    pub taken: usize,
    pub by_daemon_sets: usize,
}

impl Slots {
    /// Like the scheduler, counts every bound pod that has not finished, terminating ones too.
    pub fn of(snapshot: &Snapshot) -> Result<Self, NoVerdict> {
        kubelet::joined(snapshot)?;
        let Some(limit) = snapshot.node.need()?.allocatable_pods else {
            return unknown("the Node reports no pod capacity");
        };
        let pods: Vec<_> = snapshot.pods.need()?.iter().filter(|pod| !pod.finished()).collect();
        Ok(Self {
            limit,
            taken: pods.len(),
            by_daemon_sets: pods.iter().filter(|pod| pod.daemon()).count(),
        })
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.taken)
    }
}

/// How many more pods with a network of their own fit.
pub fn headroom(snapshot: &Snapshot) -> Option<usize> {
    let slots = Slots::of(snapshot).ok()?.free();
    match leases::pool(snapshot) {
        Ok(pool) => Some(slots.min(pool.free)),
        Err(_) => Some(slots),
    }
}
