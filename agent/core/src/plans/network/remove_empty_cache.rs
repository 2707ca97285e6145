//! Deletes the empty cached results of sandboxes that are not running.

use super::ids;
use crate::actions::{self, Goal};
use crate::model::{CacheFile, Grade, Plan, Snapshot};

/// Keeps a plan, and so the journal, small. What is left goes into the next plan.
const MOST_AT_ONCE: usize = 500;

pub fn plan(snapshot: &Snapshot, files: &[&CacheFile]) -> Plan {
    let names = files.iter().take(MOST_AT_ONCE).map(|file| file.name.clone()).collect();
    let mut passing = Vec::new();
    if files.len() <= MOST_AT_ONCE {
        passing.push(ids::CNI_CACHE.into());
    }
    let steps = vec![
        actions::RemoveEmptyCache { names }.into(),
        actions::Verify(Goal::Pass(passing)).into(),
    ];
    actions::plan(&snapshot.node_name, &[ids::CNI_CACHE], Grade::Safe, steps)
}
