//! Which CNI config is in force, and whether the daemon behind a config runs here.

use crate::facts::kubelet;
use crate::model::{Cni, CniConfig, CniFile, CniKind, NoVerdict, Snapshot, skipped, unknown};

/// The name of flanneld's container in the upstream manifests of flannel and Canal.
pub const FLANNEL_CONTAINER: &str = "kube-flannel";

/// Skips a machine that has not joined: its CNI state belongs to no Node. A kubelet that cannot be read is no obstacle.
pub fn skip_before_join(snapshot: &Snapshot) -> Result<(), NoVerdict> {
    match kubelet::joined(snapshot) {
        Err(NoVerdict::Skipped(reason)) => skipped(reason),
        Ok(_) | Err(NoVerdict::Unknown(_)) => Ok(()),
    }
}

/// The config that the runtime picked, if it is one whose addresses can be judged.
pub fn active(snapshot: &Snapshot) -> Result<&CniConfig, NoVerdict> {
    let cni = snapshot.cni.need()?;
    let Some(file) = cni.active_file() else {
        return skipped(format!("no CNI config in {}", cni.dir));
    };
    let config = match &file.config {
        Ok(config) => config,
        Err(problem) => return unknown(format!("{}: {problem}", file.path)),
    };
    match config.kind {
        CniKind::OwnAddresses => skipped(format!("{} does not take pod addresses from podCIDR", config.plugin)),
        CniKind::Unknown => skipped(format!(
            "nodetend does not know how this {} config assigns addresses",
            config.plugin
        )),
        CniKind::Flannel | CniKind::Canal | CniKind::Rendered | CniKind::Static | CniKind::Sample => Ok(config),
    }
}

/// The config that the runtime picked, whatever its plugin.
pub fn any_active(snapshot: &Snapshot) -> Option<&CniConfig> {
    snapshot.cni.seen()?.active_file()?.config.as_ref().ok()
}

/// How Calico, Cilium or the AWS VPC CNI begins the names of the pods' devices on the node.
pub fn device_prefix(snapshot: &Snapshot) -> Option<&'static str> {
    match any_active(snapshot)?.plugin.as_str() {
        "calico" => Some("cali"),
        "cilium-cni" => Some("lxc"),
        "aws-cni" => Some("eni"),
        _ => None,
    }
}

/// Whether the plugins of a config may be yet to come. A pod that is newer than the config shows that they were there.
pub fn may_be_installing(snapshot: &Snapshot, file: &CniFile) -> bool {
    let mut pods = snapshot
        .runtime
        .seen()
        .into_iter()
        .flat_map(|runtime| runtime.networked());
    let is_active = snapshot.cni.seen().and_then(|cni| cni.active_file()) == Some(file);
    let has_worked = is_active && pods.any(|pod| pod.created_at > file.modified_at);
    !has_worked && (snapshot.starting_up() || snapshot.unsettled(file.modified_at))
}

/// Whether the daemon behind a plugin is on this node; `None` if it needs none or cannot be seen.
pub fn daemon_present(snapshot: &Snapshot, plugin: &str) -> Option<bool> {
    let name = match plugin {
        "flannel" if snapshot.cni.seen()?.flanneld.is_some() => return Some(true),
        "flannel" => FLANNEL_CONTAINER,
        "calico" => "calico-node",
        "cilium-cni" => "cilium-agent",
        "weave-net" => "weave",
        "aws-cni" => "aws-node",
        _ => return None,
    };
    for pod in snapshot.pods.seen()?.iter() {
        if pod.containers.iter().any(|container| container == name) {
            return Some(true);
        }
    }
    let containers = &snapshot.runtime.seen()?.containers;
    Some(
        containers
            .iter()
            .any(|container| container.running && container.name == name),
    )
}

/// The valid configs, other than the active one, that could be meant as the pod network.
pub fn rivals(cni: &Cni) -> Vec<(&CniFile, &CniConfig)> {
    let mut rivals = Vec::new();
    for (index, file) in cni.files.iter().enumerate() {
        if let Ok(config) = &file.config
            && ![cni.active, cni.multus].contains(&Some(index))
            && config.kind != CniKind::Sample
            && config.plugin != "loopback"
        {
            rivals.push((file, config));
        }
    }
    rivals
}

/// The first rival whose daemon is on this node.
pub fn intended(snapshot: &Snapshot) -> Option<&CniFile> {
    for (file, config) in rivals(snapshot.cni.seen()?) {
        if daemon_present(snapshot, &config.plugin) == Some(true) {
            return Some(file);
        }
    }
    None
}
