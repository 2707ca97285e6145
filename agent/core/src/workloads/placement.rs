//! Assigns replacement pods to Nodes one after another, reading only as much of the cluster as that takes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::filters::{self, LocatedPod, NodeUsage, Rejection};
use super::node::SchedulingNode;
use super::pod::{PodAffinityTerm, SchedulingPod, SpreadConstraint};
use super::reader::{ClusterReader, MAX_LISTED_PODS, PersistentVolume, PodQuery, ReadError};
use crate::model::selector::{LabelSelector, Requirement};
use crate::model::{DISK_PRESSURE_TAINT, keys};
use crate::text::count;

/// An agent never lists all Nodes: it makes at most `MAX_NODE_LISTS` lists of this length for one assessment.
const MAX_NODES_PER_LIST: usize = 100;
const MAX_NODE_LISTS: usize = 3;
/// The most Nodes that are read by name for their topology labels, and the most whose pods are listed.
const MAX_NODE_READS: usize = 100;
/// The taints that the node's fault has caused, and that its repair removes.
const TAINTS_OF_FAULT: [&str; 3] = [
    DISK_PRESSURE_TAINT,
    "node.kubernetes.io/network-unavailable",
    keys::TAINT,
];

/// A pod to be replaced, with what its controller and its volumes add to its own constraints.
pub struct Replacement<'a> {
    pub pod: &'a SchedulingPod,
    /// The name of each PersistentVolumeClaim, with its volume.
    pub volumes: Vec<(String, PersistentVolume)>,
    /// Why it can run on its present node only.
    pub pin: Option<String>,
}

pub struct Placement<'a, R> {
    reader: &'a R,
    /// Whether the own node is cordoned for a drain. Otherwise it is the first candidate.
    is_drain: bool,
    pub is_own_node_tainted: bool,
    /// The UIDs of the pods that are evicted.
    evicted_uids: BTreeSet<&'a str>,
    unpullable_images: Vec<String>,
    nodes: BTreeMap<String, Rc<SchedulingNode>>,
    /// Each selector that was listed, with whether its list was complete.
    node_lists: Vec<(LabelSelector, bool)>,
    node_read_count: usize,
    usages: BTreeMap<String, NodeUsage>,
    pod_lists: Vec<(PodQuery, Rc<Vec<SchedulingPod>>)>,
    /// The replacements placed so far, each with its Node's name.
    assigned: Vec<(&'a SchedulingPod, String)>,
}

