//! The pod bridge: the addresses on it that do not belong, and who still depends on them.

use std::collections::HashSet;
use std::time::Duration;

use ipnet::IpNet;

use super::ranges::PodRanges;
use super::{cni, leases};
use crate::model::{
    Link, NoVerdict, Range, Sandbox, Snapshot, first_host, link_local, overlap, same_family, skipped, unknown,
};
use crate::sort;

/// How long a failing attempt to start a pod may keep its veth, on a busy node.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(10);

pub struct StaleAddress {
    pub device: String,
    pub address: IpNet,
    /// The gateway address that belongs there.
    pub wanted: IpNet,
    /// Whether the bridge plugin fails on it.
    pub blocks_pods: bool,
    /// Whether it looks like the plugin's own work. Any other address is left to whoever added it.
    pub was_gateway: bool,
}

pub fn stale_addresses(snapshot: &Snapshot) -> Result<Vec<StaleAddress>, NoVerdict> {
    cni::skip_before_join(snapshot)?;
    let config = cni::active(snapshot)?;
    let Some(name) = &config.bridge else {
        return skipped("this CNI config puts no gateway on a bridge");
    };
    let ranges = PodRanges::of(snapshot)?.ranges;
    let gateways: Vec<_> = ranges.iter().map(Range::bridge_address).collect();
    let Some(bridge) = snapshot.network.need()?.link(name).filter(|link| link.kind == "bridge") else {
        return Ok(Vec::new());
    };
    let mut stale = Vec::new();
    // The plugin walks the addresses of a family in order, and stops at the one that it wants.
    let mut gateways_passed = Vec::new();
    for &address in &bridge.addresses {
        if gateways.contains(&address) {
            gateways_passed.push(address);
            continue;
        }
        let Some(&wanted) = gateways.iter().find(|gateway| same_family(**gateway, address)) else {
            continue;
        };
        let reached = !gateways_passed.iter().any(|gateway| same_family(*gateway, address));
        let conflicts = address.addr().is_ipv4() || overlap(address, wanted);
        let blocks_pods = reached && conflicts && !config.force_address;
        // The plugin never adds an IPv4 address behind the gateway, so only the pod network's range vouches for one there.
        let is_in_pod_network = snapshot
            .cni
            .seen()
            .and_then(|cni| cni.subnet_env.seen())
            .is_some_and(|env| !env.excludes(address));
        let is_foreign = address.addr().is_ipv4() && !reached && !is_in_pod_network;
        let was_gateway = address == first_host(address) && !link_local(address.addr()) && !is_foreign;
        if blocks_pods || was_gateway {
            stale.push(StaleAddress {
                device: name.clone(),
                address,
                wanted,
                blocks_pods,
                was_gateway,
            });
        }
    }
    Ok(stale)
}

/// The ports of a bridge that no known pod accounts for. `trusted` says whose cached results count.
fn unknown_ports<'a>(
    snapshot: &'a Snapshot,
    device: &str,
    trusted: impl Fn(&String) -> bool,
) -> Result<Vec<&'a Link>, NoVerdict> {
    let network = snapshot.network.need()?;
    let Some(bridge) = network.link(device) else {
        return Ok(Vec::new());
    };
    let mut ports: Vec<_> = network.ports(bridge).collect();
    if ports.is_empty() {
        return Ok(ports);
    }
    let running: HashSet<_> = snapshot
        .runtime
        .need()?
        .networked()
        .map(|sandbox| &sandbox.id)
        .collect();
    let mut without_result = running.clone();
    let mut known = HashSet::new();
    for file in snapshot.cni.need()?.cache.need()? {
        if !file.host_links.is_empty() && (running.contains(&file.sandbox) || trusted(&file.sandbox)) {
            without_result.remove(&file.sandbox);
            known.extend(&file.host_links);
        }
    }
    ports.retain(|port| !known.contains(&port.name));
    // A running pod whose cached result was wiped still accounts for one veth. The oldest have the lowest index.
    sort::by_key(&mut ports, |port| (port.kind != "veth", port.index));
    let veths = ports.iter().filter(|port| port.kind == "veth").count();
    ports.drain(..veths.min(without_result.len()));
    Ok(ports)
}

/// What may depend on one address of a bridge.
pub struct Dependents<'a> {
    /// The running pods that have it as their gateway.
    pub pods: Vec<&'a Sandbox>,
    /// Ports that belong neither to a known pod nor to an attempt to start one.
    pub unknown_ports: Vec<&'a Link>,
    /// Another address of the bridge in the same subnet. The kernel would remove it too.
    pub secondary: Option<IpNet>,
}

