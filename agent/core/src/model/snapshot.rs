//! Everything that the checks and the policy see.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::{
    Cni, Disks, Host, JournalFault, Kubelet, Mount, Network, Node, Observed, Occurrence, Peer, Pod, ProvisionerLog,
    Record, Runtime, RuntimeFault, Settings, Unit,
};

/// Rises only when an older release could misread a snapshot. New fields have defaults instead.
pub const SNAPSHOT_SCHEMA: u32 = 1;

/// Several copies are in use while the node is read, so they share the parts that can be large.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub schema: u32,
    pub taken_at: Timestamp,
    /// It is a single command's, which cannot wait to see whether a fault passes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub single_look: bool,
    pub node_name: String,
    pub config: Arc<Config>,
    pub history: Observed<Vec<Record>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_fault: Option<JournalFault>,
    pub host: Observed<Host>,
    pub node: Observed<Node>,
    /// The API server has answered that there is no such Node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub node_missing: bool,
    /// When the agent last saw its Node or reached the API server again, after a time in which it could not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_back_at: Option<Timestamp>,
    pub pods: Observed<Arc<Vec<Pod>>>,
    pub api_version: Observed<String>,
    /// A few other Nodes, fetched only when this node has no route to any.
    pub peers: Observed<Vec<Peer>>,
    pub network: Observed<Arc<Network>>,
    #[serde(default = "Observed::not_recorded")]
    pub pod_namespaces: Observed<Arc<Vec<super::PodNamespace>>>,
    #[serde(default = "Observed::not_recorded")]
    pub prerequisites: Observed<Arc<super::Prerequisites>>,
    pub cni: Observed<Arc<Cni>>,
    #[serde(default = "Observed::not_recorded")]
    pub cni_agents: Observed<super::CniAgents>,
    #[serde(default = "Observed::not_recorded")]
    pub paths: Observed<super::Paths>,
    #[serde(default = "Observed::not_recorded")]
    pub services: Observed<super::Services>,
    #[serde(default = "Observed::not_recorded")]
    pub resolv_conf: Observed<super::ResolvConf>,
    #[serde(default = "Observed::not_recorded")]
    pub firewall: Observed<super::Firewall>,
    #[serde(default = "Observed::not_recorded")]
    pub kernel_tables: Observed<super::KernelTables>,
    #[serde(default = "Observed::not_recorded")]
    pub kernel: Observed<Arc<super::Kernel>>,
    pub unit: Observed<Unit>,
    pub kubelet: Observed<Kubelet>,
    /// `None` in a snapshot of an older release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub membership: Option<Observed<super::Membership>>,
    #[serde(skip_serializing_if = "super::Symptoms::is_empty")]
    pub symptoms: super::Symptoms,
    pub runtime: Observed<Arc<Runtime>>,
    pub runtime_fault: Option<RuntimeFault>,
    #[serde(default = "Observed::not_recorded")]
    pub runtime_start: Observed<super::RuntimeStart>,
    #[serde(default = "Observed::not_recorded")]
    pub boot: Observed<super::Boot>,
    #[serde(skip_serializing_if = "super::Daemons::is_empty")]
    pub daemons: super::Daemons,
    #[serde(default = "Observed::not_recorded")]
    pub resources: Observed<super::Resources>,
    #[serde(default = "Observed::not_recorded")]
    pub clock: Observed<super::NodeClock>,
    #[serde(default = "Observed::not_recorded")]
    pub identity: Observed<super::Identity>,
    pub disks: Observed<Disks>,
    pub mounts: Observed<Vec<Mount>>,
    pub provisioners: Observed<Vec<ProvisionerLog>>,
    /// By the names in the config.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub custom: std::collections::BTreeMap<String, Observed<super::rules::CustomReading>>,
    /// What the sources have seen happen lately.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub occurrences: Vec<Occurrence>,
}

/// How long before `now` `then` was; zero if it lies ahead.
pub fn age(now: Timestamp, then: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

impl Snapshot {
    pub fn age(&self, then: Timestamp) -> Duration {
        age(self.taken_at, then)
    }

    /// Whether the machine booted or joined so recently that things may still be missing.
    pub fn starting_up(&self) -> bool {
        let starts = [
            self.host.seen().and_then(|host| host.booted_at),
            self.node.seen().map(|node| node.created_at),
        ];
        starts
            .into_iter()
            .flatten()
            .any(|start| self.age(start) < *self.config.timing.grace)
    }

    /// Whether it is known that no kubelet runs.
    pub fn kubelet_down(&self) -> bool {
        self.kubelet.seen().is_some_and(|kubelet| kubelet.process.is_none())
    }

    /// Containers outlive the kubelet and the runtime in a shutdown, by as long as the slowest unit takes to stop.
    pub fn shutting_down(&self) -> bool {
        self.unit.seen().is_some_and(|unit| unit.system_stopping)
    }

    /// Whether `then` is so recent that whoever made the change may not have finished.
    pub fn unsettled(&self, then: Timestamp) -> bool {
        self.age(then) < *self.config.timing.settle
    }

    /// Those of the running kubelet, if they could be read.
    pub fn settings(&self) -> Option<&Settings> {
        self.kubelet.seen()?.settings.seen()
    }

    /// The node's pods, or none if the API has not said.
    pub fn known_pods(&self) -> &[Pod] {
        self.pods.seen().map_or(&[], |pods| pods)
    }

    /// The pod with this UID, as the kubelet and the runtime know it.
    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.seen()?.iter().find(|pod| pod.local_uid() == uid)
    }

    /// "namespace/name", or the UID of a pod that neither the API nor the runtime knows.
    pub fn pod_name(&self, uid: &str) -> String {
        if let Some(pod) = self.pod(uid) {
            return pod.id.to_string();
        }
        if let Some(runtime) = self.runtime.seen()
            && let Some(sandbox) = runtime.sandboxes.iter().find(|sandbox| sandbox.pod.uid == uid)
        {
            return sandbox.pod.to_string();
        }
        uid.to_owned()
    }
}
