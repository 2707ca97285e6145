//! What nodetend knows and decides, with no I/O and no clock. `docs/architecture.md` has the map.

#![forbid(unsafe_code)]

pub mod actions;
pub mod checks;
pub mod config;
pub mod distribution;
pub mod executor;
pub mod facts;
pub mod model;
pub mod parse;
pub mod plans;
pub mod policy;
pub mod preflight;
pub mod report;
pub mod sort;
pub mod text;
pub mod timeline;
pub mod workloads;
