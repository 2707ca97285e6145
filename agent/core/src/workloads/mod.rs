//! What an eviction does to a workload: whether a pod's replacement can be scheduled on a healthy node, and whether it
//! becomes ready there.

mod assessment;
mod filters;
mod node;
mod placement;
mod pod;
mod reader;
mod restart;
mod rollout;

pub use assessment::{
    Assessment, EvictionScope, PodAtRisk, assess_eviction, find_budget_blockers, find_refusal, format_pods_at_risk,
};
pub use filters::{NodeUsage, find_overcommitment};
pub use node::SchedulingNode;
pub use pod::{OwnerReference, SchedulingPod};
pub use reader::{
    ClusterReader, Controller, DisruptionBudget, Eviction, MAX_LISTED_PODS, NodePage, PersistentVolume, PodQuery,
    ReadError,
};
pub use restart::list_pods_losing_readiness;
pub use rollout::{ReplacementState, Rollout};

pub use crate::model::selector::LabelSelector;
