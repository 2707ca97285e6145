//! What an earlier cluster or CNI has left on the machine.

use crate::checks::{Check, Verdict};
use crate::facts::network::ranges::PodRanges;
use crate::facts::network::{cni, leases};
use crate::model::{Cni, CniConfig, CniKind, Finding, Link, Network, Severity, Snapshot, overlap, skipped, unknown};
use crate::plans::network::free_leases;
use crate::text::{count, list, shell};

pub const CHECK: Check = Check {
    id: "network.leftovers",
    title: "Devices, configs or leases of an earlier cluster or CNI remain",
    symptom: "A machine that was reset joins, and then no pod starts on it; or after a change of CNI part of the pod range is \
              unreachable from this node.",
    cause: "`kubeadm reset` and the removal of a CNI's DaemonSet leave devices, configs and leases behind. Most are harmless, \
            and reported as information. A device is a problem when its address claims part of the pod range, or will block \
            the next join.",
    fix: "Run `nodetend check` on the machine before it joins, and the commands that it prints.",
    repair: None,
    explained_by: &["network.cni-config"],
    run,
};

/// The gateways of the sample networks of Podman, containerd and CRI-O.
const ENGINE_GATEWAYS: [&str; 2] = ["10.88.0.1/16", "10.85.0.1/16"];

/// The CNI plugin that a device belongs to. Docker's and Podman's bridges and other people's tunnels match nothing.
fn plugin_of(link: &Link) -> Option<&'static str> {
    let of_an_engine = link
        .routable()
        .any(|net| ENGINE_GATEWAYS.contains(&net.to_string().as_str()));
    let flannel_vxlan = link.name.starts_with("flannel.") || link.name.starts_with("flannel-v6.");
    match link.name.as_str() {
        "cni0" if !of_an_engine => Some("bridge"),
        "kube-bridge" => Some("bridge"),
        "flannel-wg" | "flannel-wg-v6" | "flannel.ipip" => Some("flannel"),
        _ if flannel_vxlan && link.vni.is_some() => Some("flannel"),
        "vxlan.calico" | "vxlan-v6.calico" | "wireguard.cali" => Some("calico"),
        "cilium_host" | "cilium_vxlan" => Some("cilium-cni"),
        "weave" => Some("weave-net"),
        _ => None,
    }
}

fn device_finding(severity: Severity, link: &Link, summary: &str) -> Finding {
    Finding::new(severity, &link.name, summary).fix(format!("ip link delete dev {}", shell(&link.name)))
}

fn file_finding(severity: Severity, path: &str, summary: &str) -> Finding {
    Finding::new(severity, path, summary).fix(format!("rm {}", shell(path)))
}

fn run(snapshot: &Snapshot) -> Verdict {
    let state = snapshot.cni.need()?;
    if !snapshot.kubelet.need()?.joined {
        return before_join(snapshot, state);
    }
    let active = match state.active_file().map(|file| &file.config) {
        _ if state.multus.is_some() => return skipped("a further network of Multus may use any device or config"),
        Some(Ok(config)) if config.kind != CniKind::Unknown => config,
        // An unknown plugin may drive any of these devices.
        _ => return cni::active(snapshot).map(|_| Vec::new()),
    };
    let network = snapshot.network.need()?;
    let mut findings = Vec::new();
    if !snapshot.starting_up() {
        for link in &network.links {
            if is_unused(snapshot, state, network, active, link) {
                findings.push(unused_device(snapshot, active, link));
            }
        }
    }
    for (file, config) in cni::rivals(state) {
        if cni::daemon_present(snapshot, &config.plugin) == Some(false) {
            let summary = format!("{} is the config of a CNI that does not run here", file.path);
            findings.push(file_finding(Severity::Info, &file.path, &summary));
        }
    }
    findings.extend(leases_of_earlier_range(snapshot, active));
    Ok(findings)
}

