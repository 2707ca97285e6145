//! Repairs of the pod network.

pub mod disable_cni_config;
pub mod enable_forwarding;
pub mod free_leases;
pub mod ids;
pub mod raise_limit;
pub mod recreate_pod;
pub mod rejoin;
pub mod remove_empty_cache;
pub mod restart_flannel;
pub mod restore_gateway;
