//! The one plan for a node whose podCIDR changed: flanneld first, the bridge second, pods of the old range last.

use super::ids;
use super::restart_flannel::Restart;
use crate::actions::{self, Action, Goal};
use crate::facts::disk::empty_dirs;
use crate::facts::network::bridge::{self, Dependents};
use crate::facts::network::{flannel, pods, tunnel};
use crate::model::{Finding, Grade, NoVerdict, Observed, Plan, Snapshot, unknown};
use crate::sort;

pub const EXPLANATION: &str = "One plan repairs the whole chain, with only the steps that it needs: restart flanneld and see that it \
    came back right, remove stale addresses, evict the pods that are stranded. It is safe while no running pod uses the old \
    range, and disruptive otherwise. A pod that forbids eviction, or that no controller would replace, is named and never evicted.";

/// Gives the plan to the first finding, if `check` is the one at which the chain breaks.
pub fn attach(snapshot: &Snapshot, check: &str, findings: &mut [Finding]) {
    if let Some(first) = findings.first_mut()
        && let Ok(plan) = plan(snapshot)
        && plan.check() == check
    {
        first.plan = Some(plan);
    }
}

#[derive(Default)]
struct Draft {
    /// The links of the chain that are broken, the cause first.
    checks: Vec<&'static str>,
    steps: Vec<Action>,
    disruptive: bool,
    blocked: Option<String>,
}

impl Draft {
    fn block(&mut self, reason: impl Into<String>) {
        self.blocked.get_or_insert(reason.into());
    }

    fn verify(&mut self, checks: &[&str]) {
        let checks = checks.iter().map(ToString::to_string).collect();
        self.steps.push(actions::Verify(Goal::Pass(checks)).into());
    }
}

/// There is no plan while a link of the chain cannot be seen or repaired: the later ones would only break again.
fn plan(snapshot: &Snapshot) -> Result<Plan, NoVerdict> {
    let mut draft = Draft::default();
    if flannel::in_use(snapshot).is_ok() {
        repair_flannel(snapshot, &mut draft)?;
    }
    repair_bridge(snapshot, &mut draft)?;
    if !draft.checks.is_empty() {
        draft.verify(&draft.checks.clone());
    }
    replace_pods(snapshot, &mut draft);
    if let Some(check) = draft
        .checks
        .iter()
        .copied()
        .find(|check| snapshot.config.disables(check))
    {
        draft.block(format!("it includes {check}, which the config disables"));
    }
    let grade = if draft.disruptive {
        Grade::Disruptive
    } else {
        Grade::Safe
    };
    Ok(actions::plan(&snapshot.node_name, &draft.checks, grade, draft.steps).blocked_by(draft.blocked))
}

/// A part of the network that this node does not have needs no repair.
fn or_none<T: Default>(fact: Result<T, NoVerdict>) -> Result<T, NoVerdict> {
    match fact {
        Err(NoVerdict::Skipped(_)) => Ok(T::default()),
        seen_or_unknown => seen_or_unknown,
    }
}

fn repair_flannel(snapshot: &Snapshot, draft: &mut Draft) -> Result<(), NoVerdict> {
    let stale_lease = !or_none(flannel::stale_subnets(snapshot))?.is_empty();
    let mut tunnels = tunnel::all(snapshot)?;
    tunnels.retain(tunnel::Tunnel::is_faulty);
    if stale_lease {
        draft.checks.push(ids::SUBNET_ENV);
    }
    if !tunnels.is_empty() {
        draft.checks.push(ids::VXLAN_ADDRESS);
    }
    if stale_lease || tunnels.iter().any(tunnel::Tunnel::needs_flanneld) {
        let Some(restart) = Restart::of(snapshot) else {
            return unknown("nothing would start flanneld again");
        };
        draft.steps.extend(restart.steps);
        draft.disruptive = restart.grade == Grade::Disruptive;
        draft.blocked = restart.blocked;
    }
    let subnet_env = &snapshot.cni.need()?.subnet_env;
    for tunnel in tunnels {
        for address in tunnel.stale {
            // When flanneld adds its address, it removes the others that lie inside its Network.
            let inside_network = matches!(subnet_env, Observed::Seen(env) if !env.excludes(address));
            if tunnel.has_address || !inside_network {
                draft.steps.push(
                    actions::RemoveAddress {
                        device: tunnel.device.clone(),
                        address,
                    }
                    .into(),
                );
            }
        }
    }
    Ok(())
}

fn repair_bridge(snapshot: &Snapshot, draft: &mut Draft) -> Result<(), NoVerdict> {
    let stale_addresses = or_none(bridge::stale_addresses(snapshot))?;
    if !stale_addresses.is_empty() {
        draft.checks.push(ids::BRIDGE_ADDRESS);
    }
    for stale in stale_addresses {
        if !stale.was_gateway {
            return unknown(format!("{} was not added by the CNI plugin", stale.address));
        }
        let dependents = Dependents::only_pods(snapshot, &stale)?;
        if let Some(port) = dependents.unknown_ports.first() {
            let port = bridge::port_of_no_pod(&stale.device, port);
            draft.block(format!("{port}, and it is too early to tell whether it stays"));
        }
        let device = stale.device;
        let address = stale.address;
        if dependents.pods.is_empty() {
            draft.steps.push(
                actions::Require(Goal::Unused {
                    device: device.clone(),
                    address,
                })
                .into(),
            );
            draft.steps.push(actions::RemoveAddress { device, address }.into());
        } else {
            draft.disruptive = true;
            draft.steps.push(
                actions::RemoveAddress {
                    device: device.clone(),
                    address,
                }
                .into(),
            );
            draft.steps.push(
                actions::AddAddress {
                    device,
                    address: stale.wanted,
                }
                .into(),
            );
        }
    }
    Ok(())
}

fn replace_pods(snapshot: &Snapshot, draft: &mut Draft) {
    let stranded = pods::stranded(snapshot).unwrap_or_default();
    let sandboxes = [stranded.off_range, stranded.off_bridge].concat();
    if !sandboxes.is_empty() && snapshot.pods.seen().is_none() {
        draft.block("the pods of this Node cannot be listed");
    }
    let mut pods = Vec::new();
    for sandbox in &sandboxes {
        if let Some(pod) = snapshot.pod(&sandbox.pod.uid)
            && pod.replaceable()
        {
            pods.push(pod);
        }
    }
    if pods.is_empty() {
        return;
    }
    sort::by_key(&mut pods, |pod| &pod.id);
    draft.checks.push(ids::POD_ADDRESS);
    draft.steps.push(
        actions::Evict {
            pods: pods.iter().map(|pod| pod.id.clone()).collect(),
            loses: empty_dirs(pods.iter().copied()),
        }
        .into(),
    );
    // The check goes on failing for the pods that are not evicted.
    if pods.len() == sandboxes.len() {
        draft.verify(&[ids::POD_ADDRESS]);
    } else {
        draft.verify(&[]);
    }
}
