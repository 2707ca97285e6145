//! The agent's own Node and its pods, read once. `watch` keeps them current.

use std::sync::Arc;

use crate::cluster::list::{Consistency, fetch_list};
use crate::cluster::objects::{List, NodeObject, PodObject};
use crate::cluster::{Api, ApiError};
use crate::model::{NoVerdict, Node, Observed, Peer, Pod, unknown};

/// What the API says about the agent's own Node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OwnNode {
    pub node: Observed<Node>,
    /// The answer was that there is no such Node.
    pub missing: bool,
    pub pods: Observed<Arc<Vec<Pod>>>,
    pub api_version: Observed<String>,
}

impl OwnNode {
    pub fn unknown(reason: &str) -> Self {
        Self {
            node: Observed::Failed(reason.into()),
            missing: false,
            pods: Observed::Failed(reason.into()),
            api_version: Observed::Failed(reason.into()),
        }
    }

    /// Whether every part has been asked for, with or without success.
    pub fn answered(&self) -> bool {
        self.node != Observed::default() && self.pods != Observed::default() && self.api_version != Observed::default()
    }
}

/// The Node, and its `resourceVersion`.
pub async fn fetch_node(api: &Api, name: &str) -> Result<(Node, String), ApiError> {
    let object: NodeObject = api.get(&format!("/api/v1/nodes/{name}")).await?;
    let version = object.metadata.resource_version.clone();
    Ok((object.into(), version))
}

pub async fn fetch_pods(api: &Api, node: &str) -> Result<Vec<Pod>, ApiError> {
    let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
    let convert = |object: PodObject| Some(Pod::from(object));
    Ok(fetch_list(api, &path, Consistency::MostRecent, convert).await?.items)
}

/// The requests take turns on one connection. A second one would resume the TLS session, and since kube's client
/// leaves Nagle's algorithm on, its first request would wait 40 ms for an acknowledgement.
pub async fn fetch(api: &Api, name: &str) -> OwnNode {
    let node = fetch_node(api, name).await;
    let api_version = api.version().await;
    let pods = fetch_pods(api, name).await;
    OwnNode {
        missing: node.as_ref().is_err_and(|error| error.code() == Some(404)),
        node: observed(node.map(|(node, _)| node)),
        pods: observed(pods.map(Arc::new)),
        api_version: observed(api_version),
    }
}

pub(super) fn observed<T>(result: Result<T, ApiError>) -> Observed<T> {
    result.map_err(NoVerdict::from).into()
}

/// One small page of Nodes, never the whole list.
pub async fn fetch_peers(api: &Api, own_name: &str) -> Result<Vec<Peer>, NoVerdict> {
    let page: List<NodeObject> = match api.get("/api/v1/nodes?limit=5").await {
        Err(error) if error.code() == Some(403) => {
            return unknown("there is no route to any peer, and these credentials cannot tell whether there are peers");
        }
        page => page?,
    };
    let mut peers = Vec::new();
    for node in page.items.into_iter().map(Node::from) {
        if node.name != own_name && node.flannel("backend-type").is_some() {
            // What a dead Node announces may be out of date.
            let endpoints = if node.is("Ready") {
                crate::facts::network::tunnel::endpoints(&node)
            } else {
                Vec::new()
            };
            peers.push(Peer {
                endpoints,
                name: node.name,
                pod_cidrs: node.pod_cidrs,
            });
        }
    }
    Ok(peers)
}
