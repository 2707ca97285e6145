//! Decides, before a pod is evicted, whether its replacement has a healthy destination and whether the budgets allow it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::placement::{Placement, Replacement};
use super::pod::SchedulingPod;
use super::reader::{ClusterReader, Controller, DisruptionBudget, Eviction, ReadError};
use super::rollout::{ReplicaHealth, read_replica_health};
use crate::model::{PodId, is_replacing_controller};
use crate::text::{clean, count, list};

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum EvictionScope {
    /// The Node is cordoned, so every replacement has to run elsewhere.
    Drain,
    /// A replacement may return to this node.
    Pods,
}

/// A pod whose eviction, or whose kubelet's restart, would cause downtime.
#[derive(Debug, Clone, PartialEq)]
pub struct PodAtRisk {
    pub id: PodId,
    /// As a predicate of the pod.
    pub reason: String,
    /// If so, the downtime is expected to end when the replacement is ready.
    pub has_destination: bool,
}

impl fmt::Display for PodAtRisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&clean(&format!("{} {}", self.id, self.reason)))
    }
}

/// Names the first few of the pods, each with its reason.
pub fn format_pods_at_risk(pods: &[PodAtRisk]) -> String {
    const MAX_NAMED_PODS: usize = 3;
    let mut parts: Vec<_> = pods.iter().take(MAX_NAMED_PODS).map(ToString::to_string).collect();
    if let Some(others) = pods.get(MAX_NAMED_PODS..).filter(|others| !others.is_empty()) {
        parts.push(format!("also at risk: {}", list(others.iter().map(|pod| &pod.id))));
    }
    parts.join("; ")
}

#[derive(Debug, Default)]
pub struct Assessment {
    pub at_risk: Vec<PodAtRisk>,
    /// Whether the fault has tainted the own Node, so that no replacement can return before all evictions are done.
    pub is_own_node_tainted: bool,
    /// The pods' controllers by UID. `None` for one that is deleted, whose pods the garbage collector removes.
    pub controllers: BTreeMap<String, Option<Controller>>,
}

impl Assessment {
    pub fn find_risk(&self, pod: &SchedulingPod) -> Option<&PodAtRisk> {
        self.at_risk.iter().find(|risk| risk.id.uid == pod.metadata.uid)
    }

    pub fn is_unplaced(&self, pod: &SchedulingPod) -> bool {
        self.find_risk(pod).is_some_and(|risk| !risk.has_destination)
    }

    /// `None` if the controller is deleted, or is of a kind that nodetend does not read.
    pub fn get_controller(&self, pod: &SchedulingPod) -> Option<&Controller> {
        self.controllers.get(&pod.find_controller()?.uid)?.as_ref()
    }

    pub fn is_controller_deleted(&self, pod: &SchedulingPod) -> bool {
        let controller = pod.find_controller().and_then(|owner| self.controllers.get(&owner.uid));
        controller.is_some_and(Option::is_none)
    }

    async fn load_controller(&mut self, reader: &impl ClusterReader, pod: &SchedulingPod) -> Result<(), ReadError> {
        if let Some(owner) = pod.find_controller()
            && is_replacing_controller(&owner.api_version, &owner.kind)
            && !self.controllers.contains_key(&owner.uid)
        {
            let controller = reader.find_controller(&pod.metadata.namespace, owner).await?;
            let is_alive =
                |found: &Controller| found.metadata.uid == owner.uid && found.metadata.deletion_timestamp.is_none();
            self.controllers.insert(owner.uid.clone(), controller.filter(is_alive));
        }
        Ok(())
    }
}

/// Places the replacements of all `targets` together, so that they do not count on the same free resources.
pub async fn assess_eviction(
    reader: &impl ClusterReader,
    scope: EvictionScope,
    targets: &[&SchedulingPod],
) -> Result<Assessment, ReadError> {
    let mut assessment = Assessment::default();
    if targets.is_empty() {
        return Ok(assessment);
    }
    let mut placement = Placement::new(reader, scope == EvictionScope::Drain, targets).await?;
    assessment.is_own_node_tainted = placement.is_own_node_tainted;
    let mut largest_first = targets.to_vec();
    largest_first.sort_by_cached_key(|pod| {
        let requests = pod.sum_requests();
        std::cmp::Reverse((requests.get("memory"), requests.get("cpu")))
    });
    for pod in largest_first {
        assessment.load_controller(reader, pod).await?;
        if assessment.is_controller_deleted(pod) {
            continue;
        }
        let mut health = ReplicaHealth::Redundant;
        if let Some((owner, controller)) = pod.find_controller().zip(assessment.get_controller(pod))
            && scope == EvictionScope::Drain
            && pod.is_ready()
        {
            health = read_replica_health(reader, &owner.kind, controller).await?;
        }
        let rejection = match build_replacement(reader, pod, assessment.get_controller(pod), targets).await? {
            Ok(replacement) => placement.assign(&replacement).await?,
            Err(reason) => Err(reason),
        };
        let (reason, has_destination) = match (rejection, health) {
            (Err(reason), _) | (Ok(()), ReplicaHealth::Failing(reason)) => {
                (format!("has no destination: {reason}"), false)
            }
            (Ok(()), ReplicaHealth::NotRedundant(reason)) if !tolerates_downtime(reader, pod).await? => (reason, true),
            (Ok(()), _) => continue,
        };
        assessment.at_risk.push(PodAtRisk {
            id: pod.id(),
            reason,
            has_destination,
        });
    }
    Ok(assessment)
}

