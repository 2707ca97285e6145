//! The checks that these plans repair and verify.

pub const BRIDGE: &str = "network.bridge";
pub const BRIDGE_ADDRESS: &str = "network.bridge-address";
pub const CNI_CACHE: &str = "network.cni-cache";
pub const CNI_CONFIG: &str = "network.cni-config";
pub const FORWARDING: &str = "network.forwarding";
pub const IP_LEASES: &str = "network.ip-leases";
pub const PEER_ROUTES: &str = "network.peer-routes";
pub const POD_ADDRESS: &str = "network.pod-address";
pub const SUBNET_ENV: &str = "network.subnet-env";
pub const VTEP_MAC: &str = "network.vtep-mac";
pub const VXLAN_ADDRESS: &str = "network.vxlan-address";
