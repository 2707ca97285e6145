//! One file a repair. A plan is made from facts, and may serve several checks.

pub mod disk_cleanup;
pub mod disk_eviction;
pub mod host_limit;
pub mod hung_restart;
pub mod kubelet_restart;
pub mod network;
pub mod newer_kubelet;
pub mod pending_restart;
