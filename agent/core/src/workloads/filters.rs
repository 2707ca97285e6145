//! The scheduler's filters, as pure functions. Each returns why a Node is rejected, as a predicate of that Node.

use std::collections::BTreeMap;

use super::node::SchedulingNode;
use super::pod::{PodAffinityTerm, Resources, SchedulingPod, SpreadConstraint};
use super::reader::PersistentVolume;
use crate::model::Severity;
use crate::model::selector::find_label_mismatch;
use crate::text::bytes;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub type Rejection = Result<(), String>;

/// A pod that is bound to a Node, or is assumed to be, with that Node's value of one topology key.
pub struct LocatedPod<'a> {
    pub pod: &'a SchedulingPod,
    pub domain: String,
}

pub fn filter_by_node_affinity(pod: &SchedulingPod, node: &SchedulingNode) -> Rejection {
    let affinity = pod.spec.affinity.node.required.as_ref();
    find_label_mismatch(&pod.spec.node_selector, affinity, node.name(), &node.metadata.labels).map_or(Ok(()), Err)
}

pub fn filter_by_taints(pod: &SchedulingPod, node: &SchedulingNode) -> Rejection {
    match node.spec.taints.iter().find(|taint| !pod.tolerates(taint)) {
        Some(taint) => Err(format!("has the untolerated taint {}:{}", taint.key, taint.effect)),
        None => Ok(()),
    }
}

/// `volumes` holds the name of each PersistentVolumeClaim with its volume.
pub fn filter_by_volumes(volumes: &[(String, PersistentVolume)], node: &SchedulingNode) -> Rejection {
    for (claim, volume) in volumes {
        if let Some(required) = &volume.spec.node_affinity.required
            && !required.matches(node.name(), &node.metadata.labels)
        {
            return Err(format!("cannot attach the volume of PersistentVolumeClaim {claim}"));
        }
    }
    Ok(())
}

/// Why `pod` would not run on `node` although the scheduler, which knows neither findings nor registries, may bind it.
pub fn find_hazard(pod: &SchedulingPod, node: &SchedulingNode, unpullable_images: &[String]) -> Option<String> {
    if let Some((check, Severity::Critical)) = node.find_worst_finding() {
        return Some(format!("has a critical {check} finding and is not cordoned"));
    }
    pod.list_containers().find_map(|container| {
        let image = &container.image;
        match (container.image_pull_policy.as_str(), unpullable_images.contains(image)) {
            ("Never", _) if !node.has_image(image) => {
                Some(format!("lacks the image {image}, and imagePullPolicy is Never"))
            }
            ("Never", _) | (_, false) => None,
            (policy, true) => (policy == "Always" || !node.has_image(image))
                .then(|| format!("has to pull the image {image}, and its registry does not serve it")),
        }
    })
}

fn format_quantity(resource: &str, thousandths: u64) -> String {
    match resource {
        "cpu" => format!("{thousandths}m"),
        "memory" | "ephemeral-storage" => bytes(thousandths / 1000),
        _ => (thousandths / 1000).to_string(),
    }
}

/// What the pods on one Node, bound or assumed, leave to a further pod.
#[derive(Default)]
pub struct NodeUsage {
    requested: Resources,
    /// The pods that have host ports or a required anti-affinity. The others are not kept, to save memory.
    exclusive_pods: Vec<SchedulingPod>,
}

impl NodeUsage {
    pub fn add_pod(&mut self, pod: &SchedulingPod) {
        self.requested.add(&pod.sum_requests());
        if pod.list_host_ports().next().is_some() || !pod.spec.affinity.anti_pod.required.is_empty() {
            self.exclusive_pods.push(pod.clone());
        }
    }
}