/// Nothing short of starting the replacement shows that it will run: its Secret may be gone, or admission may refuse it.
/// So a workload's last pod is evicted only if its owner has said so, with an annotation or with a budget that allows it.
async fn tolerates_downtime(reader: &impl ClusterReader, pod: &SchedulingPod) -> Result<bool, ReadError> {
    if pod
        .metadata
        .annotations
        .safe_to_evict
        .trim()
        .eq_ignore_ascii_case("true")
    {
        return Ok(true);
    }
    let budgets = reader.list_budgets(&pod.metadata.namespace).await?;
    Ok(budgets.iter().any(|budget| budget.covers(pod)))
}

/// The inner `Err` says why the replacement would run on no node at all.
async fn build_replacement<'a>(
    reader: &impl ClusterReader,
    pod: &'a SchedulingPod,
    controller: Option<&Controller>,
    targets: &[&SchedulingPod],
) -> Result<Result<Replacement<'a>, String>, ReadError> {
    let mut pins = Vec::new();
    if let Some(controller) = controller {
        let mut conditions = controller.status.conditions.iter();
        if conditions.any(|condition| condition.kind == "ReplicaFailure" && condition.status == "True") {
            return Ok(Err(format!(
                "its controller {} fails to create pods",
                controller.metadata.name
            )));
        }
        if !controller.spec.template.spec.node_name.is_empty() {
            pins.push("its pod template sets nodeName".to_owned());
        }
    }
    pins.extend(
        pod.find_writable_host_path()
            .map(|path| format!("it writes to the hostPath {path}")),
    );
    if !pod.spec.resource_claims.is_empty() {
        pins.push("it has ResourceClaims, whose devices nodetend cannot locate on other nodes".into());
    }
    let namespace = &pod.metadata.namespace;
    let mut volumes = Vec::new();
    for claim in pod.list_claims() {
        let Some(volume) = reader.find_claim_volume(namespace, claim).await? else {
            return Ok(Err(format!(
                "its PersistentVolumeClaim {claim} is missing, unbound or being deleted"
            )));
        };
        if volume.spec.host_path.is_some() && volume.spec.node_affinity.required.is_none() {
            pins.push(format!("its PersistentVolumeClaim {claim} is a hostPath on this node"));
        }
        let attaches_to_many_nodes = volume.spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
        let uses_claim = |other: &&&SchedulingPod| {
            other.metadata.namespace == *namespace && other.list_claims().any(|used| used == claim)
        };
        if !attaches_to_many_nodes && targets.iter().filter(uses_claim).count() > 1 {
            pins.push(format!(
                "it shares the ReadWriteOnce PersistentVolumeClaim {claim} with another pod"
            ));
        }
        volumes.push((claim.to_owned(), volume));
    }
    Ok(Ok(Replacement {
        pod,
        volumes,
        pin: pins.into_iter().next(),
    }))
}

fn format_budget(budget: &DisruptionBudget) -> String {
    format!(
        "PodDisruptionBudget {} ({} healthy, {} required)",
        budget.metadata.name, budget.status.current_healthy, budget.status.desired_healthy
    )
}

/// Why the API refuses to evict `pod` at this moment, if it does.
pub async fn find_refusal(reader: &impl ClusterReader, pod: &SchedulingPod) -> Result<Option<String>, ReadError> {
    let Eviction::Refused(message) = reader.dry_run_eviction(&pod.id()).await? else {
        return Ok(None);
    };
    let budgets = reader.list_budgets(&pod.metadata.namespace).await?;
    let covering: Vec<_> = budgets
        .iter()
        .filter(|budget| budget.covers(pod))
        .map(format_budget)
        .collect();
    Ok(Some(clean(&match covering.as_slice() {
        [] => format!("evicting {} is refused: {message}", pod.id()),
        _ => format!("evicting {} is blocked by {}", pod.id(), covering.join(" and ")),
    })))
}

/// The budgets that would block the evictions at the start or midway. A pod whose replacement does not run never
/// returns its share of a budget, so the unplaced pods of each budget have to fit into it together.
pub async fn find_budget_blockers(
    reader: &impl ClusterReader,
    targets: &[&SchedulingPod],
    assessment: &Assessment,
) -> Result<Vec<String>, ReadError> {
    let mut blockers = Vec::new();
    for pod in targets {
        blockers.extend(find_refusal(reader, pod).await?);
    }
    if !blockers.is_empty() {
        return Ok(blockers);
    }
    let mut unplaced = targets.to_vec();
    unplaced.retain(|pod| pod.is_ready() && assessment.is_unplaced(pod));
    let namespaces: BTreeSet<_> = unplaced.iter().map(|pod| &pod.metadata.namespace).collect();
    for namespace in namespaces {
        for budget in reader.list_budgets(namespace).await? {
            let covered: Vec<_> = unplaced
                .iter()
                .filter(|pod| budget.covers(pod))
                .map(|pod| pod.id())
                .collect();
            if covered.len() > budget.status.disruptions_allowed {
                blockers.push(clean(&format!(
                    "{} allows {}, but {} have no destination",
                    format_budget(&budget),
                    count(budget.status.disruptions_allowed, "disruption"),
                    list(covered)
                )));
            }
        }
    }
    Ok(blockers)
}
