//! Workloads, their budgets and the nodes' capacity, with the controller and the scheduler that replace evicted pods.

use fastrand::Rng;
use nodetend_core::model::{EvictionPreference, Pod, PodId};

use crate::promises::Promise;
use crate::scenario::{FLEET, Millis, SECOND, Scenario, Weather};
use crate::world::World;

const AMPLE_CPU: u64 = 1000;
const SCHEDULING_DELAY: Millis = SECOND / 5;
/// The executor's stall timeout, two polls and the uncordon.
const MAX_STALL: Millis = 16 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Constraint {
    /// A nodeSelector allows only this node.
    PinnedTo(usize),
    ForbidsEviction,
    /// A new pod never becomes ready, and nothing shows that in advance.
    FailsToStart,
}

#[derive(Debug, Clone)]
pub struct Workload {
    pub replicas: usize,
    /// Whether its owner allows the eviction of its only ready pod.
    pub is_safe_to_evict: bool,
    pub cpu: u64,
    pub constraint: Option<Constraint>,
    /// Its PodDisruptionBudget; 0 without one.
    pub min_available: usize,
}

/// The eviction that a pod replaces.
#[derive(Debug, Clone, Copy)]
pub struct EvictionOrigin {
    pub node: usize,
    /// How many runs of that node had ended before.
    pub run: usize,
    pub time: Millis,
    pub accepts_downtime: bool,
}

#[derive(Debug, Clone)]
pub struct Replica {
    pub uid: u64,
    pub workload: usize,
    pub node: Option<usize>,
    pub created_at: Millis,
    pub ready_at: Option<Millis>,
    pub origin: Option<EvictionOrigin>,
}

#[derive(Default)]
pub struct Workloads {
    pub specs: Vec<Workload>,
    pub pods: Vec<Replica>,
    /// By node.
    pub cpu_capacity: Vec<u64>,
    /// The nodes that have a `disk.pressure` warning.
    pub unhealthy_nodes: Vec<usize>,
}

impl Workloads {
    /// Each faulty node gets pods. With `Scenario::has_constraints` some cannot move, and capacity may be scarce.
    pub fn generate(scenario: &Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed ^ 0x5eed);
        let mut workloads = Self::default();
        for node in 0..scenario.faulty {
            for _ in 0..rng.usize(1..=2) {
                let replicas = rng.usize(1..=2);
                let is_safe_to_evict = replicas == 1 && !scenario.has_constraints;
                let constraints = [
                    Constraint::PinnedTo(node),
                    Constraint::ForbidsEviction,
                    Constraint::FailsToStart,
                ];
                let workload = Workload {
                    replicas,
                    is_safe_to_evict,
                    cpu: rng.u64(1..=4),
                    constraint: rng
                        .choice(constraints)
                        .filter(|_| scenario.has_constraints && rng.u8(..3) == 0),
                    min_available: rng.usize(..replicas),
                };
                workloads.add_workload(node, workload);
            }
        }
        let is_tight = scenario.has_constraints && rng.bool();
        for node in 0..FLEET {
            let spare_cpu = if !is_tight {
                AMPLE_CPU
            } else if node < scenario.faulty + 2 {
                rng.u64(..5)
            } else {
                0
            };
            workloads.cpu_capacity.push(workloads.sum_cpu(node) + spare_cpu);
            if is_tight && rng.u8(..3) == 0 {
                workloads.unhealthy_nodes.push(node);
            }
        }
        workloads
    }

    pub fn add_workload(&mut self, node: usize, workload: Workload) {
        for _ in 0..workload.replicas {
            self.pods.push(Replica {
                // Replacements take their UIDs from the start of the range.
                uid: u64::MAX - self.pods.len() as u64,
                workload: self.specs.len(),
                node: Some(node),
                created_at: 0,
                ready_at: Some(0),
                origin: None,
            });
        }
        self.specs.push(workload);
    }

    /// What an operator does about the drains that are withheld.
    pub fn remove_constraints(&mut self) {
        for workload in &mut self.specs {
            workload.constraint = None;
            workload.is_safe_to_evict = true;
        }
        self.cpu_capacity.fill(AMPLE_CPU);
        self.unhealthy_nodes.clear();
    }

    pub fn list_on_node(&self, node: usize) -> impl Iterator<Item = &Replica> {
        self.pods.iter().filter(move |pod| pod.node == Some(node))
    }

    fn sum_cpu(&self, node: usize) -> u64 {
        self.list_on_node(node).map(|pod| self.specs[pod.workload].cpu).sum()
    }

    pub fn count_ready(&self, workload: usize, now: Millis) -> usize {
        self.pods
            .iter()
            .filter(|pod| pod.workload == workload && pod.is_ready(now))
            .count()
    }
}

impl Replica {
    pub fn id(&self) -> PodId {
        PodId {
            namespace: "default".into(),
            name: format!("app{}-{}", self.workload, self.uid % 1000),
            uid: self.uid.to_string(),
        }
    }

    pub fn is_ready(&self, now: Millis) -> bool {
        self.ready_at.is_some_and(|ready_at| ready_at <= now)
    }
}

impl World {
    pub fn list_own_pods(&self, node: usize) -> Vec<Pod> {
        let convert = |pod: &Replica| Pod {
            id: pod.id(),
            controller: Some("ReplicaSet".into()),
            eviction_preference: (self.workloads.specs[pod.workload].constraint == Some(Constraint::ForbidsEviction))
                .then(|| EvictionPreference::Forbidden("karpenter.sh/do-not-disrupt".into())),
            ..Pod::default()
        };
        self.workloads.list_on_node(node).map(convert).collect()
    }

