//! What came of the packets that were sent along the pod network to a few other nodes.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Severity;

/// The agent's own port. A refusal is as good an answer as a connection, so nothing has to listen there.
pub const PROBED_PORT: u16 = 20260;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paths {
    pub probed: Vec<Path>,
    /// A NetworkPolicy may shield the pods that were probed.
    pub shielded: bool,
}

/// Where another node is probed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// An address of the pod network on that node.
    pub address: IpAddr,
    /// That node's own address.
    pub underlay: Option<IpAddr>,
    pub way: Way,
    /// The largest packet that the pod network is meant to carry there.
    pub mtu: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// The address is that of the peer's end of a VXLAN tunnel.
    Tunnel { subnet: IpNet, device: String, port: u16 },
    /// The address is the gateway of the peer's pods, which it has only once a pod has run there.
    Route { subnet: IpNet },
    /// The address is that of a pod of cluster DNS. This works on any CNI.
    DnsPod { node: String },
}

impl Way {
    pub fn subnet(&self) -> Option<IpNet> {
        match self {
            Self::Tunnel { subnet, .. } | Self::Route { subnet } => Some(*subnet),
            Self::DnsPod { .. } => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub to: Destination,
    pub flow: Flow,
    /// Whether the address itself has ever answered this agent.
    pub has_answered: bool,
    /// The peer is a pod of cluster DNS, and does not answer the queries of pods here either.
    #[serde(default)]
    pub fails_from_pods: bool,
    /// When the agent first saw this fault; a single `check` has no such memory.
    pub since: Option<Timestamp>,
    /// Looked up only while there is a fault.
    pub node: Option<PeerNode>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    Flows,
    /// No answer along the pod network, and none at the node's own address.
    Silent,
    /// Only the node's own address answers: to ICMP, or else to TCP.
    OnlyUnderlay {
        to_icmp: bool,
    },
    /// Small packets are answered. `underlay` is set if the nodes' own addresses have a limit too.
    TooLarge {
        largest: u32,
        underlay: Option<u32>,
    },
    /// UDP is answered only when it carries no checksum.
    BadChecksums,
}

impl Flow {
    pub fn loss(self) -> Option<Loss> {
        match self {
            Self::Flows => None,
            Self::Silent => Some(Loss::Everything),
            Self::OnlyUnderlay { .. } => Some(Loss::PodNetwork),
            Self::TooLarge { .. } => Some(Loss::LargePackets),
            Self::BadChecksums => Some(Loss::Checksums),
        }
    }
}

/// What a path loses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Everything,
    PodNetwork,
    LargePackets,
    Checksums,
    /// A kind that only a newer release knows.
    #[serde(other)]
    Other,
}

impl Loss {
    pub fn is_total(self) -> bool {
        matches!(self, Self::Everything | Self::PodNetwork)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerNode {
    pub name: String,
    /// Why its silence says nothing about the network. Continues a sentence that starts with its name.
    pub excuse: Option<String>,
}

impl Path {
    /// The Node's name, or else the address that was probed.
    pub fn peer(&self) -> String {
        match (&self.node, &self.to.way) {
            (Some(PeerNode { name, .. }), _) | (None, Way::DnsPod { node: name }) => name.clone(),
            (None, _) => self.to.underlay.unwrap_or(self.to.address).to_string(),
        }
    }

    /// What `fleet` knows the peer by: its pod subnet, or else its name.
    pub fn key(&self) -> String {
        self.to
            .way
            .subnet()
            .map_or_else(|| self.peer(), |subnet| subnet.to_string())
    }

    pub fn excuse(&self) -> Option<&str> {
        self.node.as_ref()?.excuse.as_deref()
    }
}

/// A finding's part in a fault that may lie beyond this node. Only `fleet` sees enough to judge it.
#[derive(Debug, Clone, PartialEq)]
pub enum Beyond {
    Paths(PathReport),
    /// The fault is the cluster's, so it is only information on this node. `fleet` gives it this severity.
    Cluster(Severity),
}

/// Peers by `Path::key`. A node that loses nothing reports nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PathReport {
    pub reached: Vec<String>,
    pub lost: Vec<LostPath>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LostPath {
    pub peer: String,
    pub loss: Loss,
}
