//! Whether cluster DNS answers the pods here, and what the kubelet hands them from resolv.conf.

use std::net::IpAddr;

use crate::checks::{Check, Verdict};
use crate::facts::network::costly_checks;
use crate::facts::network::{cni, service_faults};
use crate::model::{
    Beyond, Finding, NoVerdict, ResolvConf, ServiceAnswer, Severity, Snapshot, UPSTREAM_RESOLV_CONF, link_local,
};
use crate::text::{count, list};

pub const CHECK: Check = Check {
    id: costly_checks::DNS,
    title: "Pods on this node cannot look up names",
    symptom: "Lookups fail on one node with `i/o timeout` or `bad address`; CoreDNS crashes there with `Loop detected`; or \
              pods get the Event `DNSConfigForming`.",
    cause: "The way to cluster DNS is cut, or the kubelet hands pods a resolv.conf that cannot work for them, such as \
            systemd-resolved's with 127.0.0.53. The agent asks the kubelet's `clusterDNS` for the name of the `kubernetes` \
            Service, from inside a running pod. A fault of cluster DNS itself is only information on a node, and a problem in \
            `nodetend fleet`.",
    fix: "Mend what the finding names. For a loopback stub, point the kubelet's `resolvConf` at the real servers.",
    repair: None,
    explained_by: &[
        "network.cni-config",
        "network.uplink",
        "network.node-address",
        "network.cni-agent",
        "network.vxlan-address",
        "network.vtep-mac",
        "network.peer-routes",
        "network.bridge-address",
        "network.bridge",
        "network.pod-address",
        "network.pod-links",
        "network.forwarding",
        "network.firewall",
        "network.conntrack",
        "network.neighbours",
        "network.reachability",
        "network.services",
    ],
    run,
};

/// The kubelet's limits.
const MAX_SERVERS: usize = 3;
const MAX_DOMAINS: usize = 32;
const MAX_SEARCH_BYTES: usize = 2048;
/// The kubelet puts these before the node's.
const CLUSTER_DOMAINS: usize = 3;

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let file = snapshot.resolv_conf.seen();
    let mut findings: Vec<_> = file.into_iter().flat_map(of_file).collect();
    match of_probe(snapshot) {
        Ok(finding) => findings.extend(finding),
        Err(NoVerdict::Skipped(_)) if file.is_some() => {}
        Err(_) if findings.iter().any(Finding::is_problem) => {}
        Err(why) => return Err(why),
    }
    Ok(findings)
}

fn of_probe(snapshot: &Snapshot) -> Result<Option<Finding>, NoVerdict> {
    let probe = snapshot.services.need()?.dns.need()?;
    let subject = probe.address.to_string();
    let is_cache = link_local(probe.address);
    let called = format!(
        "{} at {subject}",
        if is_cache {
            "the node's DNS cache"
        } else {
            "cluster DNS"
        }
    );
    let of_cluster =
        |summary| Finding::new(Severity::Info, &subject, summary).beyond(Beyond::Cluster(Severity::Warning));
    Ok(match &probe.answer {
        ServiceAnswer::Good if probe.deaf.is_empty() => None,
        ServiceAnswer::Good => {
            let summary = format!(
                "{called} loses some queries: there is no answer at {}, which it counts as ready",
                list(&probe.deaf)
            );
            Some(of_cluster(summary))
        }
        ServiceAnswer::None(silence) => Some(service_faults::finding(snapshot, probe, silence, &called)?),
        ServiceAnswer::Error { code, name } => Some(of_cluster(format!("{called} answers with {code} for {name}"))),
        ServiceAnswer::NoSuchName(name) => {
            let advice = "# give the kubelet the clusterDomain and the clusterDNS that the cluster's DNS has";
            Some(
                Finding::new(
                    Severity::Warning,
                    &subject,
                    format!("{called} does not know {name}, which has the kubelet's clusterDomain"),
                )
                .fix(advice),
            )
        }
    })
}

fn of_file(file: &ResolvConf) -> Vec<Finding> {
    let path = &file.path;
    let mut findings: Vec<_> = loopback(file).into_iter().collect();
    if file.servers.len() > MAX_SERVERS {
        let summary = format!(
            "{path} has {}; pods that use the node's DNS get only the first {MAX_SERVERS}",
            count(file.servers.len(), "name server")
        );
        findings
            .push(Finding::new(Severity::Info, "name servers", summary).fix(format!("# shorten the list in {path}")));
    }
    if file.search.len() + CLUSTER_DOMAINS > MAX_DOMAINS || file.search.join(" ").len() > MAX_SEARCH_BYTES {
        let summary = format!(
            "{path} has {}; with the cluster's own that is more than the kubelet hands to a pod",
            count(file.search.len(), "search domain")
        );
        let advice = format!("# shorten the list in {path}");
        findings.push(Finding::new(Severity::Warning, "search domains", summary).fix(advice));
    }
    findings
}

fn loopback(file: &ResolvConf) -> Option<Finding> {
    let used = &file.servers[..file.servers.len().min(MAX_SERVERS)];
    let is_loopback = |server: &&String| server.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let stubs: Vec<_> = used.iter().filter(is_loopback).collect();
    if stubs.is_empty() {
        return None;
    }
    let severity = if stubs.len() == used.len() {
        Severity::Warning
    } else {
        Severity::Info
    };
    let summary = format!(
        "the kubelet hands {} from {} to pods that use the node's DNS, such as CoreDNS; in a pod that is the pod itself",
        list(stubs),
        file.path
    );
    let better = if file.has_upstream_file {
        UPSTREAM_RESOLV_CONF
    } else {
        "a file with the real name servers"
    };
    let advice = format!("# set resolvConf in the kubelet's config to {better}, restart it, and recreate those pods");
    Some(Finding::new(severity, &file.path, summary).fix(advice))
}