fn is_unused(snapshot: &Snapshot, state: &Cni, network: &Network, active: &CniConfig, link: &Link) -> bool {
    match plugin_of(link) {
        Some("bridge") => active.bridge.as_ref() != Some(&link.name) && network.ports(link).next().is_none(),
        Some("flannel") => active.kind != CniKind::Flannel && state.flanneld.is_none() && state.flanneld_exit.is_none(),
        Some(plugin) => active.plugin != plugin && cni::daemon_present(snapshot, plugin) == Some(false),
        None => false,
    }
}

fn unused_device(snapshot: &Snapshot, active: &CniConfig, link: &Link) -> Finding {
    let summary = format!("{} is left from an earlier pod network", link.name);
    let pods_use_pod_cidr = matches!(active.kind, CniKind::Flannel | CniKind::Canal | CniKind::Rendered);
    if pods_use_pod_cidr
        && link.kind == "bridge"
        && link.up
        && let Some(node) = snapshot.node.seen()
        && let Some(net) = link
            .routable()
            .find(|net| node.pod_cidrs.iter().any(|cidr| overlap(*cidr, *net)))
    {
        let summary = format!("{summary}, and its address {net} draws this Node's pod traffic");
        return device_finding(Severity::Warning, link, &summary);
    }
    device_finding(Severity::Info, link, &summary)
}

fn leases_of_earlier_range(snapshot: &Snapshot, active: &CniConfig) -> Option<Finding> {
    let dir = active.lease_dir.as_ref()?;
    let ranges = PodRanges::of(snapshot).ok()?;
    let mut leaked = leases::leaked(snapshot).ok()?;
    leaked.retain(|lease| !ranges.contains(lease.address));
    if leaked.is_empty() {
        return None;
    }
    let summary = format!(
        "{dir} holds {} of an earlier range; they cost no addresses",
        count(leaked.len(), "lease")
    );
    Some(Finding::new(Severity::Info, dir, summary).fix(free_leases::command(snapshot, dir, &leaked)))
}

fn before_join(snapshot: &Snapshot, state: &Cni) -> Verdict {
    if let Some(process) = &snapshot.kubelet.need()?.process
        && !snapshot.unsettled(process.started_at)
    {
        return unknown("a kubelet runs here without a kubeconfig, so its pod network may be in use");
    }
    let network = snapshot.network.need()?;
    let mut findings = Vec::new();
    // flanneld can be a host service that starts before the join.
    if state.flanneld.is_none() {
        findings.extend(network.links.iter().filter_map(device_before_join));
        if let Some(env) = state.subnet_env.seen() {
            let summary = format!(
                "{} still has {}; pods that start before flanneld will use it",
                env.path,
                list(&env.subnets)
            );
            findings.push(file_finding(Severity::Warning, &env.path, &summary));
        }
    }
    for file in &state.files {
        let Ok(config) = &file.config else {
            continue;
        };
        if matches!(config.kind, CniKind::Unknown | CniKind::Static) {
            continue;
        }
        let summary = format!(
            "{} will be used unless the cluster's own CNI config sorts before it",
            file.path
        );
        findings.push(file_finding(Severity::Info, &file.path, &summary));
        if config.kind != CniKind::Sample {
            findings.extend(leases_before_join(state, config));
        }
    }
    Ok(findings)
}

fn device_before_join(link: &Link) -> Option<Finding> {
    if plugin_of(link).is_none() || link.routable().next().is_none() {
        return None;
    }
    let effect = if link.kind == "bridge" {
        "pods will fail with \"already has an IP address different from\""
    } else {
        "it will hold stale routes"
    };
    let summary = format!(
        "{} still has {} from an earlier cluster; after a join {effect}",
        link.name,
        list(link.routable())
    );
    Some(device_finding(Severity::Warning, link, &summary))
}

fn leases_before_join(state: &Cni, config: &CniConfig) -> Option<Finding> {
    let dir = config.lease_dir.as_ref()?;
    let store = state.lease_stores.seen()?.iter().find(|store| store.dir == *dir)?;
    if store.leases.is_empty() {
        return None;
    }
    let summary = format!(
        "{dir} holds {} that nothing will free",
        count(store.leases.len(), "lease")
    );
    Some(Finding::new(Severity::Warning, dir, summary).fix(format!("rm -r {}", shell(dir))))
}
