//! Drives the cluster of `tests/lab/lab` from Rust. Whatever goes wrong here panics, which fails the scenario.

mod agent;
mod api;
mod cluster;
pub mod faults;
mod flannel;
mod kubeadm;
mod name_server;
mod node;
pub mod sweep;
mod wait;
mod workloads;
mod workstation;

pub use agent::{Deployment, Findings, QUICK, http_get};
pub use cluster::{Lab, cache, repository};
pub use kubeadm::SLOW;
pub use name_server::NAME_SERVER;
pub use node::Node;
pub use wait::{holds, slow_down, until, until_within};
pub use workloads::{deployment, pod};
pub use workstation::{Typed, Workstation};
