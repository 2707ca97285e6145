//! What actions can ask of the node and the API. The agent implements it for real, and tests with a fake.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use crate::model::{AddressLease, Pod, PodId, RemovableKind, Snapshot, SpaceGoal};
use crate::workloads::{ClusterReader, Eviction, ReadError};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum StepError {
    /// No fault of the step. It is tried again when the API is back.
    #[error("{0}")]
    ApiAway(String),
    #[error("{0}")]
    Failed(String),
}

impl From<ReadError> for StepError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Transient(reason) => Self::ApiAway(reason),
            ReadError::Permanent(reason) => Self::Failed(reason),
        }
    }
}

/// Each change is harmless to repeat. A method that returns text returns a line for the history.
#[expect(
    async_fn_in_trait,
    reason = "the agent's loop has one thread, so no future has to be Send"
)]
pub trait Host {
    /// The node as it is now.
    async fn snapshot(&self) -> Snapshot;

    /// Those of `images` whose registries, asked through the node's runtime, lack them or do not respond.
    async fn query_unpullable_images(&self, images: BTreeSet<String>) -> Vec<String>;

    async fn add_address(&self, device: &str, address: IpNet) -> Result<(), StepError>;
    async fn remove_address(&self, device: &str, address: IpNet) -> Result<(), StepError>;
    async fn set_sysctl(&self, key: &str, value: &str) -> Result<(), StepError>;
    /// Never overwrites a file that has other content.
    async fn rename(&self, from: &str, to: &str) -> Result<(), StepError>;

    /// Writes our drop-in to start `binary` with the unit's own arguments, or removes it for `None`.
    async fn set_kubelet_binary(&self, unit: &str, binary: Option<&str>) -> Result<(), StepError>;
    async fn reload_systemd(&self) -> Result<(), StepError>;
    /// Returns when systemd's job has ended, which does not mean that the process will last.
    async fn restart_unit(&self, unit: &str) -> Result<(), StepError>;
    /// Restores the files of the rollback checkpoint, and restarts its unit. `None` if there was nothing to restore.
    async fn restore_settings(&self) -> Result<Option<String>, StepError>;
    /// The kubelet starts it again.
    async fn stop_container(&self, pod: &PodId, name: &str) -> Result<(), StepError>;

    /// These four check each item again just before they delete it.
    async fn free_addresses(&self, dir: &str, leases: &[AddressLease]) -> Result<String, StepError>;
    async fn remove_empty_cache(&self, names: &[String]) -> Result<(), StepError>;
    async fn remove_files(&self, paths: &[(RemovableKind, String)], until: &SpaceGoal) -> Result<String, StepError>;
    async fn remove_images(&self, images: &[(String, String)], until: &SpaceGoal) -> Result<String, StepError>;
}

/// The host, and its Node in the API.
#[expect(
    async_fn_in_trait,
    reason = "the agent's loop has one thread, so no future has to be Send"
)]
pub trait Machine {
    fn host(&self) -> &impl Host;
    fn cluster(&self) -> &impl ClusterReader;
    /// Whether the running plan's approval allows the evictions that cause downtime.
    fn accepts_downtime(&self) -> bool;
    fn now(&self) -> Timestamp;
    /// The value of `timing.settle`.
    fn settle_time(&self) -> Duration;

    /// Marks the cordon as the running plan's, unless someone else's is already there.
    async fn cordon(&self) -> Result<(), StepError>;
    /// Lifts only a cordon that has the running plan's mark.
    async fn uncordon(&self) -> Result<(), StepError>;
    /// This Node's pods, straight from the API.
    async fn pods(&self) -> Result<Vec<Pod>, StepError>;
    async fn evict(&self, pod: &PodId) -> Result<Eviction, StepError>;
}
