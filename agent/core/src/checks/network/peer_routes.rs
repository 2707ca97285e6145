//! The kernel's entries for flannel's peers.

use std::time::Duration;

use crate::checks::{Check, Verdict};
use crate::facts::network::peers::{self, PeerEntries};
use crate::facts::network::{flannel, uplink};
use crate::model::{Finding, Severity, Snapshot, same_family, unknown};
use crate::plans::network::{ids, restart_flannel};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: ids::PEER_ROUTES,
    title: "Routes to other nodes' pods are gone",
    symptom: "After the host's network was restarted, pods reach only pods on the same node. flanneld runs and logs nothing.",
    cause: "For each peer flanneld installs a route, a neighbour and a forwarding entry, once. Whatever flushes them goes \
            unnoticed. The three are compared with each other; an agent whose node lacks a route asks the API, for one \
            page of a few Nodes. A neighbour whose peer is not among them, and whose route was not seen to vanish, may be \
            that of a peer that has left, and is only information. With host-gw, flanneld is first given time to restore the routes itself. \
            The Nodes of that page are also compared with the forwarding entries, by `check` and when the agent sees an entry change.",
    fix: "Restart flanneld.",
    repair: Some("Restarts flanneld, and verifies that the entries are back. Safe, except under k3s."),
    explained_by: &[
        "network.cni-config",
        "network.uplink",
        "network.subnet-env",
        "network.vxlan-address",
    ],
    run,
};

/// With host-gw, flanneld restores its routes every ten seconds. This lets it try twice.
const HOST_GW_WAIT: Duration = Duration::from_secs(25);

fn run(snapshot: &Snapshot) -> Verdict {
    let mut findings = Vec::new();
    for own in peers::subnets(snapshot)? {
        let entries = PeerEntries::of(snapshot, own)?;
        if !entries.missing.is_empty() {
            return missing(snapshot, &entries);
        }
        findings.extend(diverted(snapshot, &entries));
        if let Some(device) = entries.device
            && !entries.leftovers.is_empty()
        {
            let summary = format!(
                "{} has a neighbour, but no route, for {}",
                device.name,
                list(&entries.leftovers)
            );
            flannel::wait_for_start(snapshot, &summary)?;
            let example = format!("ip neighbour del {} dev {}", entries.leftovers[0], shell(&device.name));
            let finding = Finding::new(Severity::Info, &device.name, summary)
                .fix("# if a Node still has such a podCIDR, restart flanneld")
                .fix(format!(
                    "# if none has, the entry is harmless, and this removes it: {example}"
                ));
            findings.push(finding);
        }
    }
    if let Some(finding) = misdirected(snapshot) {
        flannel::wait_for_start(snapshot, &finding.summary)?;
        findings.push(finding);
    }
    Ok(findings)
}

fn misdirected(snapshot: &Snapshot) -> Option<Finding> {
    let (entry, peer, announced) = uplink::misdirected(snapshot)?;
    let device = &snapshot.network.seen()?.link_at(entry.link)?.name;
    let summary = format!(
        "the forwarding entry of {device} for {} leads to {}, but that node is at {announced}",
        peer.name, entry.address
    );
    let fix = format!(
        "bridge fdb replace {} dev {} dst {announced} self permanent",
        shell(&entry.mac),
        shell(device)
    );
    Some(Finding::new(Severity::Critical, &peer.name, summary).fix(fix))
}

/// The entries for a peer are there, but the kernel does not use them.
fn diverted(snapshot: &Snapshot, entries: &PeerEntries<'_>) -> Option<Finding> {
    let network = snapshot.network.seen()?;
    let device = entries.device?;
    for route in &entries.routes {
        let peer = route.to.network();
        let Some(lookup) = network.lookup(peer) else { continue };
        let is_flannels = route.link == device.index && route.via == peer;
        let fault = if lookup.link == Some(device.index) && lookup.via == Some(peer) {
            continue;
        } else if lookup.link == Some(device.index) {
            format!("do not go to the neighbour {peer} on {}", device.name)
        } else if is_flannels {
            format!("{}, and not through {}", network.describe(lookup), device.name)
        } else {
            // With DirectRouting flanneld goes past the tunnel, and may leave an earlier neighbour.
            continue;
        };
        let summary = format!("packets for the pods in {} {fault}", route.to);
        // A VPN that takes them may well deliver them.
        let is_lost = lookup.link.is_none_or(|link| link == device.index);
        let severity = if is_lost { Severity::Critical } else { Severity::Warning };
        let look =
            format!("ip rule; ip route show table all match {peer}  # then remove what wins over flannel's route");
        return Some(Finding::new(severity, route.to.to_string(), summary).fix(look));
    }
    None
}

fn missing(snapshot: &Snapshot, entries: &PeerEntries<'_>) -> Verdict {
    let summary = format!(
        "pods on other nodes are out of reach; missing: {}",
        list(&entries.missing)
    );
    flannel::wait_for_start(snapshot, &summary)?;
    for lost in &snapshot.network.need()?.lost_routes {
        let restores_it = flannel::backend(snapshot) == Some("host-gw") && same_family(lost.to, entries.own);
        if restores_it && snapshot.age(lost.at) < HOST_GW_WAIT {
            return unknown(format!("{summary}, but flanneld may still restore that"));
        }
    }
    let finding = Finding::new(Severity::Critical, entries.own.to_string(), summary)
        .with("routes_left", entries.routes.len())
        .with("device", entries.device.map(|device| &device.name))
        .with("device_up", entries.device.map(|device| device.up))
        .fix(restart_flannel::command(snapshot))
        .plan(restart_flannel::plan(snapshot, CHECK.id));
    Ok(vec![finding])
}
