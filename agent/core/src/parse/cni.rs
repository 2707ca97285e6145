//! CNI config files, flannel's subnet.env, and cached CNI results.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::environment;
use crate::model::{
    CNI_LEASE_DIR, CniConfig, CniKind, FLANNEL_DATA_DIR, FLANNEL_SUBNET_FILE, PodSide, Range, SubnetEnv,
};

/// Plugins that never take addresses from a host-local range on podCIDR.
const OWN_ADDRESSES: [&str; 8] = [
    "calico",
    "cilium-cni",
    "aws-cni",
    "weave-net",
    "ovn-k8s-cni-overlay",
    "kube-ovn",
    "azure-vnet",
    "openshift-sdn",
];

/// Plugins that run the program which `ipam.type` names. To others that may be only a word.
const RUN_THEIR_IPAM: [&str; 7] = ["bridge", "ptp", "macvlan", "ipvlan", "vlan", "host-device", "calico"];

/// Go matches JSON keys in any letter case.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let found = object
        .as_object()
        .and_then(|map| map.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)));
    found.map_or(&Value::Null, |(_, value)| value)
}

fn string<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    field(object, key)
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    field(object, key).as_array().map_or(&[], Vec::as_slice)
}

/// Runtimes tell a list of plugins from a single one by the file's name, and refuse a file whose name is wrong.
pub fn config_file(name: &str, text: &str) -> Result<CniConfig, String> {
    let config = config(text)?;
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let named_as_list = name.ends_with(".conflist");
    if named_as_list && items(&document, "plugins").is_empty() {
        return Err("it is named .conflist and has no list of plugins".into());
    }
    if !named_as_list && string(&document, "type").is_none() {
        return Err("it has a list of plugins and is not named .conflist".into());
    }
    Ok(config)
}

pub fn config(text: &str) -> Result<CniConfig, String> {
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    let document: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let plugins = items(&document, "plugins");
    let first = plugins.first().unwrap_or(&document);
    let plugin = string(first, "type").ok_or("it names no plugin type")?;
    let name = string(&document, "name").unwrap_or_default();
    if name.contains('/') || name.starts_with('.') {
        return Err("its network name is not a plain word".into());
    }
    let mut config = CniConfig {
        name: name.into(),
        plugin: plugin.into(),
        chained: plugins
            .iter()
            .skip(1)
            .filter_map(|plugin| string(plugin, "type"))
            .map(Into::into)
            .collect(),
        delegates: delegates(first).into_iter().map(Into::into).collect(),
        masquerades: masquerades(first),
        kubeconfig: string(field(first, "kubernetes"), "kubeconfig")
            .or(string(first, "kubeconfig"))
            .map(Into::into),
        wraps: default_network(first).map(Into::into),
        version: string(&document, "cniVersion").map(Into::into),
        ..CniConfig::default()
    };
    let ipam = field(first, "ipam");
    let host_local = string(ipam, "type") == Some("host-local");
    match plugin {
        "flannel" => {
            config.data_dir = Some(string(first, "dataDir").unwrap_or(FLANNEL_DATA_DIR).into());
            let delegate = field(first, "delegate");
            let other_delegate = string(delegate, "type").is_some_and(|kind| kind != "bridge");
            let other_ipam = string(ipam, "type").is_some() && !host_local;
            if other_delegate || other_ipam {
                return Ok(config);
            }
            config.kind = CniKind::Flannel;
            config.subnet_file = Some(string(first, "subnetFile").unwrap_or(FLANNEL_SUBNET_FILE).into());
            read_bridge(delegate, true, &mut config);
        }
        "bridge" | "ptp" if host_local => {
            if plugin == "bridge" {
                read_bridge(first, false, &mut config);
            }
            config.mtu = mtu(first);
            let sets = items(ipam, "ranges").iter().filter_map(Value::as_array).flatten();
            config.ranges = [ipam].into_iter().chain(sets).filter_map(range).collect();
            config.kind = kind_of_ranges(&config);
        }
        "calico" if host_local && ipam.to_string().to_lowercase().contains("usepodcidr") => {
            config.kind = CniKind::Canal;
            config.mtu = mtu(first);
        }
        _ => {
            if OWN_ADDRESSES.contains(&plugin) {
                config.kind = CniKind::OwnAddresses;
            }
            return Ok(config);
        }
    }
    let data_dir = string(ipam, "dataDir").unwrap_or(CNI_LEASE_DIR);
    config.lease_dir = Some(format!("{}/{name}", data_dir.trim_end_matches('/')));
    Ok(config)
}

