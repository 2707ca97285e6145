//! The part of a drain or an eviction that is still to do. It evicts in waves, and starts a wave only when the
//! replacements of the previous one are ready and every remaining pod has a destination.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Change, Machine, Nature, Performed, StepError, StepProgress, StepResult, Undo};
use crate::model::{NoVerdict, Pod, PodId, Snapshot, find_eviction_blockers};
use crate::text::list;
use crate::workloads::{
    Assessment, ClusterReader, Eviction, EvictionScope, PodQuery, ReplacementState, Rollout, SchedulingPod,
    assess_eviction, find_refusal, format_pods_at_risk,
};

/// The first wave is one pod, so that a fault that affects every replacement takes down one pod only.
const MAX_WAVE_SIZE: usize = 16;
/// One wave takes at most this fraction of a controller's ready pods, as a Deployment's default `maxUnavailable` does.
const MAX_UNAVAILABLE_DIVISOR: usize = 4;

/// It is never part of a plan, and so is never stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evacuate {
    scope: EvictionScope,
    /// The pods that were on the node at the start. A replacement that returns here is not evicted again.
    pods: Vec<PodId>,
    wave_size: usize,
    /// The controllers whose replacements are awaited.
    rollouts: Vec<Rollout>,
}

enum Status {
    Done,
    /// A wave was evicted, or a pod has terminated.
    Advanced(String),
    Waiting(String),
    Stalled(String),
}

impl Evacuate {
    pub(super) fn new(scope: EvictionScope, pods: &[&Pod]) -> Self {
        Self {
            scope,
            pods: pods.iter().map(|pod| pod.id.clone()).collect(),
            wave_size: 1,
            rollouts: Vec::new(),
        }
    }

    async fn advance(&mut self, machine: &impl Machine) -> Result<Status, StepError> {
        let cluster = machine.cluster();
        let present = cluster.list_pods(&PodQuery::OnNode(cluster.node_name().into())).await?;
        let remaining: Vec<_> = present.iter().filter(|pod| self.pods.contains(&pod.id())).collect();
        let has_shrunk = remaining.len() < self.pods.len();
        self.pods = remaining.iter().map(|pod| pod.id()).collect();
        let mut running = remaining.clone();
        running.retain(|pod| !pod.is_terminating());
        // Without a cordon to lift or a pod left to spare, waiting for a replacement would protect nothing.
        if running.is_empty() && self.scope == EvictionScope::Pods {
            self.rollouts.clear();
        }
        let status = match self.poll_rollouts(machine).await? {
            Some(status) => status,
            None if remaining.is_empty() => Status::Done,
            None if running.is_empty() => Status::Waiting(format!("{} is terminating", list(&self.pods))),
            None => self.evict_wave(machine, &running).await?,
        };
        Ok(match status {
            Status::Waiting(reason) if has_shrunk => Status::Advanced(reason),
            status => status,
        })
    }

    /// `None` when no replacement is awaited any more.
    async fn poll_rollouts(&mut self, machine: &impl Machine) -> Result<Option<Status>, StepError> {
        let mut status = None;
        let mut unfinished = Vec::new();
        // Only a drain evicts pods that work. Elsewhere a delay would prolong the fault.
        let min_ready_time = if self.scope == EvictionScope::Drain {
            machine.settle_time()
        } else {
            Duration::ZERO
        };
        for rollout in &mut self.rollouts {
            match rollout
                .poll_state(machine.cluster(), machine.now(), min_ready_time)
                .await?
            {
                ReplacementState::Ready => continue,
                ReplacementState::Starting(reason) => status = status.or(Some(Status::Waiting(reason))),
                ReplacementState::Stalled(reason) => status = Some(Status::Stalled(reason)),
            }
            unfinished.push(rollout.clone());
        }
        self.rollouts = unfinished;
        Ok(status)
    }