impl<'a, R: ClusterReader> Placement<'a, R> {
    pub async fn new(reader: &'a R, is_drain: bool, evicted: &[&'a SchedulingPod]) -> Result<Self, ReadError> {
        let mut placement = Self {
            reader,
            is_drain,
            is_own_node_tainted: false,
            evicted_uids: evicted.iter().map(|pod| pod.metadata.uid.as_str()).collect(),
            unpullable_images: Vec::new(),
            nodes: BTreeMap::new(),
            node_lists: Vec::new(),
            node_read_count: 0,
            usages: BTreeMap::new(),
            pod_lists: Vec::new(),
            assigned: Vec::new(),
        };
        if is_drain {
            let containers = evicted.iter().flat_map(|pod| pod.list_containers());
            let images = containers
                .filter(|container| container.image_pull_policy != "Never")
                .map(|container| container.image.clone());
            placement.unpullable_images = reader.list_unpullable_images(images.collect()).await;
        }
        if let Some(mut own) = reader.find_node(reader.node_name()).await? {
            let taints_of_fault = own
                .spec
                .taints
                .extract_if(.., |taint| TAINTS_OF_FAULT.contains(&taint.key.as_str()));
            placement.is_own_node_tainted = taints_of_fault.count() > 0;
            placement.nodes.insert(own.name().into(), Rc::new(own));
        }
        Ok(placement)
    }

    /// Reserves room for the replacement on a healthy Node. The inner `Err` says why there is none.
    pub async fn assign(&mut self, replacement: &Replacement<'a>) -> Result<Rejection, ReadError> {
        let own_name = self.reader.node_name();
        if self.is_drain
            && let Some(pin) = &replacement.pin
        {
            return Ok(Err(pin.clone()));
        }
        let are_all_nodes = self.load_nodes(build_node_selector(replacement)).await?;
        let mut candidates: Vec<_> = self.nodes.values().cloned().collect();
        candidates.retain(|node| {
            if node.name() == own_name {
                !self.is_drain
            } else {
                replacement.pin.is_none()
            }
        });
        // A pod that is evicted without a drain is broken or about to be evicted anyway, so any chance is a gain.
        if self.is_drain {
            for node in &candidates {
                if let Some(hazard) = filters::find_hazard(replacement.pod, node, &self.unpullable_images)
                    && self.filter_node(replacement, node, are_all_nodes).await?.is_ok()
                {
                    return Ok(Err(format!("the scheduler may choose {}, which {hazard}", node.name())));
                }
            }
        }
        candidates.sort_by_key(|node| node.name() != own_name);
        let mut rejections = Vec::new();
        for node in candidates {
            let rejection = match self.filter_by_health(&node) {
                Ok(()) => self.filter_node(replacement, &node, are_all_nodes).await?,
                unhealthy => unhealthy,
            };
            let Err(reason) = rejection else {
                self.usages
                    .entry(node.name().into())
                    .or_default()
                    .add_pod(replacement.pod);
                self.assigned.push((replacement.pod, node.name().into()));
                return Ok(Ok(()));
            };
            rejections.push((node.name().to_owned(), reason));
        }
        Ok(Err(summarize_rejections(&rejections, are_all_nodes)))
    }

    /// The own node's findings are what the plan repairs.
    fn filter_by_health(&self, node: &SchedulingNode) -> Rejection {
        if node.name() == self.reader.node_name() {
            return Ok(());
        }
        if let Some(condition) = node.find_problem_condition() {
            return Err(format!("has the condition {condition}"));
        }
        match node.find_worst_finding() {
            Some((check, severity)) => Err(format!("has a {} {check} finding", severity.name())),
            None => Ok(()),
        }
    }

    async fn filter_node(
        &mut self,
        replacement: &Replacement<'a>,
        node: &SchedulingNode,
        are_all_nodes: bool,
    ) -> Result<Rejection, ReadError> {
        let pod = replacement.pod;
        let is_own = node.name() == self.reader.node_name();
        let rejection = match node.find_unavailability() {
            Some(reason) => Err(reason.into()),
            // A DaemonSet's pod tolerates the taint that goes with a cordon, and returns to its own node.
            None if node.spec.unschedulable && !(is_own && is_daemon(pod)) => Err("is cordoned".into()),
            None => filters::filter_by_node_affinity(pod, node)
                .and_then(|()| filters::filter_by_taints(pod, node))
                .and_then(|()| filters::filter_by_volumes(&replacement.volumes, node)),
        };
        if rejection.is_err() {
            return Ok(rejection);
        }
        let mut rejection = match self.load_usage(node.name()).await? {
            Some(usage) => filters::filter_by_usage(pod, node, usage),
            None => Err("was not examined".into()),
        };
        for term in &pod.spec.affinity.anti_pod.required {
            if rejection.is_ok() {
                rejection = self.filter_by_term(pod, term, node, false).await?;
            }
        }
        for term in &pod.spec.affinity.pod.required {
            if rejection.is_ok() {
                rejection = self.filter_by_term(pod, term, node, true).await?;
            }
        }
        for constraint in &pod.spec.topology_spread_constraints {
            if rejection.is_ok() && constraint.when_unsatisfiable == "DoNotSchedule" {
                rejection = self.filter_by_constraint(pod, constraint, node, are_all_nodes).await?;
            }
        }
        Ok(rejection)
    }

    async fn filter_by_term(
        &mut self,
        pod: &SchedulingPod,
        term: &PodAffinityTerm,
        node: &SchedulingNode,
        is_affinity: bool,
    ) -> Result<Rejection, ReadError> {
        let namespace = &pod.metadata.namespace;
        let is_own_namespace = term.namespaces.is_empty() && term.namespace_selector.is_none();
        let matching = match term.label_selector.clone() {
            Some(selector) => {
                let namespace = is_own_namespace.then(|| namespace.clone());
                self.load_pods(PodQuery::Matching { namespace, selector }).await?
            }
            None => Rc::default(),
        };
        let is_selected = |other: &SchedulingPod| term.selects(namespace, other);
        if !is_affinity {
            let selected = self.locate_pods(&matching, &term.topology_key, is_selected).await?;
            return Ok(filters::filter_by_anti_affinity(term, &selected, node));
        }
        let is_leaving_partner = |other: &&SchedulingPod| {
            is_selected(other) && self.is_evicted(other) && other.metadata.uid != pod.metadata.uid
        };
        let leaving_partner = matching.iter().find(is_leaving_partner);
        let mut selected = self.locate_pods(&matching, &term.topology_key, is_selected).await?;
        selected.retain(|other| !self.is_evicted(other.pod));
        Ok(match leaving_partner {
            Some(_) if node.name() == self.reader.node_name() => Ok(()),
            // Pods leave in waves, so a partner that is still here would hold the replacement to this node.
            Some(partner) if selected.is_empty() => {
                Err(format!("does not satisfy the pod affinity with {}", partner.id()))
            }
            _ => filters::filter_by_affinity(pod, term, &selected, node),
        })
    }

    async fn filter_by_constraint(
        &mut self,
        pod: &SchedulingPod,
        constraint: &SpreadConstraint,
        node: &SchedulingNode,
        are_all_nodes: bool,
    ) -> Result<Rejection, ReadError> {
        let Some(mut selector) = constraint.label_selector.clone() else {
            return Ok(Ok(()));
        };
        for key in &constraint.match_label_keys {
            let value = pod.metadata.labels.get(key);
            selector
                .match_expressions
                .extend(value.map(|value| Requirement::new(key, "In", value)));
        }
        let namespace = &pod.metadata.namespace;
        let query = PodQuery::Matching {
            namespace: Some(namespace.clone()),
            selector: selector.clone(),
        };
        let matching = self.load_pods(query).await?;
        let is_selected = |other: &SchedulingPod| {
            other.metadata.namespace == *namespace
                && !other.is_terminating()
                && selector.matches(&other.metadata.labels)
        };
        let selected = self
            .locate_pods(&matching, &constraint.topology_key, is_selected)
            .await?;
        // By default a cordoned Node's domain still counts, and a drain empties it.
        let is_eligible = |other: &&SchedulingNode| {
            let is_cordoned = other.spec.unschedulable || self.is_drain && other.name() == self.reader.node_name();
            (constraint.node_affinity_policy == "Ignore" || filters::filter_by_node_affinity(pod, other).is_ok())
                && (constraint.node_taints_policy != "Honor"
                    || !is_cordoned && filters::filter_by_taints(pod, other).is_ok())
        };
        let eligible: Vec<_> = self.nodes.values().map(Rc::as_ref).filter(is_eligible).collect();
        Ok(filters::filter_by_spread(
            constraint,
            &selected,
            &eligible,
            are_all_nodes,
            node,
        ))
    }

    fn is_evicted(&self, pod: &SchedulingPod) -> bool {
        self.evicted_uids.contains(pod.metadata.uid.as_str())
    }

    /// Returns the selected pods among `listed` and among the assigned replacements, as they will be after the evictions.
    async fn locate_pods<'p>(
        &mut self,
        listed: &'p [SchedulingPod],
        topology_key: &str,
        is_selected: impl Fn(&SchedulingPod) -> bool,
    ) -> Result<Vec<LocatedPod<'p>>, ReadError>
    where
        'a: 'p,
    {
        let bound = listed
            .iter()
            .filter(|pod| !self.is_evicted(pod) && !pod.spec.node_name.is_empty());
        let mut pods: Vec<_> = bound.map(|pod| (pod, pod.spec.node_name.clone())).collect();
        pods.extend(self.assigned.iter().cloned());
        let mut located = Vec::new();
        for (pod, node_name) in pods.into_iter().filter(|(pod, _)| is_selected(pod)) {
            // A Node that was not listed is no candidate, so its own hostname domain does not matter.
            if topology_key != filters::HOSTNAME_LABEL {
                self.load_node(&node_name).await?;
            }
            let domain = self.nodes.get(&node_name).and_then(|node| node.get_label(topology_key));
            located.extend(domain.map(|domain| LocatedPod {
                pod,
                domain: domain.into(),
            }));
        }
        Ok(located)
    }

    /// Returns whether every Node that matches `selector` is loaded.
    async fn load_nodes(&mut self, selector: LabelSelector) -> Result<bool, ReadError> {
        // In a small cluster the first list serves every pod.
        for selector in [LabelSelector::default(), selector] {
            let mut listed = self.node_lists.iter();
            let is_complete = match listed.find(|(listed, _)| *listed == selector) {
                Some((_, is_complete)) => *is_complete,
                None if self.node_lists.len() >= MAX_NODE_LISTS => false,
                None => {
                    let page = self.reader.list_nodes(&selector, MAX_NODES_PER_LIST).await?;
                    for node in page.nodes {
                        self.nodes.entry(node.name().into()).or_insert_with(|| Rc::new(node));
                    }
                    self.node_lists.push((selector, page.is_complete));
                    page.is_complete
                }
            };
            if is_complete {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn load_node(&mut self, name: &str) -> Result<(), ReadError> {
        if self.nodes.contains_key(name) {
            return Ok(());
        }
        self.node_read_count += 1;
        if self.node_read_count > MAX_NODE_READS {
            return Err(ReadError::Permanent(format!(
                "the pods' affinity and topology spread rules involve more than {MAX_NODE_READS} further Nodes"
            )));
        }
        if let Some(node) = self.reader.find_node(name).await? {
            self.nodes.insert(name.into(), Rc::new(node));
        }
        Ok(())
    }

    /// `None` if the pods of `MAX_NODE_READS` other Nodes have been listed.
    async fn load_usage(&mut self, node_name: &str) -> Result<Option<&NodeUsage>, ReadError> {
        if !self.usages.contains_key(node_name) && self.usages.len() < MAX_NODE_READS {
            let mut usage = NodeUsage::default();
            for pod in self.reader.list_pods(&PodQuery::OnNode(node_name.into())).await? {
                if !self.is_evicted(&pod) {
                    usage.add_pod(&pod);
                }
            }
            self.usages.insert(node_name.into(), usage);
        }
        Ok(self.usages.get(node_name))
    }

    async fn load_pods(&mut self, query: PodQuery) -> Result<Rc<Vec<SchedulingPod>>, ReadError> {
        if let Some((_, pods)) = self.pod_lists.iter().find(|(listed, _)| *listed == query) {
            return Ok(pods.clone());
        }
        if self.pod_lists.iter().map(|(_, pods)| pods.len()).sum::<usize>() > MAX_LISTED_PODS {
            self.pod_lists.clear();
        }
        let pods = Rc::new(self.reader.list_pods(&query).await?);
        self.pod_lists.push((query, pods.clone()));
        Ok(pods)
    }
}

fn is_daemon(pod: &SchedulingPod) -> bool {
    pod.find_controller().is_some_and(|owner| owner.kind == "DaemonSet")
}

/// A selector that every feasible Node matches, so that a bounded list finds a small pool in a large cluster.
fn build_node_selector(replacement: &Replacement) -> LabelSelector {
    let spec = &replacement.pod.spec;
    let volume_affinities = replacement
        .volumes
        .iter()
        .map(|(_, volume)| &volume.spec.node_affinity.required);
    let affinities = volume_affinities.chain([&spec.affinity.node.required]).flatten();
    LabelSelector {
        match_labels: spec.node_selector.clone(),
        match_expressions: affinities
            .flat_map(|affinity| affinity.list_common_requirements().to_vec())
            .collect(),
    }
}

/// "n2 is cordoned, n3 (and 4 other nodes) has insufficient memory (…)".
fn summarize_rejections(rejections: &[(String, String)], are_all_nodes: bool) -> String {
    const MAX_REASONS: usize = 3;
    let mut by_reason: Vec<(&str, &str, usize)> = Vec::new();
    for (node, reason) in rejections {
        let kind = reason.split(" (").next();
        match by_reason
            .iter_mut()
            .find(|(_, known, _)| known.split(" (").next() == kind)
        {
            Some((_, _, other_count)) => *other_count += 1,
            None => by_reason.push((node, reason, 0)),
        }
    }
    let mut parts: Vec<_> = by_reason
        .iter()
        .take(MAX_REASONS)
        .map(|(node, reason, other_count)| match other_count {
            0 => format!("{node} {reason}"),
            _ => format!("{node} (and {}) {reason}", count(*other_count, "other node")),
        })
        .collect();
    if parts.is_empty() {
        parts.push("there is no other node".into());
    }
    if !are_all_nodes {
        parts.push(format!("only {} were examined", count(rejections.len(), "node")));
    }
    parts.join(", ")
}
