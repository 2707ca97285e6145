//! Reads the Nodes, pods, controllers, volumes and budgets that an eviction depends on.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::list::{Consistency, fetch_list};
use super::objects::{List, Metadata, objects};
use super::{Api, ApiError, drain};
use crate::actions::Host;
use crate::model::PodId;
use crate::workloads::{
    ClusterReader, Controller, DisruptionBudget, Eviction, LabelSelector, MAX_LISTED_PODS, NodePage, OwnerReference,
    PersistentVolume, PodQuery, ReadError, SchedulingNode, SchedulingPod,
};

/// A Node object takes tens of KiB, and a page is parsed whole.
const NODE_PAGE_SIZE: usize = 25;
const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

objects! {
    Claim { metadata: Metadata, spec: ClaimSpec }
    ClaimSpec { volume_name: String }
}

impl From<ApiError> for ReadError {
    fn from(error: ApiError) -> Self {
        match error.code() {
            _ if error.may_pass() => Self::Transient(error.to_string()),
            Some(403) => Self::Permanent(format!("{error}; the drain component of this release grants that")),
            _ => Self::Permanent(error.to_string()),
        }
    }
}

pub struct WorkloadReader<'a, H> {
    pub host: &'a H,
    pub api: &'a Api,
    pub node: &'a str,
}

fn encode_query(parameters: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters)
        .finish()
}

impl<H> WorkloadReader<'_, H> {
    async fn find_object<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>, ReadError> {
        Ok(self.api.find(&path).await?)
    }
}

impl<H: Host> ClusterReader for WorkloadReader<'_, H> {
    fn node_name(&self) -> &str {
        self.node
    }

    async fn list_nodes(&self, selector: &LabelSelector, limit: usize) -> Result<NodePage, ReadError> {
        let mut nodes = Vec::new();
        let mut token = String::new();
        // A filtered page can be short or empty, so the requests are counted and not the Nodes.
        for _ in 0..limit.div_ceil(NODE_PAGE_SIZE) {
            let query = encode_query(&[
                ("labelSelector", &selector.to_string()),
                ("limit", &NODE_PAGE_SIZE.to_string()),
                ("continue", &token),
            ]);
            let page: List<SchedulingNode> = self.api.get(&format!("/api/v1/nodes?{query}")).await?;
            nodes.extend(page.items);
            token = page.metadata.next_page;
            if token.is_empty() {
                break;
            }
        }
        Ok(NodePage {
            nodes,
            is_complete: token.is_empty(),
        })
    }

    async fn find_node(&self, name: &str) -> Result<Option<SchedulingNode>, ReadError> {
        self.find_object(format!("/api/v1/nodes/{name}")).await
    }

    async fn list_pods(&self, query: &PodQuery) -> Result<Vec<SchedulingPod>, ReadError> {
        let path = match query {
            PodQuery::OnNode(node) => {
                let fields = format!("spec.nodeName={node},{UNFINISHED_PODS}");
                format!("/api/v1/pods?{}", encode_query(&[("fieldSelector", &fields)]))
            }
            PodQuery::Matching { namespace, selector } => {
                let scope = namespace
                    .as_ref()
                    .map_or_default(|namespace| format!("/namespaces/{namespace}"));
                let query = encode_query(&[
                    ("labelSelector", &selector.to_string()),
                    ("fieldSelector", UNFINISHED_PODS),
                ]);
                format!("/api/v1{scope}/pods?{query}")
            }
        };
        let mut pod_count = 0;
        let keep_within_limit = |pod: SchedulingPod| {
            pod_count += 1;
            (pod_count <= MAX_LISTED_PODS).then_some(pod)
        };
        let pods = fetch_list(self.api, &path, Consistency::MostRecent, keep_within_limit)
            .await?
            .items;
        if pod_count > MAX_LISTED_PODS {
            return Err(ReadError::Permanent(format!(
                "a selector of an evicted pod matches {pod_count} pods, which exceeds the limit of {MAX_LISTED_PODS}"
            )));
        }
        Ok(pods)
    }

    async fn find_controller(&self, namespace: &str, owner: &OwnerReference) -> Result<Option<Controller>, ReadError> {
        let group = if owner.api_version == "v1" {
            "api/v1"
        } else {
            "apis/apps/v1"
        };
        let resource = owner.kind.to_lowercase();
        // The API server does not validate the name in an owner reference.
        let name: String = form_urlencoded::byte_serialize(owner.name.as_bytes()).collect();
        self.find_object(format!("/{group}/namespaces/{namespace}/{resource}s/{name}"))
            .await
    }

    async fn find_claim_volume(&self, namespace: &str, claim: &str) -> Result<Option<PersistentVolume>, ReadError> {
        let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}");
        match self.find_object::<Claim>(path).await? {
            Some(Claim { metadata, spec }) if metadata.deletion_timestamp.is_none() && !spec.volume_name.is_empty() => {
                self.find_object(format!("/api/v1/persistentvolumes/{}", spec.volume_name))
                    .await
            }
            _ => Ok(None),
        }
    }

    async fn list_budgets(&self, namespace: &str) -> Result<Vec<DisruptionBudget>, ReadError> {
        let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
        Ok(fetch_list(self.api, &path, Consistency::MostRecent, Some).await?.items)
    }

    async fn list_unpullable_images(&self, images: BTreeSet<String>) -> Vec<String> {
        Box::pin(self.host.query_unpullable_images(images)).await
    }

    async fn dry_run_eviction(&self, pod: &PodId) -> Result<Eviction, ReadError> {
        Ok(drain::evict(self.api, pod, true).await?)
    }
}
