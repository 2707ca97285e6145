//! Setting and lifting nodetend's taint, and the little that an agent has to know of other Nodes for that.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::objects::{List, NodeObject};
use super::{Api, ApiError};
use crate::model::{Node, keys};
use crate::policy::taint::can_stand_in;

const SCHEDULABLE: &str =
    "/api/v1/nodes?fieldSelector=spec.unschedulable%3Dfalse&labelSelector=kubernetes.io%2Fos%21%3Dwindows";
const PAGE: usize = 10;
/// An agent never lists all Nodes.
const MAX_NODES_SEARCHED: usize = 100;
/// The kubelet writes to the Node too, so a guarded write can meet a newer version.
const CONFLICTS: u32 = 5;

/// Gives the Node our taint with this value, or takes it away. The other taints are written back as they were read.
///
/// `still_wanted` sees the Node as it is at the moment of the write. Returns what it said.
pub async fn set(
    api: &Api,
    name: &str,
    check: Option<&str>,
    still_wanted: impl Fn(&Node) -> bool,
) -> Result<bool, ApiError> {
    let path = format!("/api/v1/nodes/{name}");
    let mut conflicts = 0;
    loop {
        let object: Value = api.get(&path).await?;
        if !NodeObject::deserialize(&object).is_ok_and(|node| still_wanted(&node.into())) {
            return Ok(false);
        }
        let mut taints = object["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.retain(|taint| taint["key"] != keys::TAINT);
        taints.extend(check.map(|check| json!({"key": keys::TAINT, "value": check, "effect": "NoSchedule"})));
        let version = &object["metadata"]["resourceVersion"];
        let change = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        match api.merge(&path, &change).await {
            Err(error) if error.code() == Some(409) && conflicts < CONFLICTS => conflicts += 1,
            result => return result.map(|()| true),
        }
    }
}

/// The API server counts them for a list of one.
pub async fn count_nodes(api: &Api) -> Result<usize, ApiError> {
    let first: List<IgnoredAny> = api.get("/api/v1/nodes?limit=1").await?;
    Ok(first.items.len() + first.metadata.remaining_item_count)
}

pub async fn find_node(api: &Api, name: &str) -> Result<Option<Node>, ApiError> {
    let object: Option<NodeObject> = api.find(&format!("/api/v1/nodes/{name}")).await?;
    Ok(object.map(Node::from))
}

/// The name of a Node that can take `own`'s pods. `likely` is tried first.
pub async fn find_stand_in(api: &Api, own: &Node, likely: Option<&str>) -> Result<Option<String>, ApiError> {
    if let Some(name) = likely
        && find_node(api, name)
            .await?
            .is_some_and(|other| can_stand_in(&other, own))
    {
        return Ok(Some(name.into()));
    }
    let mut next = String::new();
    for _ in 0..MAX_NODES_SEARCHED / PAGE {
        let page: List<NodeObject> = api.get(&format!("{SCHEDULABLE}&limit={PAGE}&continue={next}")).await?;
        let mut nodes = page.items.into_iter().map(Node::from);
        if let Some(other) = nodes.find(|other| can_stand_in(other, own)) {
            return Ok(Some(other.name));
        }
        next = page.metadata.next_page;
        if next.is_empty() {
            break;
        }
    }
    Ok(None)
}
