//! The API reads that an eviction depends on. The agent implements them with its client, and the simulation with a model.

use std::collections::BTreeSet;

use super::node::SchedulingNode;
use super::pod::{Condition, Metadata, OwnerReference, SchedulingPod, api_objects};
use crate::model::PodId;
use crate::model::selector::{LabelSelector, Labels, NodeSelector};

/// A longer list of pods is an error, which bounds the memory that an eviction takes.
pub const MAX_LISTED_PODS: usize = 3000;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReadError {
    /// The same request may succeed later.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Permanent(String),
}

/// The API's response to an eviction.
#[derive(Debug, Clone, PartialEq)]
pub enum Eviction {
    Accepted,
    /// For a reason that may pass, such as an exhausted disruption budget.
    Refused(String),
}

/// Selects pods that have not finished.
#[derive(Debug, Clone, PartialEq)]
pub enum PodQuery {
    OnNode(String),
    /// In all namespaces if `namespace` is `None`.
    Matching {
        namespace: Option<String>,
        selector: LabelSelector,
    },
}

pub struct NodePage {
    pub nodes: Vec<SchedulingNode>,
    /// Whether no further Node matches the selector.
    pub is_complete: bool,
}

api_objects! {
    /// A ReplicaSet, StatefulSet, DaemonSet or ReplicationController.
    Controller { metadata: Metadata, spec: ControllerSpec, status: ControllerStatus }
    ControllerSpec { replicas: Option<usize>, min_ready_seconds: u64, selector: serde_json::Value, template: PodTemplate }
    PodTemplate { spec: TemplateSpec }
    TemplateSpec { node_name: String }
    ControllerStatus { ready_replicas: usize, conditions: Vec<Condition> }
    PersistentVolume { spec: VolumeSpec }
    VolumeSpec { access_modes: Vec<String>, node_affinity: VolumeAffinity, host_path: Option<serde::de::IgnoredAny> }
    VolumeAffinity { required: Option<NodeSelector> }
    DisruptionBudget { metadata: Metadata, spec: BudgetSpec, status: BudgetStatus }
    BudgetSpec { selector: Option<LabelSelector> }
    BudgetStatus { disruptions_allowed: usize, current_healthy: usize, desired_healthy: usize }
}

impl Controller {
    /// A ReplicationController's selector is a plain map of labels.
    pub fn parse_selector(&self) -> LabelSelector {
        match serde_json::from_value::<Labels>(self.spec.selector.clone()) {
            Ok(match_labels) => LabelSelector {
                match_labels,
                ..LabelSelector::default()
            },
            Err(_) => serde_json::from_value(self.spec.selector.clone()).unwrap_or_default(),
        }
    }
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &SchedulingPod) -> bool {
        let selector = self.spec.selector.as_ref();
        self.metadata.namespace == pod.metadata.namespace
            && selector.is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }
}

#[expect(
    async_fn_in_trait,
    reason = "the agent's loop has one thread, so no future has to be Send"
)]
pub trait ClusterReader {
    /// The name of the agent's own Node.
    fn node_name(&self) -> &str;

    /// Returns at most `limit` Nodes.
    async fn list_nodes(&self, selector: &LabelSelector, limit: usize) -> Result<NodePage, ReadError>;
    async fn find_node(&self, name: &str) -> Result<Option<SchedulingNode>, ReadError>;
    /// Fails for more than `MAX_LISTED_PODS` pods.
    async fn list_pods(&self, query: &PodQuery) -> Result<Vec<SchedulingPod>, ReadError>;
    async fn find_controller(&self, namespace: &str, owner: &OwnerReference) -> Result<Option<Controller>, ReadError>;
    /// `None` if the PersistentVolumeClaim is missing, unbound or being deleted.
    async fn find_claim_volume(&self, namespace: &str, claim: &str) -> Result<Option<PersistentVolume>, ReadError>;
    async fn list_budgets(&self, namespace: &str) -> Result<Vec<DisruptionBudget>, ReadError>;
    /// Those of `images` that their registries are seen not to serve.
    async fn list_unpullable_images(&self, images: BTreeSet<String>) -> Vec<String>;
    async fn dry_run_eviction(&self, pod: &PodId) -> Result<Eviction, ReadError>;
}
