//! Rules of the node's firewall that drop what the cluster needs.

use crate::checks::{Check, Verdict};
use crate::facts::firewall::{KUBE_PROXY, advice};
use crate::facts::network::costly_checks;
use crate::facts::network::{cni, flannel, paths, service_faults};
use crate::model::{Backend, Dropped, Finding, Firewall, Part, Severity, Snapshot, Traffic, skipped};
use crate::plans::network::restart_flannel;
use crate::text::list;

pub const CHECK: Check = Check {
    id: costly_checks::FIREWALL,
    title: "The node's firewall drops traffic that the cluster needs",
    symptom: "Pods reach nothing beyond their node, or nothing outside the cluster; or `kubectl logs` fails with `dial tcp \
              …:10250: no route to host`.",
    cause: "Docker, ufw or firewalld has set the FORWARD policy to DROP, or closed the tunnel's or the kubelet's port; a reload \
            has removed the masquerading; or kube-proxy has rules in both iptables-legacy and nft. nodetend lists the rules \
            with the node's own tools, and follows a packet through them. It reports only a drop that is certain, so an ipset \
            or a rate limit that might let the packet pass keeps it quiet. It never changes a rule.",
    fix: "Allow the traffic, with the tool that keeps the firewall.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let firewall = snapshot.firewall.need()?;
    let mut findings: Vec<Finding> = Vec::new();
    for dropped in firewall.dropped.iter().filter(|dropped| !is_refuted(snapshot, dropped)) {
        let finding = of_drop(firewall, dropped);
        if findings.iter().all(|other| other.subject != finding.subject) {
            findings.push(finding);
        }
    }
    findings.extend(unmasqueraded(snapshot, firewall));
    if let Some(first) = findings.first()
        && flannel::in_use(snapshot).is_ok()
        && !matches!(
            firewall.dropped.first(),
            Some(Dropped {
                traffic: Traffic::Tunnel { .. } | Traffic::Kubelet { .. },
                ..
            })
        )
    {
        // flanneld writes rules that let pod traffic through, and that masquerade it.
        flannel::wait_for_start(snapshot, &first.summary)?;
    }
    findings.extend(split(firewall));
    if !findings.iter().any(Finding::is_problem) && !firewall.unread.is_empty() {
        return skipped(firewall.unread.join("; "));
    }
    Ok(findings)
}

/// A packet that has come through counts for more than a reading of the rules.
fn is_refuted(snapshot: &Snapshot, dropped: &Dropped) -> bool {
    match dropped.traffic {
        Traffic::Tunnel { peer, .. } => paths::is_answered_from(snapshot, peer),
        Traffic::OtherTunnel { .. } => !paths::loses_only_the_pod_network(snapshot),
        // A cache on the node may have made the queries needless.
        Traffic::Pods { part: Part::Dns, .. } | Traffic::RoutedPods => !service_faults::stops_only_pods(snapshot),
        Traffic::Pods { .. } | Traffic::Kubelet { .. } => false,
    }
}

fn of_drop(firewall: &Firewall, dropped: &Dropped) -> Finding {
    let (severity, subject, traffic) = match &dropped.traffic {
        Traffic::Pods { network, part } => {
            let traffic = match part {
                Part::All => "pod traffic",
                Part::Tcp => "TCP between pods",
                Part::Dns => "the DNS queries of pods",
            };
            (Severity::Critical, network.to_string(), traffic.into())
        }
        Traffic::Tunnel { port, incoming, .. } => {
            let peers = firewall.dropped.iter().filter_map(|other| match other.traffic {
                Traffic::Tunnel {
                    peer, incoming: way, ..
                } if way == *incoming => Some(peer),
                _ => None,
            });
            let direction = if *incoming { "from" } else { "to" };
            let traffic = format!("the tunnel's UDP {port} {direction} {}", list(peers));
            (Severity::Critical, format!("UDP {port}"), traffic)
        }
        Traffic::RoutedPods => (Severity::Critical, "pods".into(), "pod traffic".into()),
        Traffic::OtherTunnel { port } => (
            Severity::Critical,
            format!("UDP {port}"),
            format!("the tunnel's UDP {port}"),
        ),
        Traffic::Kubelet { port } => {
            let traffic = format!("TCP {port}, which `kubectl logs` and `exec` need");
            (Severity::Warning, format!("TCP {port}"), traffic)
        }
    };
    let owner = dropped
        .stop
        .owner
        .as_ref()
        .map(|owner| format!("; it is probably {owner}'s"));
    let summary = format!("{} drops {traffic}{}", dropped.stop.place(), owner.unwrap_or_default());
    Finding::new(severity, subject, summary)
        .with("owner", &dropped.stop.owner)
        .fixes(advice::to_allow(dropped))
}

fn unmasqueraded(snapshot: &Snapshot, firewall: &Firewall) -> Option<Finding> {
    let range = firewall.unmasqueraded.first()?;
    let is_felt = service_faults::stops_only_pods(snapshot);
    // flanneld puts its rules back by itself, sooner than a probe gives up.
    if !is_felt
        && firewall
            .unmasqueraded_since
            .is_some_and(|since| snapshot.unsettled(since))
    {
        return None;
    }
    let severity = if is_felt { Severity::Critical } else { Severity::Warning };
    let summary =
        format!("no rule masquerades {range}, although flanneld is meant to; pods reach nothing outside the cluster");
    Some(Finding::new(severity, "masquerading", summary).fix(restart_flannel::command(snapshot)))
}

fn split(firewall: &Firewall) -> Option<Finding> {
    let users_of = |wanted| {
        let users = firewall.users.iter().filter(move |(_, backend)| *backend == wanted);
        users.map(|(user, _)| user.as_str()).collect::<Vec<_>>()
    };
    let (legacy, nft) = (users_of(Backend::IptablesLegacy), users_of(Backend::IptablesNft));
    if legacy.is_empty() || nft.is_empty() {
        return None;
    }
    let (severity, effect) = if legacy.contains(&KUBE_PROXY) && nft.contains(&KUBE_PROXY) {
        (
            Severity::Warning,
            "the set that is no longer kept sends Services to pods that are gone",
        )
    } else {
        (Severity::Info, "a packet has to pass both")
    };
    let summary = format!(
        "iptables-legacy has rules of {}, and iptables-nft has rules of {}; {effect}",
        list(legacy),
        list(nft)
    );
    let advice = "# have the node and every pod use one of the two, then drain and reboot the node to empty the other";
    Some(Finding::new(severity, "iptables backends", summary).fix(advice))
}
