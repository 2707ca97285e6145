//! Raises a limit of PIDs, file handles or inotify that is plainly too low.

use crate::actions::{self, Goal};
use crate::facts::host::limits::{self, Gauge};
use crate::model::{Grade, Plan, Snapshot};

/// `alone` says that the check has no other problem, so that it has to pass afterwards.
pub fn plan(snapshot: &Snapshot, check: &str, gauge: &Gauge, alone: bool) -> Option<Plan> {
    if !gauge.is_short() {
        return None;
    }
    let to = limits::safe_limit(snapshot, snapshot.resources.seen()?, gauge)?;
    let lift = actions::LiftLimit(actions::RaiseLimit {
        key: gauge.key.into(),
        from: gauge.limit,
        to,
    });
    let passing = if alone { vec![check.into()] } else { Vec::new() };
    let steps = vec![lift.into(), actions::Verify(Goal::Pass(passing)).into()];
    Some(actions::plan(&snapshot.node_name, &[check], Grade::Safe, steps))
}
