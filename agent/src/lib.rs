//! nodetend finds the faults of a Kubernetes node, and repairs them when the Node allows.
//!
//! This crate does the I/O. The decisions are in `nodetend_core`. `docs/architecture.md` has the map.

pub use nodetend_core::{
    actions, checks, config, distribution, executor, facts, model, parse, policy, preflight, report, sort, text,
    timeline, workloads,
};

pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config_file;
pub mod sync;
pub mod workstation;

// These read or change a node. The rest also builds for a workstation.
#[cfg(target_os = "linux")]
pub mod agent;
#[cfg(target_os = "linux")]
pub mod change;
#[cfg(target_os = "linux")]
pub mod host;
#[cfg(target_os = "linux")]
pub mod sources;
#[cfg(target_os = "linux")]
pub mod store;
