//! The pod network: podCIDR, CNI config, subnet.env, tunnel device, bridge, leases and pods have to agree.

pub mod bridge;
pub mod cache;
pub mod cni;
pub mod cni_agents;
pub mod costly_checks;
pub mod destinations;
pub mod flannel;
pub mod forwarding;
pub mod gateway;
pub mod kernel_tables;
pub mod leases;
pub mod origins;
pub mod paths;
pub mod peers;
pub mod pod_links;
pub mod pods;
pub mod ranges;
pub mod restart;
pub mod service_faults;
pub mod tunnel;
pub mod uplink;
