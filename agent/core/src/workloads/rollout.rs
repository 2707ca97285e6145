//! Follows a controller after some of its pods were evicted, until it has as many ready pods as before.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod::{OwnerReference, SchedulingPod};
use super::reader::{ClusterReader, Controller, PodQuery, ReadError};
use crate::model::{PodId, age};
use crate::text::{clean, duration, list, redact, shorten};

/// A container waits for these reasons on its way to a normal start.
const STARTUP_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    namespace: String,
    api_version: String,
    kind: String,
    name: String,
    pub controller_uid: String,
    /// How many of the controller's pods were ready before the evictions.
    pub ready_count: usize,
    /// The UIDs of all of its pods at that time. Any other pod is a replacement.
    previous_uids: Vec<String>,
    pub evicted: Vec<PodId>,
    /// Since when the replacements have been ready, and their containers' restart count at that time.
    ready_since: Option<(Timestamp, u64)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ReplacementState {
    Ready,
    /// On its way to becoming ready.
    Starting(String),
    /// It does not exist, is unschedulable, or has a container that fails.
    Stalled(String),
}

pub(super) async fn list_owned_pods(
    reader: &impl ClusterReader,
    controller: &Controller,
) -> Result<Vec<SchedulingPod>, ReadError> {
    let query = PodQuery::Matching {
        namespace: Some(controller.metadata.namespace.clone()),
        selector: controller.parse_selector(),
    };
    let mut pods = reader.list_pods(&query).await?;
    pods.retain(|pod| {
        pod.find_controller()
            .is_some_and(|owner| owner.uid == controller.metadata.uid)
    });
    Ok(pods)
}

impl Rollout {
    pub async fn start(
        reader: &impl ClusterReader,
        owner: &OwnerReference,
        controller: &Controller,
    ) -> Result<Self, ReadError> {
        let pods = list_owned_pods(reader, controller).await?;
        Ok(Self {
            namespace: controller.metadata.namespace.clone(),
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            controller_uid: owner.uid.clone(),
            ready_count: pods.iter().filter(|pod| pod.is_ready()).count(),
            previous_uids: pods.into_iter().map(|pod| pod.metadata.uid).collect(),
            evicted: Vec::new(),
            ready_since: None,
        })
    }

    /// Replacements count as ready once they have stayed so for `min_ready_time` and the controller's `minReadySeconds`.
    pub async fn poll_state(
        &mut self,
        reader: &impl ClusterReader,
        now: Timestamp,
        min_ready_time: Duration,
    ) -> Result<ReplacementState, ReadError> {
        let owner = OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.name.clone(),
            ..OwnerReference::default()
        };
        let controller = reader.find_controller(&self.namespace, &owner).await?;
        let Some(controller) = controller.filter(|controller| controller.metadata.deletion_timestamp.is_none()) else {
            return Ok(ReplacementState::Ready);
        };
        let pods = list_owned_pods(reader, &controller).await?;
        let (previous, replacements): (Vec<_>, Vec<_>) = pods
            .iter()
            .partition(|pod| self.previous_uids.contains(&pod.metadata.uid));
        let ready_count = pods.iter().filter(|pod| pod.is_ready()).count();
        let evicted = list(&self.evicted);
        // The controller may have been scaled down meanwhile, and another of its pods may have failed by itself.
        if ready_count >= self.ready_count.min(controller.spec.replicas.unwrap_or(usize::MAX))
            || replacements.iter().filter(|pod| pod.is_ready()).count() >= self.evicted.len()
        {
            let statuses = replacements.iter().flat_map(|pod| &pod.status.container_statuses);
            let restart_count = statuses.map(|status| status.restart_count).sum();
            self.ready_since
                .take_if(|(_, previous_count)| *previous_count != restart_count);
            let (since, _) = *self.ready_since.get_or_insert((now, restart_count));
            let required = min_ready_time.max(Duration::from_secs(controller.spec.min_ready_seconds));
            return Ok(if age(now, since) >= required {
                ReplacementState::Ready
            } else {
                ReplacementState::Starting(format!(
                    "the replacement of {evicted} has to stay ready for {}",
                    duration(required)
                ))
            });
        }
        self.ready_since = None;
        let unready: Vec<_> = replacements.into_iter().filter(|pod| !pod.is_ready()).collect();
        if let Some((pod, failure)) = unready.iter().find_map(|pod| Some((pod, find_failure(pod)?))) {
            let reason = format!("{}, which replaces {evicted}, {failure}", pod.id());
            return Ok(ReplacementState::Stalled(clean(&reason)));
        }
        Ok(match unready.first() {
            Some(pod) => {
                ReplacementState::Starting(format!("{}, which replaces {evicted}, is not ready yet", pod.id()))
            }
            // A StatefulSet creates the replacement only when the evicted pod is gone.
            None if previous.iter().any(|pod| pod.is_terminating()) => {
                ReplacementState::Starting(format!("{evicted} is terminating"))
            }
            None => ReplacementState::Stalled(format!("{} {} has not replaced {evicted}", self.kind, self.name)),
        })
    }
}

/// What the other pods of a controller say about evicting a ready one.
pub(super) enum ReplicaHealth {
    Redundant,
    /// Another pod fails to run, and a further replacement would fail the same way.
    Failing(String),
    /// Without this pod the workload is down or, as a StatefulSet, may lose its quorum.
    NotRedundant(String),
}

pub(super) async fn read_replica_health(
    reader: &impl ClusterReader,
    kind: &str,
    controller: &Controller,
) -> Result<ReplicaHealth, ReadError> {
    let replicas = controller.spec.replicas.unwrap_or(1);
    // The status lags behind the pods, so it is trusted only with a margin.
    if controller.status.ready_replicas >= replicas.max(3) {
        return Ok(ReplicaHealth::Redundant);
    }
    let pods = list_owned_pods(reader, controller).await?;
    let mut others = pods
        .iter()
        .filter(|pod| pod.spec.node_name != reader.node_name() && !pod.is_terminating());
    if let Some((pod, failure)) = others.find_map(|pod| Some((pod, find_failure(pod)?))) {
        return Ok(ReplicaHealth::Failing(format!(
            "{}, of the same controller, {failure}",
            pod.id()
        )));
    }
    let name = &controller.metadata.name;
    Ok(match pods.iter().filter(|pod| pod.is_ready()).count() {
        0 | 1 => ReplicaHealth::NotRedundant(format!("is the only ready pod of {kind} {name}")),
        ready if kind == "StatefulSet" && ready < replicas => ReplicaHealth::NotRedundant(format!(
            "belongs to {kind} {name}, which has {ready} of {replicas} pods ready"
        )),
        _ => ReplicaHealth::Redundant,
    })
}

fn find_failure(pod: &SchedulingPod) -> Option<String> {
    if pod.spec.node_name.is_empty() {
        let scheduled = pod.find_condition("PodScheduled");
        let message = scheduled.map_or("it is not scheduled", |condition| &condition.message);
        return Some(format!("stays Pending: {}", shorten(&redact(message), 300)));
    }
    let statuses = pod
        .status
        .init_container_statuses
        .iter()
        .chain(&pod.status.container_statuses);
    let mut reasons = statuses.filter_map(|status| Some(status.state.waiting.as_ref()?.reason.as_str()));
    let reason = reasons.find(|reason| !STARTUP_REASONS.contains(reason))?;
    Some(format!("fails on {} with {reason}", pod.spec.node_name))
}
