//! Switches on the sysctls that pods need.

use super::ids;
use crate::actions::{self, Goal};
use crate::facts::network::forwarding::{self, State, Switch, closed_devices};
use crate::model::{Grade, Plan, Snapshot};

/// A sysctl with an unavoidable side effect is left out. If that leaves none, the plan is blocked.
pub fn plan(snapshot: &Snapshot, switches: &[Switch<'_>]) -> Plan {
    let disabled = switches.iter().filter(|switch| switch.state == State::Off);
    let find_side_effect = |key: &str| forwarding::find_unavoidable_side_effect(snapshot, key);
    let (safe_keys, harmful_keys): (Vec<_>, Vec<_>) = disabled
        .map(|switch| switch.key)
        .partition(|key| find_side_effect(key).is_none());
    let (keys, blocked) = if safe_keys.is_empty() {
        (&harmful_keys, harmful_keys.iter().copied().find_map(find_side_effect))
    } else {
        (&safe_keys, None)
    };
    let mut steps = Vec::new();
    for &key in keys {
        for device in forwarding::list_accept_ra_devices(snapshot, key) {
            steps.push(actions::AcceptRouterAdvertisements { device: device.into() }.into());
        }
        steps.push(
            actions::SetSysctl {
                key: key.into(),
                from: "0".into(),
                to: "1".into(),
                forwarding_devices: forwarding::list_forwarding_devices(snapshot, key),
            }
            .into(),
        );
    }
    // While the module is missing, a device is closed or a sysctl stays off, the check cannot pass. Then only the new
    // values are verified.
    let mut passing = Vec::new();
    let has_module = switches.iter().all(|switch| switch.state != State::NoModule);
    if has_module && harmful_keys.is_empty() && closed_devices(snapshot, switches).is_empty() {
        passing.push(ids::FORWARDING.into());
    }
    steps.push(actions::Verify(Goal::Pass(passing)).into());
    actions::plan(&snapshot.node_name, &[ids::FORWARDING], Grade::Safe, steps).blocked_by(blocked)
}
