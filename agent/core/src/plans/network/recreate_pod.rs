//! Giving a pod a new sandbox, by hand.

use crate::model::{Sandbox, Snapshot};
use crate::text::shell;

/// More lines than these are not pasted. The next report has the rest.
pub const MOST_COMMANDS: usize = 20;

/// Deleting a pod that nothing would create again is no cure.
pub fn has_no_controller(snapshot: &Snapshot, sandbox: &Sandbox) -> bool {
    snapshot
        .pod(&sandbox.pod.uid)
        .is_some_and(|pod| pod.controller.is_none() || pod.static_uid.is_some())
}

pub fn command(snapshot: &Snapshot, sandbox: &Sandbox) -> String {
    let pod = &sandbox.pod;
    let stop = format!("crictl stopp {}", shell(&sandbox.id));
    if has_no_controller(snapshot, sandbox) {
        return format!("{stop}  # {pod} has no controller; the kubelet rebuilds its sandbox");
    }
    let Some(known) = snapshot.pod(&pod.uid) else {
        return format!("{stop}  # restarts {pod}; the kubelet rebuilds its sandbox");
    };
    let delete = format!("kubectl -n {} delete pod {}", shell(&pod.namespace), shell(&pod.name));
    if let Some(blocker) = known.eviction_blocker() {
        return format!("# {pod} {blocker}. If it can be interrupted: {delete}");
    }
    if known.empty_dirs.is_empty() {
        return delete;
    }
    format!("{delete}  # loses its emptyDir data")
}
