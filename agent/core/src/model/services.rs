//! What came of trying the `kubernetes` Service and cluster DNS as a pod would.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Observed, PodId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Services {
    pub api: Observed<ServiceProbe>,
    pub dns: Observed<ServiceProbe>,
    /// The ranges of Service addresses. API servers before 1.33 do not tell them.
    pub ranges: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceProbe {
    pub address: IpAddr,
    pub answer: ServiceAnswer,
    /// Whether it has ever answered this agent.
    pub has_answered: bool,
    /// Its ready pods that answer ping and no query, while others of them do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deaf: Vec<IpAddr>,
}

impl Services {
    /// Those that were made.
    pub fn probes(&self) -> impl Iterator<Item = &ServiceProbe> {
        [&self.api, &self.dns].into_iter().filter_map(Observed::seen)
    }
}

impl ServiceProbe {
    pub fn silence(&self) -> Option<&Silence> {
        self.answer.silence()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceAnswer {
    Good,
    /// DNS says that the `kubernetes` Service has no such name.
    NoSuchName(String),
    Error {
        code: String,
        name: String,
    },
    None(Silence),
}

impl ServiceAnswer {
    pub fn silence(&self) -> Option<&Silence> {
        match self {
            Self::None(silence) => Some(silence),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// When the agent first met it; a single `check` has no such memory.
    pub since: Option<Timestamp>,
    /// What the first try met, such as "no answer" or "Connection refused".
    pub error: String,
    /// The pods from which it was tried. With none, it was tried from the node alone.
    pub pods: Vec<PodId>,
    pub answers_the_node: bool,
    /// Whether a policy may have stopped every one of those tries.
    pub may_be_policy: bool,
    pub backends: Backends,
}

/// What stands behind a Service, as the node finds it when it goes past the Service's address.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backends {
    Unknown(String),
    /// The API server does not answer.
    NoApi(String),
    /// They answer, and their Service has this address, which is not the one that was tried.
    Elsewhere(IpAddr),
    NoneReady,
    Answer(Vec<IpAddr>),
    /// They answer again, but so lately that the Service's rules may not have followed.
    JustBack,
    /// They answer ICMP, but not on the Service's port.
    Mute(Vec<IpAddr>),
    OutOfReach(Vec<IpAddr>),
}

/// The file from which the kubelet takes the DNS settings that it hands to pods.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolvConf {
    pub path: String,
    pub servers: Vec<String>,
    pub search: Vec<String>,
    /// Whether systemd-resolved keeps a file with the servers behind its stub.
    pub has_upstream_file: bool,
}

pub const DNS_PORT: u16 = 53;
pub const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
