//! What nodetend and its operators have left on the Node objects.

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::objects::NodeObject;
use super::{Api, ApiError};
use crate::model::keys;
use crate::model::monitor::conditions_in;

/// The kubelet writes to its Node too, so a guarded write can meet a newer version.
const CONFLICTS: u32 = 10;

/// The annotations that an agent writes. Every other key under nodetend's prefixes is the operator's.
const AGENT_ANNOTATIONS: [&str; 3] = [keys::REPORT, keys::CORDONED, keys::CONDITIONS];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Conditions, the taint, the cordon and the agent's annotations.
    AgentOutput,
    /// Also the operator's permissions, silences and policy label.
    Everything,
}

pub struct Traces {
    annotations: Vec<String>,
    labels: Vec<String>,
    conditions: Vec<String>,
    has_taint: bool,
    /// A cordon that still has our mark. One that a failed repair has handed over is the operator's.
    pub has_cordon: bool,
}

fn is_ours(key: &str) -> bool {
    [keys::PREFIX, keys::OPS_PREFIX, keys::SILENCE_PREFIX]
        .iter()
        .any(|prefix| keys::behind(prefix, key).is_some())
}

fn removal<'a>(keys: impl IntoIterator<Item = &'a String>) -> Map<String, Value> {
    keys.into_iter().map(|key| (key.clone(), Value::Null)).collect()
}

impl Traces {
    pub fn on(node: &NodeObject) -> Self {
        let metadata = &node.metadata;
        let kinds = node.status.conditions.iter().map(|condition| condition.kind.clone());
        let listed = metadata.annotations.get(keys::CONDITIONS).map_or("", String::as_str);
        let is_a_monitors = |kind: &str| conditions_in(listed).any(|own| own == kind);
        Self {
            annotations: metadata
                .annotations
                .keys()
                .filter(|key| is_ours(key))
                .cloned()
                .collect(),
            labels: metadata.labels.keys().filter(|key| is_ours(key)).cloned().collect(),
            conditions: kinds
                .filter(|kind| kind.starts_with("Nodetend") || is_a_monitors(kind))
                .collect(),
            has_taint: node.spec.taints.iter().any(|taint| taint.key == keys::TAINT),
            has_cordon: node.spec.unschedulable && metadata.annotations.contains_key(keys::CORDONED),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.annotations.is_empty() && self.labels.is_empty() && self.conditions.is_empty() && !self.has_taint
    }

    /// The keys that an operator has set, and would have to set again.
    pub fn settings(&self) -> impl Iterator<Item = &String> {
        let keys = self.labels.iter().chain(&self.annotations);
        keys.filter(|key| !AGENT_ANNOTATIONS.contains(&key.as_str()))
    }
}

pub async fn remove(api: &Api, node: &str, extent: Extent) -> anyhow::Result<()> {
    let mut conflicts = 0;
    loop {
        match try_to_remove(api, node, extent).await {
            Err(error) if error.code() == Some(409) && conflicts < CONFLICTS => conflicts += 1,
            Err(error) if error.code() == Some(404) => return Ok(()),
            removed => return removed.with_context(|| format!("cannot clean the Node {node}")),
        }
    }
}

/// One request for each kind of trace, since an agent may have the permission for `nodes/status` only, and a kubelet may
/// not change taints.
async fn try_to_remove(api: &Api, name: &str, extent: Extent) -> Result<(), ApiError> {
    let node_path = format!("/api/v1/nodes/{name}");
    let mut node: NodeObject = api.get(&node_path).await?;
    let mut traces = Traces::on(&node);
    let mut status_keys = traces.annotations.iter();
    if !traces.conditions.is_empty() || status_keys.any(|key| key == keys::REPORT || key == keys::CONDITIONS) {
        let deletions = traces
            .conditions
            .iter()
            .map(|kind| json!({"type": kind, "$patch": "delete"}));
        let patch = json!({
            "metadata": {"annotations": {keys::REPORT: null, keys::CONDITIONS: null}},
            "status": {"conditions": deletions.collect::<Vec<_>>()},
        });
        api.patch(&format!("{node_path}/status"), &patch).await?;
        node = api.get(&node_path).await?;
        traces = Traces::on(&node);
    }
    if extent == Extent::AgentOutput {
        traces
            .annotations
            .retain(|key| AGENT_ANNOTATIONS.contains(&key.as_str()));
        traces.labels.clear();
    }
    if !traces.annotations.is_empty() || !traces.labels.is_empty() {
        let mut patch = json!({"metadata": {
            "resourceVersion": node.metadata.resource_version,
            "annotations": removal(&traces.annotations),
            "labels": removal(&traces.labels),
        }});
        if traces.has_cordon {
            patch["spec"]["unschedulable"] = Value::Null;
        }
        api.merge(&node_path, &patch).await?;
        node = api.get(&node_path).await?;
    }
    if !traces.has_taint {
        return Ok(());
    }
    node.spec.taints.retain(|taint| taint.key != keys::TAINT);
    let patch = json!({
        "metadata": {"resourceVersion": node.metadata.resource_version},
        "spec": {"taints": node.spec.taints},
    });
    api.merge(&node_path, &patch).await
}
