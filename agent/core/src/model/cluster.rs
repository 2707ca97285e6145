//! The parts of API objects that the agent needs. Pod arguments and environments are left out: they hold secrets.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::StartFailure;

/// The annotations and the label that nodetend reads or writes on a Node.
pub mod keys {
    pub const PREFIX: &str = "nodetend.io/";
    pub const REPAIR: &str = "nodetend.io/repair";
    pub const ALLOW_DISRUPTION: &str = "nodetend.io/allow-disruption";
    pub const APPROVE: &str = "nodetend.io/approve";
    /// Follows the plan's id in an approval, to allow the evictions that cause downtime.
    pub const ACCEPT_DOWNTIME: &str = "accept-downtime";
    pub const POLICY: &str = "nodetend.io/policy";
    /// Written by the agent: its findings, for `nodetend fleet`.
    pub const REPORT: &str = "nodetend.io/report";
    /// Written by the agent together with a cordon of its own.
    pub const CORDONED: &str = "nodetend.io/cordoned";

    /// The key of the one taint that an agent sets. Its value is the check that is critical.
    pub const TAINT: &str = "nodetend.io/problem";

    /// Release 0.1.0 takes any unknown key under our first prefix for a mistake, so later keys have others.
    pub const OPS_PREFIX: &str = "ops.nodetend.io/";
    /// The user who wrote the approval. The admission policy lets users write only their own names.
    pub const APPROVED_BY: &str = "ops.nodetend.io/approved-by";
    /// What a workstation asks of the agent, which removes it before it acts.
    pub const REQUEST: &str = "ops.nodetend.io/request";
    pub const REQUESTED_BY: &str = "ops.nodetend.io/requested-by";
    /// Written by the agent: the types of the conditions that its monitors have set, separated by commas.
    pub const CONDITIONS: &str = "ops.nodetend.io/conditions";
    /// Followed by a check's id.
    pub const SILENCE_PREFIX: &str = "silence.nodetend.io/";

    /// Annotations by which other tools say that they are at work on the node.
    pub const KURED_REBOOT: &str = "weave.works/kured-reboot-in-progress";
    pub const MACHINE_CONFIG_STATE: &str = "machineconfiguration.openshift.io/state";

    /// Whether a key has our prefix, in any letter case.
    pub fn is_ours(key: &str) -> bool {
        behind(PREFIX, key).is_some()
    }

    /// The name in a key that has this prefix, in any letter case.
    pub fn behind<'a>(prefix: &str, key: &'a str) -> Option<&'a str> {
        let (start, name) = key.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(name)
    }

    /// Whether a key has one of our names behind a mistyped prefix, such as `nodetend/repair`.
    pub fn is_mistyped(key: &str) -> bool {
        let Some((prefix, name)) = key.split_once('/') else {
            return false;
        };
        let ours = [REPAIR, ALLOW_DISRUPTION, APPROVE, POLICY].map(|key| &key[PREFIX.len()..]);
        if is_ours(key) || !ours.iter().any(|own| own.eq_ignore_ascii_case(name)) {
            return false;
        }
        let prefix = prefix.to_lowercase();
        prefix.starts_with("nodetend") || strsim::damerau_levenshtein(&prefix, "nodetend.io") <= 2
    }
}

/// Such a name is safe in a path of the API and in a command.
pub fn is_node_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.len() <= 253 && name.bytes().all(allowed)
}

