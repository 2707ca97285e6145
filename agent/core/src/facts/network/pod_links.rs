//! The way into each running pod: its veth on the node, and its device, address and routes inside.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{cni, pods};
use crate::model::{
    CacheFile, CniConfig, Link, Network, NoVerdict, POD_DEVICE, PodNamespace, Runtime, Sandbox, Snapshot,
};

/// Plugins that give the node a route to each pod through its veth.
const ROUTE_TO_EACH_POD: [&str; 3] = ["ptp", "calico", "aws-cni"];
/// The last two are those by which a pod on EKS reaches the other address family.
const USUAL_DEVICES: [&str; 4] = ["lo", POD_DEVICE, "v4if0", "v6if0"];
/// Runtimes that leave a pod's namespace as the CNI made it. Kata and gVisor move its addresses into their own kernel.
const PLAIN_RUNTIMES: [&str; 4] = ["runc", "crun", "nvidia", "nvidia-container-runtime"];

#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    NoDevice,
    VethDown(String),
    OffBridge { veth: String, bridge: String },
    NoRouteToPod { veth: String, address: IpAddr },
    DeviceDown,
    NoArp,
    NoAddress(IpAddr),
    NoDefaultRoute(IpAddr),
    NoRoute(IpNet),
    LoopbackDown,
    NoLocalhost,
}

pub struct Broken<'a> {
    pub pod: &'a Sandbox,
    pub namespace: &'a PodNamespace,
    pub fault: Fault,
}

/// The first fault of each pod whose namespace was seen.
pub fn faults(snapshot: &Snapshot) -> Result<Vec<Broken<'_>>, NoVerdict> {
    let namespaces = snapshot.pod_namespaces.need()?.iter();
    let namespaces: HashMap<_, _> = namespaces.map(|namespace| (&namespace.sandbox, namespace)).collect();
    let network = snapshot.network.need()?;
    let links = network.links_by_index();
    let results = cached_results(snapshot);
    let config = cni::any_active(snapshot);
    // Under Multus, the result bears its name.
    let in_use = snapshot.cni.seen().map_or_default(|cni| cni.configs_in_use());
    // `network.pod-address` has these, and a plan for them.
    let stranded = pods::stranded(snapshot).unwrap_or_default();
    let mut broken = Vec::new();
    for pod in pods::live(snapshot)? {
        let Some(&namespace) = namespaces.get(&pod.id) else {
            continue;
        };
        if stranded.off_range.contains(&pod) || stranded.off_bridge.contains(&pod) || manages_itself(namespace) {
            continue;
        }
        let result = results.get(&pod.id).copied();
        // A pod from the time of another config is not held to this one.
        let config = config.filter(|_| result.is_none_or(|file| in_use.iter().any(|config| is_of(file, config))));
        let fault = match namespace.links.iter().find(|link| link.name == POD_DEVICE) {
            None => Some(Fault::NoDevice),
            Some(device) => {
                on_the_node(network, &links, config, pod, device).or_else(|| inside(namespace, result, pod, device))
            }
        };
        broken.extend(fault.map(|fault| Broken { pod, namespace, fault }));
    }
    Ok(broken)
}

/// Whether the pod's programs use the namespace that the CNI set up.
pub fn uses_its_namespace(runtime: &Runtime, pod: &Sandbox) -> bool {
    if !pod.handler.is_empty() {
        return PLAIN_RUNTIMES.contains(&pod.handler.as_str());
    }
    let Some(config) = &runtime.containerd else {
        return true;
    };
    let name = config.runc.as_deref().and_then(|path| path.rsplit('/').next());
    name.is_some_and(|name| PLAIN_RUNTIMES.contains(&name))
}

/// By sandbox, the result for its first device. A file's name is `NETWORK-SANDBOX-INTERFACE`.
pub fn cached_results(snapshot: &Snapshot) -> HashMap<&String, &CacheFile> {
    let files = snapshot.cni.seen().and_then(|cni| cni.cache.seen());
    let mut results = HashMap::new();
    for file in files.into_iter().flatten() {
        if file.name.rsplit('-').next() == Some(POD_DEVICE) {
            results.entry(&file.sandbox).or_insert(file);
        }
    }
    results
}

fn is_of(file: &CacheFile, config: &CniConfig) -> bool {
    file.name.starts_with(&format!("{}-{}-", config.name, file.sandbox))
}

/// A VPN client, a virtual machine or a second network brings a device of its own, and may move addresses and routes to it.
pub fn manages_itself(namespace: &PodNamespace) -> bool {
    let mut links = namespace.links.iter();
    links.any(|link| link.up && !USUAL_DEVICES.contains(&link.name.as_str()))
}

fn on_the_node(
    network: &Network,
    links: &BTreeMap<u32, &Link>,
    config: Option<&CniConfig>,
    pod: &Sandbox,
    device: &Link,
) -> Option<Fault> {
    let other_end = links.get(&device.peer?);
    let veth = other_end.filter(|link| link.peer == Some(device.index))?;
    if !veth.up {
        return Some(Fault::VethDown(veth.name.clone()));
    }
    let config = config?;
    if let Some(bridge) = &config.bridge {
        let master = veth.master.and_then(|index| links.get(&index).copied());
        // Where the bridge was renamed in the config, earlier pods stay on one that still serves them.
        let serves_it = |master: &Link| {
            master.name == *bridge
                || master
                    .routable()
                    .any(|net| pod.addresses.iter().any(|own| net.contains(own)))
        };
        return (!master.is_some_and(serves_it)).then(|| Fault::OffBridge {
            veth: veth.name.clone(),
            bridge: bridge.clone(),
        });
    }
    if !ROUTE_TO_EACH_POD.contains(&config.plugin.as_str()) || veth.master.is_some() || !device.up {
        return None;
    }
    // With a security group of its own, a pod on EKS is reached only through its branch interface.
    if config.plugin == "aws-cni" && veth.name.starts_with("vlan") {
        return None;
    }
    let mut lookups = pod.addresses.iter().filter_map(|address| network.lookup(*address));
    let astray = lookups.find(|lookup| lookup.link != Some(veth.index))?;
    Some(Fault::NoRouteToPod {
        veth: veth.name.clone(),
        address: astray.to,
    })
}

fn inside(namespace: &PodNamespace, result: Option<&CacheFile>, pod: &Sandbox, device: &Link) -> Option<Fault> {
    if !device.up {
        return Some(Fault::DeviceDown);
    }
    if let Some(&address) = pod.addresses.iter().find(|address| !device.holds(**address)) {
        return Some(Fault::NoAddress(address));
    }
    // Cilium's netkit devices do without ARP.
    if device.no_arp && device.kind == "veth" {
        return Some(Fault::NoArp);
    }
    let promised = result.and_then(|file| file.inside.as_ref());
    for &gateway in promised.iter().flat_map(|inside| &inside.default_gateways) {
        // Any gateway will do: an init container may have chosen another.
        let mut routes = namespace.routes.iter();
        if !routes.any(|route| route.to.prefix_len() == 0 && route.to.contains(&gateway)) {
            return Some(Fault::NoDefaultRoute(gateway));
        }
    }
    if let Some(&destination) = namespace.unreachable.first() {
        return Some(Fault::NoRoute(destination));
    }
    let loopback = namespace.links.iter().find(|link| link.name == "lo")?;
    if !loopback.up {
        return Some(Fault::LoopbackDown);
    }
    (!loopback.holds(Ipv4Addr::LOCALHOST.into())).then_some(Fault::NoLocalhost)
}
