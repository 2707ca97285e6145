//! Pure functions from a snapshot to findings, and the [`Registry`] that lists them.

mod advice;
mod built_in;
pub mod capacity;
mod check;
mod config_lint;
mod custom;
pub mod disk;
pub mod host;
pub mod kernel;
pub mod kubelet;
pub mod network;
mod pasteable;
mod registry;
pub mod repair;
pub mod storage;

pub use check::{Check, Verdict};
pub use config_lint::lint_config;
pub use registry::{Entry, Registry};

use crate::config::{self, Config};
use crate::model::{Report, Snapshot};

/// Runs every check that the snapshot's config gives.
pub fn run(snapshot: &Snapshot) -> Report {
    let mut report = Registry::new(&snapshot.config).run(snapshot);
    kubelet::next_start::give_way(&mut report);
    kernel::filesystems::explain_mounts(&mut report);
    host::explain_pressure(&mut report);
    advice::hold_back_restarts(snapshot, &mut report);
    pasteable::make_pasteable(snapshot, &mut report);
    network::drop_plans_under_multus(snapshot, &mut report);
    report
}

/// Reads a config file, whose scopes may name the built-in checks.
pub fn parse_config(raw: &[u8]) -> Result<Config, String> {
    config::parse(raw, &Registry::built_in().ids()).map(config_lint::widen_invalid_image_patterns)
}
