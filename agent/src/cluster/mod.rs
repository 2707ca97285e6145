//! The Kubernetes API: the client, and everything that nodetend writes there.

mod api;
pub mod approval;
pub mod contact;
pub mod date;
pub mod drain;
mod error;
pub mod events;
pub mod leases;
pub mod list;
pub mod monitor_conditions;
pub mod network;
pub mod node;
pub mod objects;
pub mod rehearsal;
pub mod status;
pub mod stored;
pub mod taints;
mod time;
pub mod traces;
pub mod watch;
pub mod workloads;

pub use api::{Api, Credentials, KubeletFiles};
pub use error::ApiError;

/// Whether this process has a pod's service account.
pub fn runs_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        && std::path::Path::new("/var/run/secrets/kubernetes.io").exists()
}
