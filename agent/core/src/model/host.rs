//! The machine itself, and its mounts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FILE_MAX, INOTIFY_INSTANCES, INOTIFY_WATCHES, PID_MAX, PodId, THREADS_MAX};
use crate::distribution::{self, Distribution};

pub const IPV4_FORWARD: &str = "net.ipv4.ip_forward";
pub const IPV6_FORWARD: &str = "net.ipv6.conf.all.forwarding";
pub const BRIDGE_IPTABLES: &str = "net.bridge.bridge-nf-call-iptables";
pub const BRIDGE_IP6TABLES: &str = "net.bridge.bridge-nf-call-ip6tables";
pub const CONNTRACK_MAX: &str = "net.netfilter.nf_conntrack_max";
pub const IPV4_NEIGHBOURS_MAX: &str = "net.ipv4.neigh.default.gc_thresh3";
pub const IPV6_NEIGHBOURS_MAX: &str = "net.ipv6.neigh.default.gc_thresh3";
/// The only sysctls that nodetend sets.
pub const SYSCTLS: [&str; 12] = [
    IPV4_FORWARD,
    IPV6_FORWARD,
    BRIDGE_IPTABLES,
    BRIDGE_IP6TABLES,
    CONNTRACK_MAX,
    IPV4_NEIGHBOURS_MAX,
    IPV6_NEIGHBOURS_MAX,
    PID_MAX,
    THREADS_MAX,
    FILE_MAX,
    INOTIFY_INSTANCES,
    INOTIFY_WATCHES,
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// When PID 1 started.
    pub booted_at: Option<Timestamp>,
    /// `ID` and `ID_LIKE` of os-release.
    pub os: Vec<String>,
    pub distribution: String,
    pub etc_read_only: bool,
    pub cgroup_v1: bool,
    pub swap_active: Vec<String>,
    pub swap_at_boot: Vec<String>,
    /// Live values. A sysctl that the kernel lacks is left out.
    pub sysctls: BTreeMap<String, String>,
    /// What sysctl.d sets at boot.
    pub boot_sysctls: BTreeMap<String, Sourced>,
    pub nfs_helper: bool,
    /// UIDs of pods for which the kubelet has tried to mount an NFS volume.
    pub nfs_pods: Vec<String>,
    /// Which of the optional tools that advice uses are installed. `None` if the snapshot does not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// The boot and the kernel, for the timeline.
    #[serde(skip)]
    pub tracked: super::TrackedItems,
}

impl Host {
    /// A name that only a newer release knows counts as a provider's, whose unit is left alone.
    pub fn distribution(&self) -> Distribution {
        distribution::named(&self.distribution).unwrap_or(distribution::MANAGED)
    }
}

/// A value, and the file that sets it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sourced {
    pub value: String,
    pub file: String,
}

/// A network file system, or a local one that has failed, with every place where it is mounted and in this state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: String,
    pub fs_type: String,
    pub paths: Vec<String>,
    pub state: MountState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MountState {
    Answers,
    /// No answer yet, and too early to call it hung.
    Probing,
    Hung {
        since: Timestamp,
    },
    /// Calls on it fail. A local file system is in this state once the kernel has shut it down.
    Stale {
        error: String,
    },
    ReadOnly,
}

/// The failures in the tail of a volume provisioner's log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProvisionerLog {
    pub pod: PodId,
    pub container: String,
    pub image: String,
    pub faults: Vec<(ProvisionerFault, Timestamp)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claim_errors: Vec<ClaimError>,
}

/// What a provisioner last logged against a claim, with no success since.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimError {
    /// "namespace/name". A line may give only that, or only the UID.
    pub claim: Option<String>,
    pub uid: Option<String>,
    pub message: String,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProvisionerFault {
    SelfLink,
    Forbidden {
        account: String,
        verb: String,
        resource: String,
        group: String,
        namespace: Option<String>,
    },
}