    async fn evict_wave(&mut self, machine: &impl Machine, running: &[&SchedulingPod]) -> Result<Status, StepError> {
        let cluster = machine.cluster();
        // This request is cheap, and a budget that blocks is polled for minutes.
        if let Some(blocker) = find_refusal(cluster, running[0]).await? {
            return Ok(Status::Waiting(blocker));
        }
        let own_pods = machine.pods().await?;
        let targets = own_pods.iter().filter(|pod| self.pods.contains(&pod.id));
        if let Some(blockers) = find_eviction_blockers(targets) {
            return Err(StepError::Failed(blockers));
        }
        let assessment = assess_eviction(cluster, self.scope, running).await?;
        let mut running = running.to_vec();
        if !machine.accepts_downtime() {
            if running.iter().any(|pod| assessment.is_unplaced(pod)) {
                return Err(StepError::Failed(format_pods_at_risk(&assessment.at_risk)));
            }
            // Another replica may be starting, which ends the risk.
            running.retain(|pod| assessment.find_risk(pod).is_none());
            if running.is_empty() {
                return Ok(Status::Waiting(format_pods_at_risk(&assessment.at_risk)));
            }
        }
        let (wave, mut rollouts) = self.select_wave(cluster, &running, &assessment).await?;
        let mut status = Status::Waiting(format!(
            "{} awaits garbage collection, since its controller is deleted",
            list(&self.pods)
        ));
        let mut evicted = Vec::new();
        for pod in wave {
            let response = match machine.evict(&pod.id()).await {
                Ok(response) => response,
                // The request may have taken effect, so its replacement has to be awaited like any other.
                Err(StepError::ApiAway(reason)) => {
                    track_eviction(&mut rollouts, pod, &assessment);
                    status = Status::Waiting(reason);
                    break;
                }
                Err(error) => return Err(error),
            };
            if let Eviction::Refused(message) = response {
                status = Status::Waiting(find_refusal(cluster, pod).await.ok().flatten().unwrap_or(message));
                continue;
            }
            track_eviction(&mut rollouts, pod, &assessment);
            evicted.push(pod.id());
        }
        rollouts.retain(|rollout| !rollout.evicted.is_empty());
        self.rollouts = rollouts;
        if evicted.is_empty() {
            return Ok(status);
        }
        self.wave_size = (self.wave_size * 2).min(MAX_WAVE_SIZE);
        Ok(Status::Advanced(format!("{} is terminating", list(evicted))))
    }

    /// Pods of controllers with several ready replicas go first, since a failure of their replacements is no outage.
    /// Pods without a destination go last, which keeps their downtime short.
    async fn select_wave<'a>(
        &self,
        cluster: &impl ClusterReader,
        running: &[&'a SchedulingPod],
        assessment: &Assessment,
    ) -> Result<(Vec<&'a SchedulingPod>, Vec<Rollout>), StepError> {
        let mut candidates = running.to_vec();
        candidates.retain(|pod| !assessment.is_controller_deleted(pod));
        let awaits_untaint = self.scope == EvictionScope::Pods && assessment.is_own_node_tainted;
        if awaits_untaint || candidates.iter().all(|pod| assessment.is_unplaced(pod)) {
            return Ok((candidates, Vec::new()));
        }
        candidates.retain(|pod| !assessment.is_unplaced(pod));
        candidates.sort_by_key(|pod| {
            let replicas = assessment
                .get_controller(pod)
                .and_then(|controller| controller.spec.replicas);
            (pod.is_ready(), replicas.unwrap_or(1) <= 1)
        });
        let mut wave: Vec<&SchedulingPod> = Vec::new();
        let mut rollouts: Vec<Rollout> = Vec::new();
        let mut ready_count = 0;
        for pod in candidates {
            if ready_count == self.wave_size {
                break;
            }
            if pod.is_ready()
                && let Some((owner, controller)) = pod.find_controller().zip(assessment.get_controller(pod))
            {
                if rollouts.iter().all(|rollout| rollout.controller_uid != owner.uid) {
                    rollouts.push(Rollout::start(cluster, owner, controller).await?);
                }
                let rollout = rollouts.iter().find(|rollout| rollout.controller_uid == owner.uid);
                let limit = rollout
                    .map_or(0, |rollout| rollout.ready_count / MAX_UNAVAILABLE_DIVISOR)
                    .max(1);
                let is_sibling = |other: &&&SchedulingPod| {
                    other.is_ready() && other.find_controller().is_some_and(|other| other.uid == owner.uid)
                };
                if wave.iter().filter(is_sibling).count() >= limit {
                    continue;
                }
            }
            ready_count += usize::from(pod.is_ready());
            wave.push(pod);
        }
        Ok((wave, rollouts))
    }
}

/// A pod that was not ready served no request, so nothing waits for its replacement.
fn track_eviction(rollouts: &mut [Rollout], pod: &SchedulingPod, assessment: &Assessment) {
    let controller_uid = assessment
        .get_controller(pod)
        .map(|controller| &controller.metadata.uid);
    if pod.is_ready()
        && let Some(rollout) = rollouts
            .iter_mut()
            .find(|rollout| Some(&rollout.controller_uid) == controller_uid)
    {
        rollout.evicted.push(pod.id());
    }
}

impl Change for Evacuate {
    fn words(&self) -> String {
        format!("evict {}", list(&self.pods))
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Evicts
    }

    /// Each wave has its own checks, on data from the API.
    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        let mut rest = self.clone();
        let (reason, progress) = match rest.advance(machine).await? {
            Status::Done => return Ok(Performed::Done),
            Status::Advanced(reason) => (reason, StepProgress::Advanced),
            Status::Waiting(reason) => (reason, StepProgress::Waiting),
            Status::Stalled(reason) => (reason, StepProgress::Stalled),
        };
        Ok(Performed::Partly {
            rest: Box::new(rest.into()),
            reason,
            progress,
        })
    }

    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
