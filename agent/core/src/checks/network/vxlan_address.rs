//! The addresses of flannel's tunnel devices against the pod ranges.

use ipnet::IpNet;

use crate::checks::{Check, Verdict};
use crate::facts::network::flannel;
use crate::facts::network::ranges::PodRanges;
use crate::facts::network::tunnel::{self, Tunnel};
use crate::model::{Finding, Severity, Snapshot, skipped};
use crate::plans::network::{ids, rejoin, restart_flannel};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: ids::VXLAN_ADDRESS,
    title: "flannel's tunnel device is missing, is down, or has the address of an earlier podCIDR",
    symptom: "The node cannot reach pods on other nodes, or flanneld stops with `link has incompatible addresses`.",
    cause: "`flannel.1` (or the WireGuard or IPIP device) holds the podCIDR's network address. flanneld sets it only at start, \
            and removes an old one only if it lies inside its configured Network.",
    fix: "Restart flanneld, then remove any address that it left. Do not delete the device or remove its only address: that \
          flushes the routes to every peer, and a running flanneld does not restore them.",
    repair: Some(rejoin::EXPLANATION),
    explained_by: &["network.cni-config", "network.uplink", "network.subnet-env"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let tunnels = tunnel::all(snapshot)?;
    if tunnels.is_empty() {
        return skipped("flannel uses no tunnel device here");
    }
    let source = PodRanges::of(snapshot)?.source;
    let mut findings = Vec::new();
    for tunnel in tunnels.iter().filter(|tunnel| tunnel.is_faulty()) {
        let finding = finding(snapshot, tunnel, source);
        if tunnel.stale.is_empty() {
            flannel::wait_for_start(snapshot, &finding.summary)?;
        }
        findings.push(finding.with("wanted", IpNet::from(tunnel.subnet.network())));
    }
    rejoin::attach(snapshot, CHECK.id, &mut findings);
    Ok(findings)
}

fn finding(snapshot: &Snapshot, tunnel: &Tunnel, source: &str) -> Finding {
    let Tunnel {
        device, subnet, stale, ..
    } = tunnel;
    let summary = if !tunnel.exists {
        format!("{device} does not exist, though the Node announces it")
    } else if !tunnel.up {
        format!("{device} is down, so pods on other nodes are out of reach")
    } else if stale.is_empty() {
        format!("{device} lacks the address {}", subnet.network())
    } else {
        format!("{device} has {}, but {source} {subnet}", list(stale))
    };
    if tunnel.needs_flanneld() {
        return Finding::new(Severity::Critical, device, summary).fix(restart_flannel::command(snapshot));
    }
    let removals = stale
        .iter()
        .map(|address| format!("ip address del {address} dev {}", shell(device)));
    Finding::new(Severity::Warning, device, summary).fixes(removals)
}
