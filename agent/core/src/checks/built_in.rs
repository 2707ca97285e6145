//! The built-in checks, in the order of the report. A new check is one line here; its id names its area.

use super::check::Check;
use super::{capacity, disk, kubelet, network, repair, storage};

pub static BUILT_IN: &[&Check] = &[
    &network::cni_config::CHECK,
    &network::subnet_env::CHECK,
    &network::vxlan_address::CHECK,
    &network::bridge_address::CHECK,
    &network::ip_leases::CHECK,
    &network::pod_address::CHECK,
    &network::cni_cache::CHECK,
    &network::vtep_mac::CHECK,
    &network::peer_routes::CHECK,
    &network::mtu::CHECK,
    &network::forwarding::CHECK,
    &network::leftovers::CHECK,
    &kubelet::runtime::CHECK,
    &kubelet::service::CHECK,
    &kubelet::exec_start::CHECK,
    &kubelet::restart_pending::CHECK,
    &kubelet::next_start::CHECK,
    &kubelet::certificates::CHECK,
    &kubelet::version_skew::CHECK,
    &disk::pressure::CHECK,
    &disk::image_gc::CHECK,
    &disk::forecast::CHECK,
    &disk::taint::CHECK,
    &disk::eviction_config::CHECK,
    &capacity::pods::CHECK,
    &capacity::addresses::CHECK,
    &storage::provisioner::CHECK,
    &storage::nfs_client::CHECK,
    &storage::mounts::CHECK,
    &repair::journal::CHECK,
    &repair::cordon::CHECK,
];
