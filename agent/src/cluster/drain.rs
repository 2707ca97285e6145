//! Cordon, eviction and uncordon.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::node::fetch_node;
use super::{Api, ApiError};
use crate::model::{Node, PodId, keys};
use crate::workloads::Eviction;

/// The kubelet writes to the Node too, so a guarded write can meet a newer version.
const CONFLICTS: u32 = 5;

/// The values to give our mark and `unschedulable`.
struct Cordon {
    mark: Value,
    unschedulable: bool,
}

/// Marks the cordon as the plan's in the same write, unless a cordon is already there.
pub async fn cordon(api: &Api, name: &str, plan: &str) -> Result<(), ApiError> {
    let wanted = |node: &Node| {
        if node.unschedulable {
            return None;
        }
        Some(Cordon {
            mark: plan.into(),
            unschedulable: true,
        })
    };
    change(api, name, wanted).await
}

/// Removes the plan's mark. With `lift` its cordon goes too; without, it becomes the operator's.
pub async fn release(api: &Api, name: &str, plan: &str, lift: bool) -> Result<(), ApiError> {
    let wanted = |node: &Node| {
        if node.annotations.get(keys::CORDONED)? != plan {
            return None;
        }
        Some(Cordon {
            mark: Value::Null,
            unschedulable: node.unschedulable && !lift,
        })
    };
    match change(api, name, wanted).await {
        Err(error) if error.code() == Some(404) => Ok(()),
        result => result,
    }
}

/// `wanted` gives `None` to leave the Node alone.
async fn change(api: &Api, name: &str, wanted: impl Fn(&Node) -> Option<Cordon>) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let (node, version) = fetch_node(api, name).await?;
        let Some(cordon) = wanted(&node) else {
            return Ok(());
        };
        let patch = json!({
            "metadata": {"resourceVersion": version, "annotations": {keys::CORDONED: cordon.mark}},
            "spec": {"unschedulable": cordon.unschedulable},
        });
        match api.patch(&format!("/api/v1/nodes/{name}"), &patch).await {
            Err(error) if error.code() == Some(409) && conflicts < CONFLICTS => conflicts += 1,
            result => return result,
        }
    }
}

/// Asks for one eviction. A pod that is gone counts as evicted.
pub async fn evict(api: &Api, pod: &PodId, dry_run: bool) -> Result<Eviction, ApiError> {
    let PodId { namespace, name, uid } = pod;
    let dry_run: &[&str] = if dry_run { &["All"] } else { &[] };
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": dry_run},
    });
    match api
        .create::<IgnoredAny>(
            &format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
            &eviction,
        )
        .await
    {
        Ok(_) | Err(ApiError::Refused { code: 404 | 409, .. }) => Ok(Eviction::Accepted),
        // The namespace controller deletes the pod, and the caller waits until it is gone.
        Err(ApiError::Refused { code: 403, message }) if message.contains("because it is being terminated") => {
            Ok(Eviction::Accepted)
        }
        // 500 is also the answer for a pod that several budgets match, which only the drain's deadline ends.
        Err(ApiError::Refused {
            code: 429 | 500,
            message,
        }) => Ok(Eviction::Refused(message)),
        Err(error) => Err(error),
    }
}
