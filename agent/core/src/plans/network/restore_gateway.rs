//! Gives the pod bridge back the gateway addresses that its running pods use.

use ipnet::IpNet;

use super::ids;
use crate::actions::{self, Goal};
use crate::facts::network::gateway::{Broken, Fault};
use crate::model::{Grade, Plan, Snapshot};

/// Why the address must not simply be added.
pub fn hazard(snapshot: &Snapshot, gateway: IpNet) -> Option<String> {
    let links = &snapshot.network.seen()?.links;
    let holder = links.iter().find(|link| link.holds(gateway.addr()))?;
    Some(format!("{} has {} already", holder.name, gateway.addr()))
}

/// There is none unless the missing addresses are all that is wrong.
pub fn plan(snapshot: &Snapshot, faults: &[Broken<'_>]) -> Option<Plan> {
    let mut steps = Vec::new();
    let mut blocked = None;
    for broken in faults {
        let Fault::NoAddress(address) = broken.fault else {
            return None;
        };
        blocked = blocked.or_else(|| hazard(snapshot, address));
        let device = broken.bridge.name.clone();
        steps.push(actions::AddAddress { device, address }.into());
    }
    steps.push(actions::Verify(Goal::Pass(vec![ids::BRIDGE.into()])).into());
    Some(actions::plan(&snapshot.node_name, &[ids::BRIDGE], Grade::Safe, steps).blocked_by(blocked))
}
