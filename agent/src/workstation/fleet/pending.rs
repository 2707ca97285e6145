//! Why pods are Pending.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::FleetReport;
use super::nodes::Survey;
use crate::cluster::Api;
use crate::cluster::objects::{PodObject, objects};
use crate::model::{Finding, Severity, age};
use crate::text::{count, list, redact, shorten};
use crate::workstation::paging::each;

/// The kubelet keeps trying, so an error older than this has gone away.
const RECENT: Duration = Duration::from_mins(15);

objects! {
    Event { involved_object: Involved, message: String, last_timestamp: Option<Timestamp> }
    Involved { uid: String }
}

/// Parts of the CNI's error texts, and the check that explains each.
const SANDBOX_ERRORS: [(&str, &str); 4] = [
    ("already has an IP address different from", "network.bridge-address"),
    ("no IP addresses available in range set", "network.ip-leases"),
    ("subnet.env", "network.subnet-env"),
    ("cni plugin not initialized", "network.cni-config"),
];

const PENDING_PODS: &str = "/api/v1/pods?fieldSelector=status.phase%3DPending";
const SANDBOX_EVENTS: &str = "/api/v1/events?fieldSelector=reason%3DFailedCreatePodSandBox";

/// A pod that the scheduler has not refused, and that has no sandbox yet.
struct Unstarted {
    name: String,
    node: String,
}

pub async fn explain(api: &Api, report: &mut FleetReport, nodes: &Survey, now: Timestamp) {
    let mut unstarted = HashMap::new();
    let sort_pod = |pod: PodObject| {
        if nodes
            .selected
            .as_ref()
            .is_some_and(|names| !names.contains(&pod.spec.node_name))
        {
            return;
        }
        let name = format!("{}/{}", pod.metadata.namespace, pod.metadata.name);
        for condition in &pod.status.conditions {
            if condition.kind == "PodScheduled" && condition.reason == "Unschedulable" {
                unschedulable(report, nodes, &name, &condition.message);
                return;
            }
            if condition.kind == "PodReadyToStartContainers" && condition.status == "True" {
                return;
            }
        }
        let node = pod.spec.node_name;
        unstarted.insert(pod.metadata.uid, Unstarted { name, node });
    };
    let listed = each(api, PENDING_PODS, "Pending pods", sort_pod).await;
    if report.optional("Pending pods", listed).is_none() || unstarted.is_empty() {
        return;
    }
    let match_event = |event: Event| {
        let recent = event.last_timestamp.is_none_or(|at| age(now, at) < RECENT);
        if recent && let Some(pod) = unstarted.remove(&event.involved_object.uid) {
            no_sandbox(report, nodes, &pod, &event.message);
        }
    };
    let listed = each(api, SANDBOX_EVENTS, "Events", match_event).await;
    report.optional("sandbox errors", listed);
}

fn no_sandbox(report: &mut FleetReport, nodes: &Survey, pod: &Unstarted, message: &str) {
    let error = message.rsplit("(add): ").next().unwrap_or(message);
    let mut detail = format!("on {}: {}", pod.node, shorten(&redact(error), 300));
    if let Some(fault) = nodes.network_faults.get(&pod.node) {
        detail = format!("{detail}; the agent there finds {fault}");
    }
    let finding = Finding::new(Severity::Critical, &pod.name, detail);
    match SANDBOX_ERRORS.iter().find(|(text, _)| message.contains(text)) {
        Some((_, check)) => {
            let title = format!("Pods get no sandbox, with the error of {check}");
            report.add(
                "fleet.sandbox",
                &title,
                finding.fix(format!("nodetend explain {check}")),
            );
        }
        None => report.add("fleet.sandbox", "Pods get no sandbox", finding),
    }
}

fn unschedulable(report: &mut FleetReport, nodes: &Survey, pod: &str, message: &str) {
    let reasons = message.split(" preemption:").next().unwrap_or_default().trim();
    let finding = || Finding::new(Severity::Warning, pod, shorten(reasons, 300));
    let full = reasons.contains("Too many pods") || reasons.contains("Insufficient pods");
    // From 1.35 the scheduler no longer names the taint.
    let tainted =
        reasons.contains("disk-pressure") || reasons.contains("untolerated taint(s)") && !nodes.disk_tainted.is_empty();
    if full {
        let limits = list(
            nodes
                .pod_limits
                .iter()
                .map(|(limit, nodes)| format!("{limit} on {}", count(*nodes, "node"))),
        );
        report.add(
            "fleet.pod-limit",
            &format!("Pods are Pending because nodes are at their pod limit ({limits})"),
            finding().fix("nodetend explain capacity.pods"),
        );
    }
    if tainted {
        let title = format!(
            "Pods are Pending on the disk-pressure taint of {}",
            list(&nodes.disk_tainted)
        );
        report.add("fleet.disk-taint", &title, finding().fix("nodetend explain disk.taint"));
    }
    if !full && !tainted {
        let title = if reasons.contains("PersistentVolumeClaim") {
            "Pods are Pending on their claims"
        } else {
            "Pods are Pending for other reasons"
        };
        report.add("fleet.unschedulable", title, finding());
    }
}
