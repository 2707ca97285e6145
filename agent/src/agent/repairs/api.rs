//! The API as a repair uses it.

use std::sync::Arc;
use std::time::Duration;

use crate::actions::{Host, Machine, StepError};
use crate::cluster::node::{fetch_node, fetch_pods};
use crate::cluster::workloads::WorkloadReader;
use crate::cluster::{Api, ApiError, approval, drain, leases};
use crate::executor::{ApiFailure, ApiWrite, Cluster};
use crate::model::{Node, Pod, PodId};
use crate::policy::Fleet;
use crate::workloads::{ClusterReader, Eviction};

/// The API, with this agent's names in it.
pub struct RepairApi {
    pub api: Arc<Api>,
    pub node: String,
    pub namespace: String,
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn failure(error: ApiError) -> ApiFailure {
    match error.code() {
        Some(409) => ApiFailure::Conflict,
        _ => ApiFailure::Unavailable(error.to_string()),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn step_error(error: ApiError) -> StepError {
    if error.may_pass() {
        StepError::ApiAway(error.to_string())
    } else {
        StepError::Failed(error.to_string())
    }
}

impl RepairApi {
    pub async fn fleet(&self) -> Result<Fleet, ApiFailure> {
        if self.api.borrows_from_kubelet() {
            let why = "the kubelet's credentials cannot take the fleet's Leases; \
                       to repair, a host service needs a --kubeconfig of its own";
            return Err(ApiFailure::Unavailable(why.into()));
        }
        leases::list(&self.api, &self.namespace).await.map_err(failure)
    }

    /// With its version; `None` if it has been deleted.
    pub async fn node(&self) -> Result<Option<(Node, String)>, ApiFailure> {
        match fetch_node(&self.api, &self.node).await {
            Ok(found) => Ok(Some(found)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(failure(error)),
        }
    }

    pub async fn cluster(&self) -> Result<Cluster, ApiFailure> {
        let pods = fetch_pods(&self.api, &self.node).await.map_err(failure)?;
        let fleet = self.fleet().await?;
        let (node, version) = self.node().await?.unzip();
        Ok(Cluster {
            fleet,
            pods,
            node,
            node_version: version.unwrap_or_default(),
        })
    }

    /// `plan` is the id of the plan that is running.
    pub async fn write(&self, write: &ApiWrite, plan: &str) -> Result<(), ApiFailure> {
        let written = match write {
            ApiWrite::Lease(lease) => leases::write(&self.api, &self.namespace, lease).await,
            ApiWrite::SpendApproval { node, version } => approval::remove(&self.api, node, version).await,
            ApiWrite::HandOverCordon => drain::release(&self.api, &self.node, plan, false).await,
        };
        written.map_err(failure)
    }
}

/// What the actions of one plan work on.
pub struct PlanMachine<'a, H> {
    pub api: &'a RepairApi,
    pub reader: WorkloadReader<'a, H>,
    pub plan: &'a str,
    pub accepts_downtime: bool,
    pub settle_time: Duration,
}

impl<H: Host> Machine for PlanMachine<'_, H> {
    fn host(&self) -> &impl Host {
        self.reader.host
    }

    fn cluster(&self) -> &impl ClusterReader {
        &self.reader
    }

    fn accepts_downtime(&self) -> bool {
        self.accepts_downtime
    }

    fn now(&self) -> jiff::Timestamp {
        crate::clock::now()
    }

    fn settle_time(&self) -> Duration {
        self.settle_time
    }

    async fn cordon(&self) -> Result<(), StepError> {
        drain::cordon(&self.api.api, &self.api.node, self.plan)
            .await
            .map_err(step_error)
    }

    async fn uncordon(&self) -> Result<(), StepError> {
        drain::release(&self.api.api, &self.api.node, self.plan, true)
            .await
            .map_err(step_error)
    }

    async fn pods(&self) -> Result<Vec<Pod>, StepError> {
        fetch_pods(&self.api.api, &self.api.node).await.map_err(step_error)
    }

    async fn evict(&self, pod: &PodId) -> Result<Eviction, StepError> {
        drain::evict(&self.api.api, pod, false).await.map_err(step_error)
    }
}
