//! What the rollback watchdog does with a restarted service after the agent has stopped heartbeating.

use std::time::Duration;

use crate::actions::Service;
use crate::model::{Observed, Snapshot};

/// A Node stays Ready for up to 50 s after its kubelet's last heartbeat, so Ready says nothing about a younger process.
const MIN_UPTIME: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatchdogDecision {
    Keep,
    Restore,
    Wait,
}

/// `heartbeat_age` is the time since the agent's last heartbeat. A restart that is still unverified after
/// `timing.outage` is rolled back.
pub fn evaluate_restart(snapshot: &Snapshot, service: Service, heartbeat_age: Duration) -> WatchdogDecision {
    let timing = &snapshot.config.timing;
    let Ok(uptime) = service.uptime(snapshot) else {
        return WatchdogDecision::Restore;
    };
    if uptime >= MIN_UPTIME.max(*timing.stay_up) {
        match &snapshot.node {
            Observed::Seen(node) if !node.is("Ready") => return WatchdogDecision::Restore,
            // Restarting the kubelet would register a deleted Node again.
            Observed::Seen(_) | Observed::Absent(_) => return WatchdogDecision::Keep,
            Observed::Failed(_) => {}
        }
    } else if service == Service::Kubelet && snapshot.unit.seen().is_some_and(|unit| unit.restarts > 0) {
        return WatchdogDecision::Restore;
    }
    if heartbeat_age >= *timing.outage {
        WatchdogDecision::Restore
    } else {
        WatchdogDecision::Wait
    }
}
