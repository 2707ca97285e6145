//! The devices, addresses and routes of the node itself that the pod network stands on.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use crate::checks::{Check, Verdict};
use crate::facts::network::{cni, uplink};
use crate::model::{Finding, Link, Network, Severity, Snapshot, same_family, unknown};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: "network.uplink",
    title: "The node's uplink or loopback is down, or lacks an address or a route",
    symptom: "The Node is NotReady, or pods reach only those on the same node. Without `lo`, `kubectl exec` fails. Without a \
              default route all goes on working, until flanneld starts again.",
    cause: "A cable, a DHCP lease or a change by hand took away what flannel's tunnel sends through: the device, the address \
            that it was made with, or the route to the other nodes.",
    fix: "Restore the node's own network, with the tool that manages it.",
    repair: None,
    explained_by: &[],
    run,
};

const RESTORE: &str = "# restore it with the tool that manages this node's network";

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let network = snapshot.network.need()?;
    let tunnels = uplink::tunnels(snapshot);
    let below_tunnel = tunnels.iter().find_map(|tunnel| below(network, tunnel));
    let outward = below_tunnel
        .or_else(|| no_way_out(snapshot, network))
        .or_else(|| flanneld_has_no_route(snapshot, network));
    let findings: Vec<_> = outward.into_iter().chain(loopback(network)).collect();
    if let Some(first) = findings.first()
        && (snapshot.shutting_down() || is_booting(snapshot))
    {
        return unknown(format!("{}, but the node is booting or shutting down", first.summary));
    }
    Ok(findings)
}

/// A pod that runs shows that the node's network had been set up.
fn is_booting(snapshot: &Snapshot) -> bool {
    let sandboxes = snapshot.runtime.seen().map(|runtime| &runtime.sandboxes);
    snapshot.starting_up() && !sandboxes.into_iter().flatten().any(|sandbox| sandbox.ready)
}

fn loopback(network: &Network) -> Option<Finding> {
    let device = network.link("lo")?;
    let (fault, fix) = if !device.up {
        ("lo is down", "ip link set lo up")
    } else if !device.holds(Ipv4Addr::LOCALHOST.into()) {
        ("lo lacks 127.0.0.1/8", "ip address add 127.0.0.1/8 dev lo")
    } else {
        return None;
    };
    let summary = format!("{fault}, so `kubectl exec` and whatever else uses localhost fail");
    Some(Finding::new(Severity::Warning, "lo", summary).fix(fix))
}

fn dead(device: &Link) -> Option<Finding> {
    let name = &device.name;
    let (fault, fix) = if !device.up {
        (
            "is down",
            format!("ip link set {} up  # its routes have to be restored too", shell(name)),
        )
    } else if device.no_carrier {
        (
            "has no carrier",
            "# check its cable, its switch port or its hypervisor".into(),
        )
    } else {
        return None;
    };
    let summary = format!("the uplink {name} {fault}, so other nodes are out of reach");
    Some(Finding::new(Severity::Critical, name, summary).fix(fix))
}

fn below(network: &Network, tunnel: &Link) -> Option<Finding> {
    let device = network.link_at(tunnel.uplink?)?;
    let (name, tunnel_name) = (&device.name, &tunnel.name);
    if let Some(finding) = dead(device) {
        return Some(finding);
    }
    if let Some(local) = tunnel.local
        && !network.links.iter().any(|link| link.holds(local))
    {
        let summary = format!("{tunnel_name} sends from {local}, which {name} no longer has");
        let advice =
            "# give the address back; or, if the node is meant to have a new one, restart flanneld and the kubelet";
        return Some(Finding::new(Severity::Critical, name, summary).fix(advice));
    }
    let entries = network.fdb.iter().filter(|entry| entry.link == tunnel.index);
    let peers: HashSet<_> = entries.map(|entry| entry.address).collect();
    for lookup in network.lookups.iter().filter(|lookup| peers.contains(&lookup.to)) {
        let peer = lookup.to;
        let own = device.routable().find(|net| net.contains(&peer));
        // Some hosters have a node reach its own subnet through the gateway, by a route for that purpose.
        let mut routes = network.routes.iter();
        let is_meant = routes.any(|route| route.to.prefix_len() > 0 && route.to.contains(&peer));
        let finding = match (lookup.link, lookup.via, own) {
            (None, ..) => {
                let summary = format!("{name} has no route to the node at {peer}, so its pods are out of reach");
                Finding::new(Severity::Critical, name, summary).fix(RESTORE)
            }
            (_, Some(via), Some(own)) if !is_meant && lookup.link == Some(device.index) => {
                let subnet = own.trunc();
                let summary = format!(
                    "{name} lacks the route to its own subnet {subnet}, so packets for the node at {peer} go to {via}"
                );
                let fix = format!("ip route add {subnet} dev {} src {}", shell(name), own.addr());
                Finding::new(Severity::Warning, name, summary).fix(fix)
            }
            _ => continue,
        };
        return Some(finding);
    }
    None
}

/// For any pod network: which device is the uplink is not known, but none could be.
fn no_way_out(snapshot: &Snapshot, network: &Network) -> Option<Finding> {
    // A node that is its own control plane can do without.
    if snapshot.node.seen().is_some() {
        return None;
    }
    let candidates = uplink::candidates(snapshot, network);
    let faults: Option<Vec<_>> = candidates.iter().map(|device| dead(device)).collect();
    if let Some(first) = faults?.into_iter().next() {
        return Some(first);
    }
    let outer = network
        .links
        .iter()
        .filter(|link| link.name != "lo" && link.master.is_none());
    let summary = format!(
        "no device has an address that leads to other nodes, of {}",
        list(outer.map(|link| &link.name))
    );
    Some(Finding::new(Severity::Critical, "address", summary).fix(RESTORE))
}

/// Connections that are open go on, so this shows only when flanneld starts again.
fn flanneld_has_no_route(snapshot: &Snapshot, network: &Network) -> Option<Finding> {
    let state = snapshot.cni.seen()?;
    let flanneld = state.flanneld.as_ref()?;
    let warn = |summary: String| Some(Finding::new(Severity::Warning, "default route", summary).fix(RESTORE));
    if let Some(api) = flanneld.api_address
        && network.lookup(api)?.link.is_none()
    {
        return warn(format!(
            "there is no default route, nor another to {api}, so flanneld would not reach the API server again"
        ));
    }
    if !flanneld.follows_default_route || uplink::tunnels(snapshot).is_empty() {
        return None;
    }
    let has_default = |subnet| {
        let mut routes = network.routes.iter();
        routes.any(|route| route.to.prefix_len() == 0 && same_family(route.to, subnet))
    };
    let subnet = state
        .subnet_env
        .seen()?
        .subnets
        .iter()
        .find(|subnet| !has_default(**subnet))?;
    warn(format!(
        "there is no default route in the family of {subnet}, so flanneld would not find its uplink again"
    ))
}
