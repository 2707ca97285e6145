//! The sysctls that the pods on this node need switched on.

use std::net::IpAddr;

use super::{cni, flannel, peers, uplink};
use crate::model::{
    AcceptRa, BRIDGE_IP6TABLES, BRIDGE_IPTABLES, CniConfig, IPV4_FORWARD, IPV6_FORWARD, IpFamily, Link, Network,
    NoVerdict, Snapshot, format_device_sysctl, unknown,
};

/// These plugins hand out their own addresses, and leave the routing to the kernel all the same.
const ROUTED: [&str; 3] = ["calico", "aws-cni", "weave-net"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Routing,
    /// Sends bridged packets through kube-proxy's rules.
    BridgeFilter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    On,
    Off,
    /// The sysctl comes with br_netfilter, which is not loaded.
    NoModule,
}

pub struct Switch<'a> {
    pub key: &'static str,
    pub purpose: Purpose,
    pub state: State,
    /// The sysctl.d file that switches it off at boot.
    pub undone_by: Option<&'a str>,
}

fn judged_config(snapshot: &Snapshot) -> Result<&CniConfig, NoVerdict> {
    if let Some(file) = snapshot.cni.need()?.active_file()
        && let Ok(config) = &file.config
        && ROUTED.contains(&config.plugin.as_str())
    {
        return Ok(config);
    }
    cni::active(snapshot)
}

/// An address of each family in which pods run here.
fn addresses_in_use(snapshot: &Snapshot, network: &Network, config: &CniConfig) -> Result<Vec<IpAddr>, NoVerdict> {
    let Some(name) = &config.bridge else {
        let sandboxes = snapshot.runtime.need()?.networked();
        return Ok(sandboxes.flat_map(|sandbox| sandbox.addresses.clone()).collect());
    };
    match network.link(name) {
        Some(bridge) if network.ports(bridge).next().is_some() => Ok(bridge.routable().map(|net| net.addr()).collect()),
        _ => Ok(Vec::new()),
    }
}

/// Whether pods have IPv6 addresses. `network` may be newer than that of `snapshot`.
pub fn has_ipv6_pods(snapshot: &Snapshot, network: &Network) -> bool {
    let addresses = judged_config(snapshot).and_then(|config| addresses_in_use(snapshot, network, config));
    addresses.is_ok_and(|addresses| addresses.iter().any(IpAddr::is_ipv6))
}

fn list_links(snapshot: &Snapshot) -> impl Iterator<Item = &Link> {
    snapshot.network.seen().into_iter().flat_map(|network| &network.links)
}

/// The devices on which `accept_ra` has to become 2 before `key` is set to 1, or the kernel deletes their routes.
pub fn list_accept_ra_devices<'a>(snapshot: &'a Snapshot, key: &str) -> Vec<&'a str> {
    let is_at_risk = |link: &&Link| {
        key == IPV6_FORWARD && link.has_advertised_routes && link.accept_ra == AcceptRa::UnlessForwarding
    };
    list_links(snapshot)
        .filter(is_at_risk)
        .map(|link| link.name.as_str())
        .collect()
}

/// The `accept_ra` sysctls that have to be 2 at boot if `key` is 1 at boot.
pub fn list_accept_ra_boot_keys(snapshot: &Snapshot, key: &str) -> Vec<String> {
    let uplinks = snapshot
        .network
        .seen()
        .map_or_default(|network| uplink::candidates(snapshot, network));
    let needs_advertisements = |link: &&Link| match link.accept_ra {
        AcceptRa::Never => false,
        AcceptRa::UnlessForwarding => link.has_advertised_routes,
        // The pod network's devices may only have inherited the value from `default`.
        AcceptRa::Always => link.has_advertised_routes || uplinks.contains(link),
    };
    let links = list_links(snapshot)
        .filter(|_| key == IPV6_FORWARD)
        .filter(needs_advertisements);
    links
        .map(|link| format_device_sysctl(IpFamily::Ipv6, &link.name, "accept_ra"))
        .collect()
}

/// The devices with an address that forward although `key` is 0, and that would stop if `key` were set back to 0.
pub fn list_forwarding_devices(snapshot: &Snapshot, key: &str) -> Vec<String> {
    let has_ipv4_address = |link: &&Link| link.routable().any(|net| net.addr().is_ipv4());
    let links = list_links(snapshot).filter(has_ipv4_address);
    // Setting `key` to 0 turns every device off, so a snapshot in which none is off was read before that.
    let is_current = list_links(snapshot).any(|link| link.no_forwarding);
    let forwarding = links.filter(|link| key == IPV4_FORWARD && is_current && !link.no_forwarding);
    forwarding.map(|link| link.name.clone()).collect()
}

