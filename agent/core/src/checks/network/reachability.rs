//! Whether packets along the pod network reach other nodes, and where they stop.

use std::collections::BTreeSet;

use crate::checks::{Check, Verdict};
use crate::facts::network::costly_checks;
use crate::facts::network::paths::Judged;
use crate::facts::network::{cni, flannel};
use crate::model::{
    Beyond, Finding, Flow, Loss, LostPath, Path, PathReport, Severity, Snapshot, Way, skipped, unknown,
};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: costly_checks::REACHABILITY,
    title: "Packets along the pod network do not reach other nodes",
    symptom: "Pods reach only those on some nodes, or only their own. Or ping works across nodes, while DNS times out or TLS \
              handshakes hang.",
    cause: "A firewall or a security group closes the tunnel's port; the network between the nodes is cut, or carries only \
            small packets; or a driver gets the checksums inside a tunnel wrong. The agent sends packets to three peers, \
            small and at the pods' MTU, and on a loss to those nodes' own addresses too. The loss of one peer among others \
            that answer is only information here; `nodetend fleet` joins the nodes' results.",
    fix: "Open the port, correct the MTU or switch the offload off, as the finding says.",
    repair: None,
    explained_by: &[
        "network.cni-config",
        "network.uplink",
        "network.node-address",
        "network.subnet-env",
        "network.flanneld",
        "network.cni-agent",
        "network.vxlan-address",
        "network.vtep-mac",
        "network.peer-routes",
        "network.mtu",
        "network.firewall",
        "network.conntrack",
        "network.neighbours",
    ],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let paths = snapshot.paths.need()?;
    let judged = Judged::of(snapshot, paths);
    let losses: BTreeSet<_> = judged.lost.iter().filter_map(|path| path.flow.loss()).collect();
    let severity = severity(&judged);
    let mut findings = Vec::new();
    for loss in losses {
        let mut lost = judged.lost.clone();
        lost.retain(|path| path.flow.loss() == Some(loss));
        findings.push(finding(severity, &lost, &judged).beyond(Beyond::Paths(report(&judged))));
    }
    if let Some(first) = findings.first().filter(|finding| finding.is_problem()) {
        if snapshot.shutting_down() {
            return unknown(format!("{}, but the node is shutting down", first.summary));
        }
        if flannel::in_use(snapshot).is_ok() && !judged.lost.iter().any(|path| path.has_answered) {
            flannel::wait_for_start(snapshot, &first.summary)?;
        }
    }
    if findings.is_empty() && judged.flowing.is_empty() {
        return skipped(no_answer(&judged));
    }
    Ok(findings)
}

fn no_answer(judged: &Judged<'_>) -> String {
    match judged.excused.first() {
        Some(path) => format!("no peer answers; {} {}", path.peer(), path.excuse().unwrap_or_default()),
        None => "no peer answers, but this site or a network policy may drop the probes".into(),
    }
}

fn severity(judged: &Judged<'_>) -> Severity {
    let lost = &judged.lost;
    match lost[..] {
        [only] if only.flow == Flow::Silent && only.has_answered => Severity::Info,
        [_] if judged.flowing.is_empty() => Severity::Warning,
        [] | [_] => Severity::Info,
        _ if judged.flowing.is_empty() && lost.iter().all(|path| is_total(path)) => Severity::Critical,
        _ if lost.len() >= judged.flowing.len() => Severity::Warning,
        _ => Severity::Info,
    }
}

fn is_total(path: &Path) -> bool {
    path.flow.loss().is_some_and(Loss::is_total)
}

fn report(judged: &Judged<'_>) -> PathReport {
    let lost = judged.lost.iter().filter_map(|path| {
        Some(LostPath {
            peer: path.key(),
            loss: path.flow.loss()?,
        })
    });
    PathReport {
        reached: judged.flowing.iter().map(|path| path.key()).collect(),
        lost: lost.collect(),
    }
}

/// `lost` holds paths with the same kind of loss.
fn finding(severity: Severity, lost: &[&Path], judged: &Judged<'_>) -> Finding {
    let first = lost[0];
    let peers = list(lost.iter().map(|path| path.peer()));
    let (subject, fault, fix) = describe(first, &peers);
    let place = match (judged.flowing.is_empty(), judged.lost.len()) {
        (true, 1) => "the fault is on one of the two nodes, or between them".into(),
        (true, _) => "no peer is spared, so the fault is on this node or its link".into(),
        (false, _) => format!(
            "the way to {} works, so the fault is not on this node alone",
            list(judged.flowing.iter().map(|path| path.peer()))
        ),
    };
    let addresses: Vec<_> = lost.iter().map(|path| path.to.address).collect();
    Finding::new(severity, subject, format!("{fault}; {place}"))
        .with("probed", addresses)
        .fix(fix)
}

/// The subject, the fault and its fix.
fn describe(path: &Path, peers: &str) -> (&'static str, String, String) {
    match (path.flow, &path.to.way) {
        (Flow::Silent, _) if path.to.underlay.is_none() => (
            "pod network",
            format!("no answer from {peers} along the pod network"),
            "# see that those nodes are on, and that the pod network's packets pass between the nodes".into(),
        ),
        (Flow::Flows | Flow::Silent, way) => {
            let closed = match way {
                Way::Tunnel { port, .. } => format!(", and that UDP {port} is open between them"),
                _ => String::new(),
            };
            (
                "underlay",
                format!("no answer from {peers}, neither along the pod network nor at the node's own address"),
                format!("# see that those nodes are on, that the network between the nodes works{closed}"),
            )
        }
        (Flow::OnlyUnderlay { .. }, Way::Tunnel { device, port, .. }) => (
            "tunnel",
            format!("no answer from {peers} through {device}, although the nodes reach each other: UDP {port} is lost"),
            format!("# open UDP {port} between the nodes, in their firewalls and in any security group"),
        ),
        (Flow::OnlyUnderlay { .. }, _) => (
            "pod network",
            format!("no answer from {peers} along the pod network, although the nodes reach each other"),
            "# let the CNI's tunnel pass between the nodes; without one, the network has to accept pod addresses"
                .into(),
        ),
        (Flow::TooLarge { largest, underlay }, _) => {
            let below = match underlay {
                Some(limit) => format!("the network between the nodes carries only {limit}"),
                None => "no such limit shows between the nodes' own addresses".into(),
            };
            let mtu = path.to.mtu;
            (
                "MTU",
                format!("packets over {largest} bytes to {peers} are lost, and pods have MTU {mtu}: {below}"),
                format!("# raise the path's MTU; or set the pod network's to {largest}, and recreate the pods"),
            )
        }
        (Flow::BadChecksums, way) => {
            let device = match way {
                Way::Tunnel { device, .. } => device,
                _ => "the tunnel",
            };
            (
                "checksum offload",
                format!(
                    "UDP through {device} reaches {peers} only without a checksum, so checksum offload is at fault"
                ),
                format!("ethtool -K {} tx-checksum-ip-generic off", shell(device)),
            )
        }
    }
}