    pub fn is_node_ready(&self, node: usize) -> bool {
        let member = &self.members[node];
        member.object.exists && member.host.powered && !member.host.kubelet_is_down()
    }

    /// The simulator's own answer, which shares no code with the agent's.
    fn can_schedule(&self, workload: usize, node: usize) -> bool {
        let spec = &self.workloads.specs[workload];
        self.is_node_ready(node)
            && !self.members[node].object.cordoned
            && !matches!(spec.constraint, Some(Constraint::PinnedTo(pinned)) if pinned != node)
            && self.workloads.sum_cpu(node) + spec.cpu <= self.workloads.cpu_capacity[node]
    }

    /// Binds each pending pod to a random feasible node, healthy or not, and starts the pods that can start.
    pub fn run_scheduler(&mut self) {
        for index in 0..self.workloads.pods.len() {
            let mut pod = self.workloads.pods[index].clone();
            if pod.ready_at.is_some() || self.now < pod.created_at + SCHEDULING_DELAY {
                continue;
            }
            if pod.node.is_none() {
                let feasible: Vec<_> = (0..FLEET)
                    .filter(|node| self.can_schedule(pod.workload, *node))
                    .collect();
                pod.node = self.rng.choice(feasible);
            }
            if pod.node.is_some() && self.workloads.specs[pod.workload].constraint != Some(Constraint::FailsToStart) {
                pod.ready_at = Some(self.now + self.rng.u64(..2 * SECOND));
            } else if let Some(origin) = pod.origin {
                self.check_stall(origin);
            }
            self.workloads.pods[index] = pod;
        }
    }

    pub fn is_eviction_refused(&self, node: usize, uid: u64) -> bool {
        let mut pods = self.workloads.pods.iter();
        let exceeds_budget = pods
            .find(|pod| pod.uid == uid && pod.is_ready(self.now))
            .is_some_and(|pod| {
                self.workloads.count_ready(pod.workload, self.now) <= self.workloads.specs[pod.workload].min_available
            });
        exceeds_budget || self.now < self.members[node].object.budget_spent_until
    }

    /// The API server deletes the pod, and its controller creates another.
    pub fn replace_pod(&mut self, uid: u64, origin: EvictionOrigin) {
        if self.is_eviction_refused(origin.node, uid) {
            return;
        }
        let new_uid = self.next_number();
        if let Some(pod) = self.workloads.pods.iter_mut().find(|pod| pod.uid == uid) {
            *pod = Replica {
                uid: new_uid,
                workload: pod.workload,
                node: None,
                created_at: self.now,
                ready_at: None,
                // The agent cannot follow an eviction whose request arrives late.
                origin: (pod.is_ready(self.now) && origin.time == self.now).then_some(origin),
            };
        }
    }

    /// Called just before an agent requests an eviction.
    pub fn check_eviction(&mut self, uid: u64, origin: EvictionOrigin) {
        let pod = self
            .workloads
            .pods
            .iter()
            .find(|pod| pod.uid == uid)
            .expect("the agent has just listed the pod");
        let spec = &self.workloads.specs[pod.workload];
        let is_destination = |node: usize| {
            node != origin.node
                && !self.workloads.unhealthy_nodes.contains(&node)
                && self.can_schedule(pod.workload, node)
        };
        let is_of_earlier_wave = |other: &&Replica| {
            other.origin.is_some_and(|earlier| {
                (earlier.node, earlier.run) == (origin.node, origin.run)
                    && earlier.time < self.now
                    && !earlier.accepts_downtime
            })
        };
        // Another node's drain may have evicted pods of the same workload, whose replacements are as good.
        let lacks_replacement = |other: &Replica| {
            let mut siblings = self
                .workloads
                .pods
                .iter()
                .filter(|sibling| sibling.workload == other.workload);
            !siblings.any(|sibling| sibling.created_at > 0 && sibling.is_ready(self.now))
        };
        let violation = if spec.constraint == Some(Constraint::ForbidsEviction) {
            "it evicts a pod that forbids eviction"
        } else if !(0..FLEET).any(is_destination) && !origin.accepts_downtime {
            "it evicts a pod that has no healthy destination"
        } else if pod.is_ready(self.now)
            && self.workloads.count_ready(pod.workload, self.now) == 1
            && !(spec.is_safe_to_evict || origin.accepts_downtime)
        {
            "it evicts a workload's only ready pod"
        } else if matches!(spec.constraint, Some(Constraint::PinnedTo(_))) && spec.min_available > 0 {
            "it starts on a budget that the pods exceed together"
        } else if self
            .workloads
            .pods
            .iter()
            .filter(is_of_earlier_wave)
            .any(lacks_replacement)
        {
            "it evicts again before the last replacement is ready"
        } else {
            return;
        };
        self.breach(Promise::NoWorkloadOutage, origin.node, violation);
    }

    /// Only without faults is there a bound on how soon an agent reacts.
    fn check_stall(&mut self, origin: EvictionOrigin) {
        let is_same_run = self.members[origin.node].truth.outcomes.len() == origin.run;
        if self.scenario.weather == Weather::Fair
            && is_same_run
            && !origin.accepts_downtime
            && self.now > origin.time + MAX_STALL
        {
            self.breach(
                Promise::NoWorkloadOutage,
                origin.node,
                "its drain goes on although a replacement does not run",
            );
        }
    }
}