fn delegates(plugin: &Value) -> Vec<&str> {
    let ipam = string(field(plugin, "ipam"), "type");
    match string(plugin, "type") {
        Some("flannel") => {
            let delegate = string(field(plugin, "delegate"), "type");
            vec![delegate.unwrap_or("bridge"), ipam.unwrap_or("host-local")]
        }
        Some(kind) if RUN_THEIR_IPAM.contains(&kind) => ipam.into_iter().collect(),
        _ => Vec::new(),
    }
}

/// That of Multus: a copy of its config, or else its name or path.
fn default_network(plugin: &Value) -> Option<&str> {
    if !matches!(string(plugin, "type"), Some("multus" | "multus-shim")) {
        return None;
    }
    let copy = items(plugin, "delegates").first();
    string(plugin, "clusterNetwork").or_else(|| string(copy?, "name"))
}

fn masquerades(plugin: &Value) -> bool {
    match string(plugin, "type") {
        Some("flannel") => field(field(plugin, "delegate"), "ipMasq") == true,
        Some("bridge" | "ptp") => field(plugin, "ipMasq") == true,
        _ => false,
    }
}

fn mtu(plugin: &Value) -> Option<u32> {
    field(plugin, "mtu")
        .as_u64()
        .and_then(|mtu| u32::try_from(mtu).ok())
        .filter(|mtu| *mtu > 0)
}

fn read_bridge(plugin: &Value, gateway_by_default: bool, config: &mut CniConfig) {
    let flag = |key| field(plugin, key).as_bool();
    let gateway = flag("isGateway").unwrap_or(gateway_by_default) || flag("isDefaultGateway") == Some(true);
    // With a VLAN the gateway address lives on another device.
    let vlan = field(plugin, "vlan").as_u64().is_some_and(|vlan| vlan > 0);
    if gateway && !vlan {
        config.bridge = Some(string(plugin, "bridge").unwrap_or("cni0").into());
    }
    config.force_address = flag("forceAddress") == Some(true);
    config.mtu = mtu(plugin);
}

fn range(value: &Value) -> Option<Range> {
    let address = |key| string(value, key).and_then(|text| text.parse().ok());
    let subnet: IpNet = string(value, "subnet")?.parse().ok()?;
    Some(Range {
        subnet: subnet.trunc(),
        start: address("rangeStart"),
        end: address("rangeEnd"),
        gateway: address("gateway"),
    })
}

fn kind_of_ranges(config: &CniConfig) -> CniKind {
    let sample_range = |range: &Range| ["10.88.0.0/16", "10.85.0.0/16"].contains(&range.subnet.to_string().as_str());
    match (config.name.as_str(), config.bridge.as_deref()) {
        _ if config.ranges.is_empty() => CniKind::Unknown,
        ("containerd-net" | "crio" | "podman", _) if config.ranges.iter().any(sample_range) => CniKind::Sample,
        ("kubenet" | "kindnet" | "k8s-pod-network", _) | (_, Some("kube-bridge")) => CniKind::Rendered,
        _ => CniKind::Static,
    }
}

