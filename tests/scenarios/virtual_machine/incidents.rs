//! The five founding incidents, by the same steps as on the other nodes.

use nodetend_lab::Node;
use nodetend_lab::faults::NEW;

use super::{wait_healthy, wait_named};
use crate::{cluster_view, disk, incidents, storage, upgrade};

pub fn rejoin(node: &Node) {
    incidents::rejoin_is_diagnosed_and_repaired(node);
    node.lab.stop("stuck");
    wait_healthy(node);
}

pub fn full_disk(node: &Node) {
    disk::fat_empty_dir_is_diagnosed_and_evicted(node);
    node.lab.stop("fat");
    wait_healthy(node);
}

pub fn old_exec_start(node: &Node) {
    let earlier_repairs = node.history().len();
    incidents::old_exec_start_is_diagnosed(node);
    node.allow("kubelet", true);
    node.repair(earlier_repairs + 1, "repaired");
    upgrade::assert_runs(node, NEW);
    wait_healthy(node);
}

pub fn broken_provisioner(node: &Node) {
    storage::broken_provisioner_is_diagnosed(node);
    wait_named(
        node,
        "storage.provisioner",
        "NodetendStorageProblem",
        &["needs selfLink"],
    );
    node.lab.stop("provisioner");
    wait_healthy(node);
}

/// The last step, since the node stays full.
pub fn full_node(node: &Node) {
    cluster_view::full_node_and_old_kubectl_are_diagnosed(node.lab);
    cluster_view::agent_names_the_pod_limit(node);
}