pub const DISK_PRESSURE_TAINT: &str = "node.kubernetes.io/disk-pressure";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub created_at: Timestamp,
    /// Only those that nodetend reads.
    pub labels: BTreeMap<String, String>,
    /// All labels, which pods' selectors are matched against.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scheduling_labels: BTreeMap<String, String>,
    /// Only those that nodetend reads.
    pub annotations: BTreeMap<String, String>,
    pub control_plane: bool,
    pub pod_cidrs: Vec<IpNet>,
    /// Its InternalIPs. The first is the one that the cluster uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<std::net::IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_port: Option<u16>,
    pub unschedulable: bool,
    /// The program that cordoned it, as the API server recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordoned_by: Option<String>,
    /// When its approval was written, as the API server recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_at: Option<Timestamp>,
    /// The user who wrote its approval, if the same write said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    /// When a request to the agent was written, and by whom, in the same way.
    #[serde(skip)]
    pub requested_at: Option<Timestamp>,
    #[serde(skip)]
    pub requested_by: Option<String>,
    /// Set once someone has asked for its deletion, which a finalizer holds up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<Timestamp>,
    pub taints: Vec<Taint>,
    pub conditions: Vec<Condition>,
    pub kubelet_version: String,
    pub allocatable_pods: Option<usize>,
    /// As `machine_id` gives it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub machine_id: String,
    #[serde(skip)]
    pub boot_id: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    pub time_added: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub kind: String,
    pub status: String,
    pub since: Option<Timestamp>,
    /// Kept only for a Ready that is not true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Node {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    pub fn own_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == keys::TAINT)
    }

    /// The full name of one of flannel's annotations, under whatever prefix flanneld was given.
    pub fn flannel_key(&self, key: &str) -> Option<String> {
        let prefix = self
            .annotations
            .keys()
            .find_map(|name| name.strip_suffix("kube-subnet-manager"))?;
        Some(format!("{prefix}{key}"))
    }

    pub fn flannel(&self, key: &str) -> Option<&str> {
        self.annotations.get(&self.flannel_key(key)?).map(String::as_str)
    }
}

/// Another Node that flannel has published.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub pod_cidrs: Vec<IpNet>,
    /// The MAC of each of its VXLAN devices, and the address at which that is reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<(String, std::net::IpAddr)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// With `Eq`, two `Arc`s of one list are equal without a look at its pods.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub id: PodId,
    /// For a mirror pod, the UID of the static pod that it stands for.
    pub static_uid: Option<String>,
    /// The kind of its controller.
    pub controller: Option<String>,
    /// Set if it is neither `apps/v1` nor `v1`, as for a third party's kind that is also named StatefulSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_api_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_preference: Option<super::EvictionPreference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_requirements: Option<Box<super::selector::NodeRequirements>>,
    /// What an operator knows it by, such as `Deployment web`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<ClaimMount>,
    pub phase: String,
    pub terminating: bool,
    pub host_network: bool,
    pub containers: Vec<String>,
    pub images: Vec<String>,
    pub empty_dirs: Vec<String>,
    pub inline_nfs: bool,
    /// Why a container is not running, such as `kube-flannel: ImagePullBackOff`.
    pub waiting: Option<String>,
    /// Set while its condition Ready is false. Kept only for a DaemonSet's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready_since: Option<Timestamp>,
    /// A container's error that may be the node's fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_failure: Option<StartFailure>,
    /// When it was given to this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound_at: Option<Timestamp>,
    /// When the newest of its running containers started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_start: Option<Timestamp>,
    /// Volumes that can keep it waiting on any node, such as a claim or a Secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited_volumes: Vec<String>,
    /// For a job of system-upgrade-controller, the name of its Plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade_plan: Option<String>,
    /// Why the kubelet's admission has failed it, such as `OutOfcpu`. A restarted kubelet admits running pods again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection_reason: Option<String>,
}

/// Where a container has mounted a PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimMount {
    pub claim: String,
    pub container: String,
    pub path: String,
}

impl Pod {
    pub fn local_uid(&self) -> &str {
        self.static_uid.as_deref().unwrap_or(&self.id.uid)
    }

    pub fn finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn daemon(&self) -> bool {
        self.controller.as_deref() == Some("DaemonSet")
    }

    /// Whether a drain has to move it.
    pub fn drained(&self) -> bool {
        !self.finished() && !self.daemon() && self.static_uid.is_none()
    }
}
