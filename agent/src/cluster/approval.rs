//! Removing from the agent's Node what is good for one use: an approval, or a request.

use serde_json::{Map, Value, json};

use super::{Api, ApiError};
use crate::model::{Node, keys};

/// Fails with 409 if the Node has changed since it was read at `version`.
pub async fn remove(api: &Api, node: &Node, version: &str) -> Result<(), ApiError> {
    remove_keys(api, node, version, [keys::APPROVE, keys::APPROVED_BY]).await
}

pub async fn remove_request(api: &Api, node: &Node, version: &str) -> Result<(), ApiError> {
    remove_keys(api, node, version, [keys::REQUEST, keys::REQUESTED_BY]).await
}

async fn remove_keys(api: &Api, node: &Node, version: &str, spent: [&str; 2]) -> Result<(), ApiError> {
    let present = node.annotations.keys();
    let spent = present.filter(|key| spent.iter().any(|spent| key.eq_ignore_ascii_case(spent)));
    let annotations: Map<_, _> = spent.map(|key| (key.clone(), Value::Null)).collect();
    let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
    api.patch(&format!("/api/v1/nodes/{}/status", node.name), &patch).await
}