pub fn subnet_env(path: &str, text: &str) -> Result<SubnetEnv, String> {
    let mut env = SubnetEnv {
        path: path.into(),
        ..SubnetEnv::default()
    };
    for (key, value) in environment::parse(text) {
        let list = match key.as_str() {
            "FLANNEL_NETWORK" | "FLANNEL_IPV6_NETWORK" => &mut env.networks,
            "FLANNEL_SUBNET" | "FLANNEL_IPV6_SUBNET" => &mut env.subnets,
            "FLANNEL_IPMASQ" => {
                env.masquerades = value == "true";
                continue;
            }
            "FLANNEL_MTU" => {
                env.mtu = value.parse().ok();
                continue;
            }
            _ => continue,
        };
        for cidr in value.split(',').map(str::trim).filter(|cidr| !cidr.is_empty()) {
            let Ok(net) = cidr.parse::<IpNet>() else {
                return Err(format!("{key} in {path} is not a CIDR"));
            };
            list.push(net.trunc());
        }
    }
    if env.subnets.is_empty() {
        return Err(format!("{path} has no FLANNEL_SUBNET"));
    }
    Ok(env)
}

/// The Networks in flanneld's net-conf.json.
pub fn flannel_networks(text: &str) -> Result<Vec<IpNet>, String> {
    let document: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let mut networks = Vec::new();
    for (key, switch, by_default) in [("Network", "EnableIPv4", true), ("IPv6Network", "EnableIPv6", false)] {
        let enabled = field(&document, switch).as_bool().unwrap_or(by_default);
        if enabled && let Some(cidr) = string(&document, key) {
            let network: IpNet = cidr.parse().map_err(|_| format!("its {key} is not a CIDR"))?;
            networks.push(network.trunc());
        }
    }
    Ok(networks)
}

/// The node-side devices in a cached result.
pub fn cached_host_links(text: &str) -> Vec<String> {
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let on_host = items(field(&document, "result"), "interfaces")
        .iter()
        .filter(|link| string(link, "sandbox").is_none());
    on_host
        .filter_map(|link| string(link, "name").map(Into::into))
        .collect()
}

/// The pod's side in a cached result.
pub fn cached_pod_side(text: &str) -> Option<PodSide> {
    let document: Value = serde_json::from_str(text).ok()?;
    let result = field(&document, "result");
    let mut of_devices = items(result, "interfaces")
        .iter()
        .filter_map(|link| string(link, "sandbox"));
    // Some plugins put a number or an ID there.
    let namespace = string(&document, "netns").or_else(|| of_devices.find(|path| path.starts_with('/')))?;
    let address = |object, key| string(object, key)?.parse::<IpAddr>().ok();
    let mut default_gateways = Vec::new();
    for route in items(result, "routes") {
        let to = string(route, "dst").and_then(|text| text.parse::<IpNet>().ok());
        if let Some(to) = to.filter(|to| to.prefix_len() == 0) {
            // A route that names no gateway takes that of the pod's address.
            let mut of_addresses = items(result, "ips").iter().filter_map(|ip| address(ip, "gateway"));
            let gateway = address(route, "gw").or_else(|| of_addresses.find(|gateway| to.contains(gateway)));
            default_gateways.extend(gateway);
        }
    }
    let net = |object, key| string(object, key)?.parse::<IpNet>().ok();
    let subnets = items(result, "ips").iter().filter_map(|ip| net(ip, "address"));
    let routed = items(result, "routes").iter().filter_map(|route| net(route, "dst"));
    let is_a_subnet = |net: &IpNet| net.prefix_len() > 0 && net.prefix_len() < net.max_prefix_len();
    Some(PodSide {
        destinations: subnets
            .chain(routed)
            .filter(is_a_subnet)
            .map(|net| net.trunc())
            .collect(),
        namespace: namespace.into(),
        default_gateways,
    })
}

/// The sandbox that a lease file names. Before plugins 0.8 the file had no interface line.
pub fn lease_owner(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim()
}

/// The first container or sandbox ID in a file name or cgroup path.
pub fn container_id(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_ascii_hexdigit())
        .find(|part| part.len() == 64)
}