/// A resource of which the pods in `usage` request more than `node` has. A starting kubelet kills pods until they fit.
pub fn find_overcommitment(node: &SchedulingNode, usage: &NodeUsage) -> Option<String> {
    // The kubelet ignores a resource that its Node does not list.
    node.status.allocatable.0.iter().find_map(|(resource, &allocatable)| {
        let requested = usage.requested.get(resource);
        (requested > allocatable).then(|| {
            let [requested, allocatable] = [requested, allocatable].map(|amount| format_quantity(resource, amount));
            format!("the pods request {requested} of {resource}, and the Node has {allocatable}")
        })
    })
}

pub fn filter_by_usage(pod: &SchedulingPod, node: &SchedulingNode, usage: &NodeUsage) -> Rejection {
    for resident in &usage.exclusive_pods {
        let is_taken = |port| resident.list_host_ports().any(|taken| taken.conflicts_with(port));
        if let Some(port) = pod.list_host_ports().find(|port| is_taken(port)) {
            return Err(format!("has host port {} in use", port.host_number));
        }
        let mut terms = resident.spec.affinity.anti_pod.required.iter();
        if terms.any(|term| term.selects(&resident.metadata.namespace, pod)) {
            return Err(format!("runs {}, whose pod anti-affinity excludes it", resident.id()));
        }
    }
    for (resource, amount) in pod.sum_requests().0 {
        let available = node
            .status
            .allocatable
            .get(&resource)
            .saturating_sub(usage.requested.get(&resource));
        if amount > available {
            let [amount, available] = [amount, available].map(|quantity| format_quantity(&resource, quantity));
            return Err(format!(
                "has insufficient {resource} ({amount} requested, {available} available)"
            ));
        }
    }
    Ok(())
}

/// `selected` are the pods that `term` selects.
pub fn filter_by_anti_affinity(term: &PodAffinityTerm, selected: &[LocatedPod], node: &SchedulingNode) -> Rejection {
    let domain = node.get_label(&term.topology_key);
    match selected.iter().find(|other| Some(other.domain.as_str()) == domain) {
        Some(other) => Err(format!("violates the pod anti-affinity with {}", other.pod.id())),
        None => Ok(()),
    }
}

/// `selected` are the pods that `term` selects. The first pod of a group that selects itself may go to any domain.
pub fn filter_by_affinity(
    pod: &SchedulingPod,
    term: &PodAffinityTerm,
    selected: &[LocatedPod],
    node: &SchedulingNode,
) -> Rejection {
    let is_first_of_group = selected.is_empty() && term.selects(&pod.metadata.namespace, pod);
    match node.get_label(&term.topology_key) {
        Some(domain) if is_first_of_group || selected.iter().any(|other| other.domain == domain) => Ok(()),
        _ => Err(format!("does not satisfy the pod affinity on {}", term.topology_key)),
    }
}

/// `eligible_nodes` are the Nodes whose domains count for the skew; unless `are_all_nodes`, there may be others.
pub fn filter_by_spread(
    constraint: &SpreadConstraint,
    selected: &[LocatedPod],
    eligible_nodes: &[&SchedulingNode],
    are_all_nodes: bool,
    node: &SchedulingNode,
) -> Rejection {
    let key = &constraint.topology_key;
    let domains = eligible_nodes.iter().filter_map(|eligible| eligible.get_label(key));
    let mut pod_counts: BTreeMap<&str, usize> = domains.map(|domain| (domain, 0)).collect();
    for other in selected {
        pod_counts.entry(&other.domain).and_modify(|count| *count += 1);
    }
    let may_have_empty_domain = pod_counts.len() < constraint.min_domains || !are_all_nodes && key == HOSTNAME_LABEL;
    let minimum = pod_counts.values().min().filter(|_| !may_have_empty_domain);
    let limit = minimum.unwrap_or(&0) + constraint.max_skew;
    match node.get_label(key).and_then(|domain| pod_counts.get(domain)) {
        Some(count) if *count < limit => Ok(()),
        _ => Err(format!("violates the topology spread constraint on {key}")),
    }
}
