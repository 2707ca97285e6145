//! How the kubelet belongs to its cluster: its name, its credentials, and its way to the API server.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What the kubelet's command line says about joining.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinFlags {
    pub kubeconfig: String,
    /// Only if the file exists.
    pub bootstrap_kubeconfig: Option<String>,
    pub naming: Naming,
}

/// Where a starting kubelet takes the name of its Node from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    Hostname,
    Flag(String),
    /// A cloud provider or a distribution decides.
    #[default]
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    /// Why no client can be made from the kubelet's own kubeconfig.
    pub unusable: Option<UnusableFile>,
    /// It has only its bootstrap kubeconfig, with which it asks for a certificate.
    pub bootstrapping: bool,
    /// The one that it uses, of the two.
    pub kubeconfig: String,
    /// The host and port in that kubeconfig.
    pub server: Option<String>,
    pub proxy: Option<Proxy>,
    /// The name that a kubelet takes if it starts now.
    pub name_at_start: Option<String>,
    /// The name that /etc/hostname gives it at a boot, if nothing else names the machine. Empty if that gives none.
    pub name_at_boot: Option<String>,
    /// The Node that its credentials are for.
    pub name_in_credentials: Option<String>,
    /// What keeps its process from running, such as "stopped by a signal".
    pub frozen: Option<String>,
    /// Tried only by a single `check`, and while the Node is not Ready or not seen.
    pub contact: Option<Contact>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnusableFile {
    pub path: String,
    /// Continues a sentence that starts with the path.
    pub problem: String,
}

/// A variable of the running kubelet that sends its API requests through a proxy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proxy {
    pub variable: String,
    /// The host and port, without a user or password.
    pub address: String,
    /// The unit's file that sets it.
    pub file: Option<String>,
}

/// What came of a request with the kubelet's credentials, on the kubelet's route.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    pub failure: Option<ContactFailure>,
    pub lease: Option<NodeLease>,
    /// The Node that the API server takes these credentials for, if that is not ours.
    pub other_node: Option<String>,
    /// The newest one of a bootstrapping kubelet.
    pub signing_request: Option<SigningRequest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContactFailure {
    pub kind: ContactFailureKind,
    pub error: String,
    /// When the agent first saw it; a single `check` has no such memory.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContactFailureKind {
    /// Refused, timed out, no route, or no such host.
    Unreachable,
    /// The API server answers only when the proxy is left out.
    Proxy,
    /// The kubeconfig's CA has not signed the server's certificate.
    OtherAuthority,
    /// The server's certificate is for another name, or for another time.
    BadServerCertificate,
    Unauthorized,
    Forbidden,
    /// It may be nodetend's client that fails, and not the kubelet's.
    Unclear,
}

/// The kubelet's heartbeat. It is written by this node's clock, four times in each `duration`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeLease {
    pub renewed_at: Timestamp,
    pub read_at: Timestamp,
    pub duration: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SigningRequest {
    pub name: String,
    pub created_at: Timestamp,
    pub state: SigningState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SigningState {
    Pending,
    /// Approved, and not signed.
    Approved,
    Issued,
    Refused {
        message: String,
    },
}