/// The harm of setting `key` to 1 that no step of a plan can prevent.
pub fn find_unavoidable_side_effect(snapshot: &Snapshot, key: &str) -> Option<String> {
    let network = snapshot.network.seen()?;
    match key {
        IPV6_FORWARD => {
            let mut links = network.links.iter();
            let link = links.find(|link| link.has_advertised_routes && link.accept_ra == AcceptRa::Never)?;
            Some(format!(
                "{key}=1 would delete the routes that {} learned from router advertisements before its accept_ra was set to 0",
                link.name
            ))
        }
        BRIDGE_IPTABLES | BRIDGE_IP6TABLES => {
            if let Some(firewall) = snapshot.firewall.seen() {
                if let Some(stop) = firewall
                    .bridged_drops
                    .iter()
                    .find(|stop| stop.ipv6 == (key == BRIDGE_IP6TABLES))
                {
                    return Some(format!(
                        "with {key}=1, {} would drop traffic between the pods on this node",
                        stop.place()
                    ));
                }
                if let Some(reason) = firewall.unread.first() {
                    return Some(format!(
                        "{key}=1 would send pod traffic through firewall rules that cannot be read: {reason}"
                    ));
                }
            }
            let pod_bridge = cni::any_active(snapshot).and_then(|config| config.bridge.as_ref());
            // Docker installs FORWARD rules for the veths on its bridges. Nothing does for a virtual machine or a NIC.
            let has_foreign_traffic = |bridge: &Link| {
                network.ports(bridge).count() > 1 && network.ports(bridge).any(|port| !port.is_a_pods_other_end())
            };
            let mut bridges = network.links.iter().filter(|link| link.kind == "bridge");
            let bridge = bridges.find(|bridge| Some(&bridge.name) != pod_bridge && has_foreign_traffic(bridge))?;
            Some(format!(
                "{key}=1 would also send the traffic of the bridge {} through the FORWARD chain, which may drop it",
                bridge.name
            ))
        }
        _ => None,
    }
}

/// The harm of setting `key` to 1 in the state of `snapshot`.
pub fn find_side_effect(snapshot: &Snapshot, key: &str) -> Result<Option<String>, NoVerdict> {
    snapshot.network.need()?;
    let route_loss = list_accept_ra_devices(snapshot, key)
        .first()
        .map(|device| format!("{key}=1 would delete the routes that {device} learned from router advertisements"));
    Ok(route_loss.or_else(|| find_unavoidable_side_effect(snapshot, key)))
}

pub fn switches(snapshot: &Snapshot) -> Result<Vec<Switch<'_>>, NoVerdict> {
    cni::skip_before_join(snapshot)?;
    let config = judged_config(snapshot)?;
    let host = snapshot.host.need()?;
    let addresses = addresses_in_use(snapshot, snapshot.network.need()?, config)?;
    // The CNI plugins switch forwarding on for the first pod, so only a family that has pods is judged.
    let mut needed = Vec::new();
    if addresses.iter().any(IpAddr::is_ipv4) {
        needed.extend([
            (IPV4_FORWARD, Purpose::Routing),
            (BRIDGE_IPTABLES, Purpose::BridgeFilter),
        ]);
    }
    if addresses.iter().any(IpAddr::is_ipv6) {
        needed.extend([
            (IPV6_FORWARD, Purpose::Routing),
            (BRIDGE_IP6TABLES, Purpose::BridgeFilter),
        ]);
    }
    let mut switches = Vec::new();
    for (key, purpose) in needed {
        if purpose == Purpose::BridgeFilter && config.bridge.is_none() {
            continue;
        }
        let state = match host.sysctls.get(key).map(String::as_str) {
            None if purpose == Purpose::Routing => return unknown(format!("cannot read {key}")),
            None => State::NoModule,
            Some("0") => State::Off,
            Some(_) => State::On,
        };
        let off_at_boot = host.boot_sysctls.get(key).filter(|setting| setting.value == "0");
        let undone_by = off_at_boot.map(|setting| setting.file.as_str());
        switches.push(Switch {
            key,
            purpose,
            state,
            undone_by,
        });
    }
    Ok(switches)
}

/// The devices that pod traffic arrives on, and that do not forward it although the node as a whole does.
///
/// The second of each pair says whether that cuts off pods from each other, and not only from the outside.
pub fn closed_devices<'a>(snapshot: &'a Snapshot, switches: &[Switch<'_>]) -> Vec<(&'a Link, bool)> {
    let forwards = |switch: &Switch<'_>| switch.key == IPV4_FORWARD && switch.state == State::On;
    let Some(network) = snapshot.network.seen().filter(|_| switches.iter().any(forwards)) else {
        return Vec::new();
    };
    let bridge = cni::any_active(snapshot).and_then(|config| network.link(config.bridge.as_ref()?));
    let mut devices: Vec<_> = bridge.into_iter().map(|bridge| (bridge, true)).collect();
    let tunnels = uplink::tunnels(snapshot);
    for tunnel in tunnels
        .iter()
        .filter(|tunnel| tunnel.routable().any(|net| net.addr().is_ipv4()))
    {
        devices.push((tunnel, true));
        devices.extend(tunnel.uplink.and_then(|index| Some((network.link_at(index)?, false))));
    }
    if flannel::backend(snapshot) == Some("host-gw") {
        let own = flannel::subnets(snapshot).unwrap_or_default();
        let own = own.into_iter().find(|subnet| subnet.addr().is_ipv4());
        let route = own.and_then(|own| peers::routes(snapshot, own).ok()?.first().copied());
        devices.extend(route.and_then(|route| Some((network.link_at(route.link)?, true))));
    }
    devices.retain(|(link, _)| link.no_forwarding);
    devices
}
