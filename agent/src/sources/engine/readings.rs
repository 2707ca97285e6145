//! The latest reading of every source.

use std::sync::Arc;

use crate::config::Config;
use crate::host::Layout;
use crate::model::{Observed, Runtime, Snapshot};
use crate::parse::mountinfo::MountEntry;

/// The snapshot, and what sources hand to each other but no check sees. A clone is cheap.
#[derive(Clone, Default)]
pub struct Readings {
    pub snapshot: Arc<Snapshot>,
    pub layout: Observed<Layout>,
    pub mount_table: Observed<Arc<Vec<MountEntry>>>,
    /// While the runtime gives no answer: the last one that it gave.
    pub earlier_runtime: Option<Arc<Runtime>>,
    /// The caller wants to know what fills the disks even if space is plentiful.
    pub usage_requested: bool,
}

impl Readings {
    pub fn snapshot_mut(&mut self) -> &mut Snapshot {
        Arc::make_mut(&mut self.snapshot)
    }

    pub fn config(&self) -> &Config {
        &self.snapshot.config
    }

    /// For what does not change while the runtime is away, such as its directories.
    pub fn last_runtime(&self) -> Option<&Runtime> {
        let last = self.snapshot.runtime.seen().or(self.earlier_runtime.as_ref());
        last.map(Arc::as_ref)
    }

    /// The kubelet's `--root-dir`, or else where its distribution has it.
    pub fn kubelet_root(&self) -> Option<String> {
        match self.snapshot.settings() {
            Some(settings) => Some(settings.root_dir.clone()),
            None => Some(self.layout.seen()?.kubelet_root().to_owned()),
        }
    }
}
