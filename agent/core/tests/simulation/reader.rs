//! The simulated workloads as API objects, for the agent's real placement and eviction code.

use std::collections::BTreeSet;

use nodetend_core::model::{PodId, keys};
use nodetend_core::workloads::{
    ClusterReader, Controller, DisruptionBudget, Eviction, LabelSelector, NodePage, OwnerReference, PersistentVolume,
    PodQuery, ReadError, SchedulingNode, SchedulingPod,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::machine::FakeMachine;
use crate::scenario::FLEET;
use crate::workloads::{Constraint, Replica};
use crate::world::World;

fn parse_object<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).expect("a valid API object")
}

/// `n7` and `app7` both give 7.
fn parse_index(name: &str) -> usize {
    name.trim_start_matches(char::is_alphabetic)
        .parse()
        .expect("a name that the simulator gave out")
}

fn format_status(is_true: bool) -> &'static str {
    if is_true { "True" } else { "False" }
}

impl World {
    fn build_node(&self, node: usize) -> SchedulingNode {
        let name = &self.members[node].name;
        let findings = if self.workloads.unhealthy_nodes.contains(&node) {
            r#"{"findings": [{"check": "disk.pressure", "severity": "warning"}]}"#
        } else {
            "{}"
        };
        parse_object(json!({
            "metadata": {"name": name, "labels": {"name": name}, "annotations": {keys::REPORT: findings}},
            "spec": {"unschedulable": self.members[node].object.cordoned},
            "status": {
                "allocatable": {"cpu": self.workloads.cpu_capacity[node].to_string(), "pods": "1000"},
                "conditions": [{"type": "Ready", "status": format_status(self.is_node_ready(node))}],
            },
        }))
    }

    fn build_pod(&self, pod: &Replica) -> SchedulingPod {
        let spec = &self.workloads.specs[pod.workload];
        let app = format!("app{}", pod.workload);
        let PodId { namespace, name, uid } = pod.id();
        let selector = match spec.constraint {
            Some(Constraint::PinnedTo(node)) => json!({"name": self.members[node].name}),
            _ => json!({}),
        };
        let waiting = (pod.ready_at.is_none() && spec.constraint == Some(Constraint::FailsToStart))
            .then(|| json!({"reason": "ImagePullBackOff"}));
        parse_object(json!({
            "metadata": {
                "namespace": namespace, "name": name, "uid": uid, "labels": {"app": app},
                "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": if spec.is_safe_to_evict { "true" } else { "" }},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true}],
            },
            "spec": {
                "nodeName": pod.node.map_or("", |node| &self.members[node].name),
                "nodeSelector": selector,
                "containers": [{"resources": {"requests": {"cpu": spec.cpu.to_string()}}}],
            },
            "status": {
                "conditions": [{"type": "Ready", "status": format_status(pod.is_ready(self.now))}],
                "containerStatuses": [{"state": {"waiting": waiting}}],
            },
        }))
    }
}

impl FakeMachine<'_> {
    /// Only the first request of an effect can be lost. With dozens in each, no effect would otherwise succeed in a storm.
    fn read_api<T>(&self, read: impl FnOnce(&World) -> T) -> Result<T, ReadError> {
        let mut world = self.world.borrow_mut();
        if !self.has_read_api.replace(true) {
            world
                .call(self.node)
                .map_err(|failure| ReadError::Transient(failure.to_string()))?;
        }
        Ok(read(&world))
    }
}

impl ClusterReader for FakeMachine<'_> {
    fn node_name(&self) -> &str {
        &self.node_name
    }

    async fn list_nodes(&self, selector: &LabelSelector, limit: usize) -> Result<NodePage, ReadError> {
        assert!(
            FLEET <= limit && *selector == LabelSelector::default(),
            "one list holds the whole fleet"
        );
        self.read_api(|world| NodePage {
            nodes: (0..FLEET).map(|node| world.build_node(node)).collect(),
            is_complete: true,
        })
    }

    async fn find_node(&self, name: &str) -> Result<Option<SchedulingNode>, ReadError> {
        self.read_api(|world| Some(world.build_node(parse_index(name))))
    }

    async fn list_pods(&self, query: &PodQuery) -> Result<Vec<SchedulingPod>, ReadError> {
        let is_selected = |pod: &&Replica| match query {
            PodQuery::OnNode(name) => pod.node == Some(parse_index(name)),
            PodQuery::Matching { selector, .. } => pod.workload == parse_index(&selector.match_labels["app"]),
        };
        self.read_api(|world| {
            world
                .workloads
                .pods
                .iter()
                .filter(is_selected)
                .map(|pod| world.build_pod(pod))
                .collect()
        })
    }

    async fn find_controller(&self, namespace: &str, owner: &OwnerReference) -> Result<Option<Controller>, ReadError> {
        let app = &owner.name;
        self.read_api(|world| {
            parse_object(json!({
                "metadata": {"namespace": namespace, "name": app, "uid": app},
                "spec": {"replicas": world.workloads.specs[parse_index(app)].replicas, "selector": {"matchLabels": {"app": app}}},
            }))
        })
    }

    async fn find_claim_volume(&self, _: &str, _: &str) -> Result<Option<PersistentVolume>, ReadError> {
        unreachable!("no simulated pod has a volume")
    }

    async fn list_budgets(&self, namespace: &str) -> Result<Vec<DisruptionBudget>, ReadError> {
        self.read_api(|world| {
            let build_budget = |(index, spec): (usize, &crate::workloads::Workload)| {
                let app = format!("app{index}");
                let healthy = world.workloads.count_ready(index, world.now);
                parse_object(json!({
                    "metadata": {"namespace": namespace, "name": app},
                    "spec": {"selector": {"matchLabels": {"app": app}}},
                    "status": {"disruptionsAllowed": healthy.saturating_sub(spec.min_available)},
                }))
            };
            world
                .workloads
                .specs
                .iter()
                .enumerate()
                .filter(|(_, spec)| spec.min_available > 0)
                .map(build_budget)
                .collect()
        })
    }

    /// `Constraint::FailsToStart` stands for the failures that do not show in advance.
    async fn list_unpullable_images(&self, _: BTreeSet<String>) -> Vec<String> {
        Vec::new()
    }

    async fn dry_run_eviction(&self, pod: &PodId) -> Result<Eviction, ReadError> {
        let uid = pod.uid.parse().expect("a UID that the simulator gave out");
        self.read_api(|world| {
            if world.is_eviction_refused(self.node, uid) {
                Eviction::Refused("the disruption budget is exhausted".into())
            } else {
                Eviction::Accepted
            }
        })
    }
}