impl<'a> Dependents<'a> {
    pub fn of(snapshot: &'a Snapshot, device: &str, address: IpNet) -> Result<Self, NoVerdict> {
        let elsewhere = leased_outside(snapshot, address);
        let mut dependents = Self {
            pods: Vec::new(),
            unknown_ports: unknown_ports(snapshot, device, |sandbox| elsewhere.contains(sandbox))?,
            secondary: None,
        };
        dependents
            .unknown_ports
            .retain(|port| !is_attempt_to_start_a_pod(snapshot, port));
        let network = snapshot.network.need()?;
        let Some(bridge) = network.link(device) else {
            return Ok(dependents);
        };
        dependents.secondary = bridge
            .routable()
            .find(|other| *other != address && other.trunc() == address.trunc());
        if network.ports(bridge).next().is_some() {
            let uses_address = |sandbox: &&Sandbox| sandbox.addresses.iter().any(|own| address.contains(own));
            dependents.pods = snapshot.runtime.need()?.networked().filter(uses_address).collect();
        }
        Ok(dependents)
    }

    /// Like [`Self::of`], but unknown if something that is not a pod is there to stay.
    ///
    /// A veth has to stay for `timing.settle` to count. Until then it only holds the removal back.
    pub fn only_pods(snapshot: &'a Snapshot, stale: &StaleAddress) -> Result<Self, NoVerdict> {
        let dependents = Self::of(snapshot, &stale.device, stale.address)?;
        for port in &dependents.unknown_ports {
            if port.kind != "veth" || port.first_seen.is_some_and(|at| !snapshot.unsettled(at)) {
                return unknown(port_of_no_pod(&stale.device, port));
            }
        }
        if let Some(other) = dependents.secondary {
            return unknown(format!(
                "{} also has {other}, which would be removed with it",
                stale.device
            ));
        }
        Ok(dependents)
    }
}

/// The bridge plugin attaches a veth before it fails on the stale address, and the kubelet tries again and again.
fn is_attempt_to_start_a_pod(snapshot: &Snapshot, port: &Link) -> bool {
    let named_by_the_plugin = port
        .name
        .strip_prefix("veth")
        .is_some_and(|rest| rest.len() == 8 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let appeared = snapshot.network.seen().is_some_and(|network| network.saw_appear(port));
    let just_now = port.first_seen.is_some_and(|at| snapshot.age(at) < LONGEST_ATTEMPT);
    // Only an attempt that succeeded leaves a result.
    let cache = snapshot.cni.seen().and_then(|cni| cni.cache.seen());
    let unfinished = cache.is_some_and(|files| !files.iter().any(|file| file.host_links.contains(&port.name)));
    named_by_the_plugin && appeared && just_now && unfinished && a_pod_waits_for_its_network(snapshot)
}

fn a_pod_waits_for_its_network(snapshot: &Snapshot) -> bool {
    let sandboxes = snapshot
        .runtime
        .seen()
        .into_iter()
        .flat_map(|runtime| runtime.networked());
    let started: HashSet<_> = sandboxes.map(|sandbox| sandbox.pod.uid.as_str()).collect();
    let mut pods = snapshot.known_pods().iter();
    pods.any(|pod| !pod.host_network && !pod.finished() && !started.contains(pod.local_uid()))
}

/// A veth of the pod bridge whose container is not known, and may be the one that an old lease was made for.
pub fn veth_of_unknown_container(snapshot: &Snapshot) -> Result<Option<&Link>, NoVerdict> {
    let Some(device) = &cni::active(snapshot)?.bridge else {
        return Ok(None);
    };
    let network = snapshot.network.need()?;
    let orphan_age = *snapshot.config.timing.orphan_age;
    for port in unknown_ports(snapshot, device, |_| true)? {
        let young = network.saw_appear(port) && port.first_seen.is_some_and(|at| snapshot.age(at) < orphan_age);
        if port.kind == "veth" && !young {
            return Ok(Some(port));
        }
    }
    Ok(None)
}

/// The sandboxes that have leases, none of them in the subnet of `address`.
fn leased_outside(snapshot: &Snapshot, address: IpNet) -> HashSet<&String> {
    let leases = leases::all(snapshot).unwrap_or_default();
    let mut sandboxes: HashSet<_> = leases.iter().map(|lease| &lease.sandbox).collect();
    for lease in leases.iter().filter(|lease| address.contains(&lease.address)) {
        sandboxes.remove(&lease.sandbox);
    }
    sandboxes
}

/// The running pods that have `address` as their gateway. Unknown while the bridge has a port that nothing explains.
pub fn users<'a>(snapshot: &'a Snapshot, device: &str, address: IpNet) -> Result<Vec<&'a Sandbox>, NoVerdict> {
    let dependents = Dependents::of(snapshot, device, address)?;
    match dependents.unknown_ports.first() {
        Some(port) => unknown(port_of_no_pod(device, port)),
        None => Ok(dependents.pods),
    }
}

pub fn port_of_no_pod(device: &str, port: &Link) -> String {
    format!("{device} has the port {}, which belongs to no running pod", port.name)
}
