//! The pod network: podCIDR, CNI config, subnet.env, tunnel device, bridge, leases and pods have to agree.

pub mod bridge;
pub mod bridge_address;
pub mod cni_agent;
pub mod cni_cache;
pub mod cni_config;
pub mod cni_plugins;
pub mod conntrack;
pub mod dns;
pub mod firewall;
pub mod flanneld;
pub mod forwarding;
pub mod ip_leases;
pub mod leftovers;
pub mod mtu;
pub mod neighbours;
pub mod node_address;
pub mod peer_routes;
pub mod pod_address;
pub mod pod_leases;
pub mod pod_links;
pub mod reachability;
pub mod services;
pub mod subnet_env;
pub mod uplink;
pub mod vtep_mac;
pub mod vxlan_address;

use crate::model::{Report, Snapshot};

/// A pod may have further networks then, which no plan knows of. Only the repairs that set a sysctl stay.
pub(super) fn drop_plans_under_multus(snapshot: &Snapshot, report: &mut Report) {
    if snapshot.cni.seen().is_none_or(|cni| cni.multus.is_none()) {
        return;
    }
    let set_a_sysctl = [forwarding::CHECK.id, conntrack::CHECK.id, neighbours::CHECK.id];
    for check in &mut report.checks {
        if check.area() == "network" && !set_a_sysctl.contains(&check.id.as_str()) {
            for finding in &mut check.findings {
                finding.plan = None;
            }
        }
    }
}
