//! Doubles the limit of a kernel table.

use crate::actions::{self, Goal};
use crate::facts::network::kernel_tables;
use crate::model::{Grade, KernelTable, Plan, Snapshot};

/// `alone` says that the check has no other problem, so that it has to pass afterwards.
pub fn plan(snapshot: &Snapshot, check: &str, table: &KernelTable, alone: bool) -> Option<Plan> {
    let raise = actions::RaiseLimit {
        key: table.key.clone(),
        from: table.limit,
        to: kernel_tables::safe_limit(snapshot, table)?,
    };
    let passing = if alone { vec![check.into()] } else { Vec::new() };
    let steps = vec![raise.into(), actions::Verify(Goal::Pass(passing)).into()];
    Some(actions::plan(&snapshot.node_name, &[check], Grade::Safe, steps))
}
