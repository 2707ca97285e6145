//! The pods' MTU against what flannel's backend carries over the uplink.

use crate::checks::{Check, Verdict};
use crate::facts::network::{cni, flannel, tunnel};
use crate::model::{Finding, Link, Network, Severity, Snapshot, skipped, unknown};

pub const CHECK: Check = Check {
    id: "network.mtu",
    title: "Pods have a larger MTU than the tunnel can carry",
    symptom: "Ping and DNS work across nodes, but TLS handshakes and large responses hang.",
    cause: "VXLAN adds 50 bytes to each packet, WireGuard 80, IPIP 20. If the uplink's MTU was lowered, or the pods' was set by \
            hand, full-sized packets no longer fit.",
    fix: "Restart flanneld so that it reads the uplink again, or set the MTU in its config, and recreate the pods.",
    repair: None,
    explained_by: &[],
    run,
};

/// Calico's tunnels, with their overhead. Cilium takes its own off in each pod's route.
const CALICO_TUNNELS: [(&str, u32); 4] = [
    ("vxlan-v6.calico", 70),
    ("wireguard.cali", 60),
    ("vxlan.calico", 50),
    ("tunl0", 20),
];

fn run(snapshot: &Snapshot) -> Verdict {
    if let Some(prefix) = cni::device_prefix(snapshot)
        && flannel::in_use(snapshot).is_err()
    {
        return without_flannel(snapshot, prefix);
    }
    let Some(&subnet) = flannel::subnets(snapshot)?.first() else {
        return Ok(Vec::new());
    };
    let network = snapshot.network.need()?;
    let config = cni::active(snapshot)?;
    let device = tunnel::device(snapshot, subnet)?;
    let (backend, overhead) = match device.map(|device| device.kind.as_str()) {
        Some("vxlan") => ("VXLAN", 50),
        Some("wireguard") => ("WireGuard", 80),
        Some("ipip") => ("IPIP", 20),
        _ => ("host-gw", 0),
    };
    let Some(uplink) = uplink(snapshot, network, device) else {
        return unknown("cannot tell which device flannel sends through");
    };
    let from_flannel = snapshot.cni.need()?.subnet_env.seen().and_then(|env| env.mtu);
    let for_new_pods = config.mtu.or(from_flannel);
    let bridge = config.bridge.as_deref().and_then(|name| network.link(name));
    let of_running_pods = bridge.and_then(|bridge| network.ports(bridge).map(|port| port.mtu).max());
    let largest = for_new_pods.max(of_running_pods).unwrap_or(0);
    let fits = uplink.mtu.saturating_sub(overhead);
    if largest <= fits {
        return Ok(Vec::new());
    }
    let summary = format!(
        "pods have MTU {largest}, but {backend} over {} (MTU {}) carries only {fits}; large packets vanish",
        uplink.name, uplink.mtu
    );
    let advice = format!(
        "# set the pod network's MTU to {fits}, or raise {}'s to {}; then recreate the pods",
        uplink.name,
        largest.saturating_add(overhead)
    );
    let finding = Finding::new(Severity::Warning, &uplink.name, summary)
        .with("right_mtu", fits)
        .with("mtu_for_new_pods", for_new_pods)
        .fix(advice);
    Ok(vec![finding])
}

fn without_flannel(snapshot: &Snapshot, prefix: &str) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let network = snapshot.network.need()?;
    let addresses = &snapshot.node.need()?.addresses;
    let has_node_address = |link: &&Link| link.kind != "dummy" && addresses.first().is_some_and(|own| link.holds(*own));
    let Some(uplink) = network.links.iter().find(has_node_address) else {
        return skipped("no device has the Node's address");
    };
    let of_pods = network
        .links
        .iter()
        .filter(|link| link.is_a_pods_other_end() && link.name.starts_with(prefix));
    let largest = of_pods.map(|link| link.mtu).max().unwrap_or(0);
    let is_used = |(name, _): &(&str, u32)| network.link(name).is_some_and(|link| link.routable().next().is_some());
    let overhead = CALICO_TUNNELS
        .into_iter()
        .find(is_used)
        .map_or(0, |(_, overhead)| overhead);
    let fits = uplink.mtu.saturating_sub(overhead);
    if largest <= fits {
        return Ok(Vec::new());
    }
    // Calico may use its tunnel only across subnets, of which there may be just one.
    let severity = if largest > uplink.mtu {
        Severity::Warning
    } else {
        Severity::Info
    };
    let summary = format!(
        "pods have MTU {largest}, but the pod network over {} (MTU {}) carries only {fits}",
        uplink.name, uplink.mtu
    );
    let advice = format!("# set the CNI's MTU to {fits}, restart its agent, and recreate the pods");
    Ok(vec![
        Finding::new(severity, &uplink.name, summary)
            .with("right_mtu", fits)
            .fix(advice),
    ])
}

fn uplink<'a>(snapshot: &Snapshot, network: &'a Network, device: Option<&Link>) -> Option<&'a Link> {
    if let Some(link) = device.and_then(|device| network.link_at(device.uplink?)) {
        return Some(link);
    }
    for key in ["public-ip", "public-ipv6"] {
        let Some(public) = snapshot.node.seen().and_then(|node| node.flannel(key)) else {
            continue;
        };
        for link in &network.links {
            if link.addresses.iter().any(|net| net.addr().to_string() == public) {
                return Some(link);
            }
        }
    }
    // Behind NAT no device holds the public address, and flanneld takes that of the default route.
    let default_route = network.routes.iter().find(|route| route.to.prefix_len() == 0)?;
    network.link_at(default_route.link)
}
