//! Which pods are never evicted: those that ask not to be disrupted, and those that would not be replaced.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::text::list;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Any value but `false` protects the pod: Karpenter also takes a duration, and the descheduler ignores the value.
const PROTECTING_ANNOTATIONS: [&str; 3] = [
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-evict",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction",
];

/// What a pod's annotations say about evicting it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionPreference {
    /// With the key of the annotation.
    Forbidden(String),
    /// The pod may be evicted even if nodetend does not know that its controller replaces it.
    Allowed,
}

impl EvictionPreference {
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let has_value = |key: &str, value: &str| {
            annotations
                .get(key)
                .map(|actual| actual.trim().eq_ignore_ascii_case(value))
        };
        let protecting = PROTECTING_ANNOTATIONS
            .into_iter()
            .find(|key| has_value(key, "false") == Some(false));
        match (protecting, has_value(SAFE_TO_EVICT, "true")) {
            (Some(key), _) => Some(Self::Forbidden(key.into())),
            (None, Some(false)) => Some(Self::Forbidden(SAFE_TO_EVICT.into())),
            (None, Some(true)) => Some(Self::Allowed),
            (None, None) => None,
        }
    }
}

/// Whether this is one of Kubernetes' own controllers that replace an evicted pod. A Job is not: the eviction loses the
/// pod's work and counts against `backoffLimit`.
pub fn is_replacing_controller(api_version: &str, kind: &str) -> bool {
    matches!(
        (api_version, kind),
        ("apps/v1", "ReplicaSet" | "StatefulSet" | "DaemonSet") | ("v1", "ReplicationController")
    )
}

impl Pod {
    /// Why nodetend never evicts this pod, as a predicate of the pod.
    pub fn eviction_blocker(&self) -> Option<String> {
        let Some(kind) = self.controller.as_deref().filter(|_| self.static_uid.is_none()) else {
            return Some("has no controller".into());
        };
        let default_api_version = if kind == "ReplicationController" {
            "v1"
        } else {
            "apps/v1"
        };
        let api_version = self.controller_api_version.as_deref().unwrap_or(default_api_version);
        match &self.eviction_preference {
            Some(EvictionPreference::Forbidden(key)) => Some(format!("forbids eviction with the annotation {key}")),
            None if !is_replacing_controller(api_version, kind) => Some(format!(
                "belongs to a {kind}, which may not replace it or may lose its work (the annotation {SAFE_TO_EVICT}=true allows eviction)"
            )),
            Some(EvictionPreference::Allowed) | None => None,
        }
    }

    pub fn replaceable(&self) -> bool {
        self.eviction_blocker().is_none()
    }
}

/// Names the `pods` that must not be evicted, each with its reason. One that terminates already is not counted.
pub fn find_eviction_blockers<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Option<String> {
    let running = pods.into_iter().filter(|pod| !pod.terminating);
    let blockers: Vec<_> = running
        .filter_map(|pod| Some(format!("{} {}", pod.id, pod.eviction_blocker()?)))
        .collect();
    (!blockers.is_empty()).then(|| format!("a pod must not be evicted: {}", list(blockers)))
}
