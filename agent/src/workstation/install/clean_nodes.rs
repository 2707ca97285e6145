//! The Job that Helm runs after it has deleted the release, and with it the agents' RBAC permissions.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};

use super::{NAME_LABEL, Named};
use crate::cluster::Api;
use crate::cluster::objects::NodeObject;
use crate::cluster::traces::{self, Extent, Traces};
use crate::workstation::paging::{all, each, labelled};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a pod's termination grace period. A pod on a dead node never goes.
const AGENT_STOP_TIMEOUT: Duration = Duration::from_secs(40);

/// Removes what the agents wrote to the Nodes. The operator's labels and annotations stay for the next installation.
pub async fn clean_nodes(api: &Api, namespace: &str) -> anyhow::Result<bool> {
    // An agent may still be rolling back a repair, and its cordon has to last until then.
    let selector = labelled(&format!("{NAME_LABEL}=nodetend"));
    let pods_path = format!("/api/v1/namespaces/{namespace}/pods?{selector}");
    let deadline = Instant::now() + AGENT_STOP_TIMEOUT;
    while Instant::now() < deadline {
        let pods = all::<Named>(api, &pods_path, "the agents' pods").await;
        if pods.context("cannot list the agents' pods")?.is_empty() {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    let mut node_names = Vec::new();
    let listed = each(api, "/api/v1/nodes", "Nodes", |node: NodeObject| {
        if !Traces::on(&node).is_empty() {
            node_names.push(node.metadata.name);
        }
    });
    listed.await.context("cannot list the Nodes")?;
    for node_name in node_names {
        traces::remove(api, &node_name, Extent::AgentOutput).await?;
    }
    Ok(true)
}
