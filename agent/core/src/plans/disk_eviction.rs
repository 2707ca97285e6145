//! The disruptive way to free a disk: evict the pods that fill it.

use crate::actions::{self, Evict, Goal, Require, Verify};
use crate::facts::disk::{Gauge, empty_dirs};
use crate::model::{Grade, Plan, Pod, Snapshot, find_eviction_blockers};
use crate::sort;

const CHECK: &str = "disk.pressure";

pub fn evict(snapshot: &Snapshot, gauge: &Gauge, pods: &[&Pod]) -> Plan {
    // The plan's id must not depend on which pod is the largest at the moment.
    let mut pods = pods.to_vec();
    sort::by(&mut pods, |a, b| a.id.cmp(&b.id));
    let ids: Vec<_> = pods.iter().map(|pod| pod.id.clone()).collect();
    let mut loses = empty_dirs(pods.iter().copied());
    loses.extend(ids.iter().map(|id| format!("what the containers of {id} wrote")));
    let precondition = Goal::DiskEvictionImminent {
        mount_point: gauge.fs.mount_point.clone(),
        resource: gauge.resource,
        pods: ids.clone(),
    };
    let steps = vec![
        Require(precondition).into(),
        Evict { pods: ids, loses }.into(),
        Verify(Goal::Space(gauge.enough(snapshot))).into(),
    ];
    let plan = actions::plan(&snapshot.node_name, &[CHECK], Grade::Disruptive, steps);
    plan.blocked_by(find_eviction_blockers(pods))
}
