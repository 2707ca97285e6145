//! What the kubelet and the runtime say themselves while something is wrong.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PodId, StartFailure};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symptoms {
    /// Why the kubelet's last run failed.
    pub kubelet_exit: Option<String>,
    /// The running kubelet's last error about its Node, its Lease or its certificate.
    pub kubelet_complaint: Option<String>,
    /// Why the runtime's last run failed, or its CRI plugin did not load.
    pub runtime_error: Option<String>,
    pub stuck_pods: Vec<StuckPod>,
    /// Why the kubelet's log, which was needed, could not be read.
    pub unreadable_log: Option<String>,
}

impl Symptoms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A pod that does not start, and is not known to be at fault itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StuckPod {
    pub pod: PodId,
    pub host_network: bool,
    /// `None` if the log cannot be read, or does not say why.
    pub failure: Option<StartFailure>,
    /// When it was first seen to fail like this.
    pub since: Timestamp,
}
