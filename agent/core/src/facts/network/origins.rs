//! The pods from whose network namespace a Service is tried. No pod is made for that, and no program runs in one.

use super::{cni, pod_links, pods};
use crate::model::{CniKind, PodId, PodNamespace, Sandbox, Snapshot};
use crate::sort;

/// From how many pods a Service is tried before it counts as failed.
pub const TRIED: usize = 3;
/// These accept every connection that their pod makes, whatever becomes of it.
const MESH_PROXIES: [&str; 3] = ["istio-proxy", "linkerd-proxy", "kuma-sidecar"];
/// More than are tried, so that one which goes has a successor.
const KEPT: usize = 6;

#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    pub pod: PodId,
    /// A path of the node that leads to its network namespace.
    pub namespace: String,
}

/// The cluster's own pods first, then the oldest. A pod with a fault of its own would say nothing about the node.
pub fn of(snapshot: &Snapshot) -> Vec<Origin> {
    let Some(namespaces) = snapshot.pod_namespaces.seen() else {
        return Vec::new();
    };
    let broken = pod_links::faults(snapshot).unwrap_or_default();
    let stranded = pods::stranded(snapshot).unwrap_or_default();
    let mut sandboxes = pods::live(snapshot).unwrap_or_default();
    let is_fit = |sandbox: &&Sandbox| {
        let is_leaving = snapshot
            .pod(&sandbox.pod.uid)
            .is_some_and(|pod| pod.terminating || pod.finished());
        let is_stranded = stranded.off_range.contains(sandbox) || stranded.off_bridge.contains(sandbox);
        let mut containers = snapshot
            .runtime
            .seen()
            .into_iter()
            .flat_map(|runtime| &runtime.containers);
        let is_in_a_mesh = containers.any(|one| one.sandbox == sandbox.id && MESH_PROXIES.contains(&one.name.as_str()));
        !is_leaving && !is_in_a_mesh && !is_stranded && broken.iter().all(|broken| broken.pod.id != sandbox.id)
    };
    sort::by_key(&mut sandboxes, |sandbox| {
        (sandbox.pod.namespace != "kube-system", sandbox.created_at)
    });
    let origins = sandboxes.into_iter().filter(is_fit).filter_map(|sandbox| {
        let namespace = namespaces.iter().find(|namespace| namespace.sandbox == sandbox.id)?;
        // A pod may be meant to have no way beyond its own subnet.
        let has_way_out = namespace.routes.iter().any(|route| route.to.prefix_len() == 0);
        let is_plain = !pod_links::manages_itself(namespace) && !has_security_group(snapshot, namespace);
        (has_way_out && is_plain).then(|| Origin {
            pod: sandbox.pod.clone(),
            namespace: namespace.path.clone(),
        })
    });
    origins.take(KEPT).collect()
}

/// On EKS such a pod has a device named vlan… on the node.
fn has_security_group(snapshot: &Snapshot, namespace: &PodNamespace) -> bool {
    let mut other_ends = namespace
        .links
        .iter()
        .filter_map(|link| snapshot.network.seen()?.link_at(link.peer?));
    other_ends.any(|link| link.name.starts_with("vlan"))
}

/// What may forbid a pod's traffic on this node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Policies {
    /// Plain flannel enforces none, unless something was added for that.
    NotEnforced,
    NetworkPolicy,
    /// The CNI has further kinds of policy, which nodetend does not read.
    OwnKinds,
}

impl Policies {
    pub fn of(snapshot: &Snapshot) -> Self {
        let is_k3s = snapshot.host.seen().is_some_and(|host| host.distribution == "k3s");
        match cni::any_active(snapshot) {
            Some(config) if config.chained.iter().any(|plugin| plugin.contains("cilium")) => Self::OwnKinds,
            Some(config) if config.kind == CniKind::Flannel && !is_k3s => Self::NotEnforced,
            Some(config) if matches!(config.kind, CniKind::Flannel | CniKind::Rendered | CniKind::Static) => {
                Self::NetworkPolicy
            }
            Some(config) if config.plugin == "aws-cni" && cni::daemon_present(snapshot, "calico") != Some(true) => {
                Self::NetworkPolicy
            }
            _ => Self::OwnKinds,
        }
    }
}
