//! CNI configuration and the state that the plugins keep on disk.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Flaw, Observed, PodId, first_host, ordinal, same_family};

pub const CNI_CACHE_DIR: &str = "/var/lib/cni/results";
pub const CNI_LEASE_DIR: &str = "/var/lib/cni/networks";
pub const FLANNEL_DATA_DIR: &str = "/var/lib/cni/flannel";
/// What every runtime calls a pod's first device.
pub const POD_DEVICE: &str = "eth0";
pub const FLANNEL_SUBNET_FILE: &str = "/run/flannel/subnet.env";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cni {
    pub dir: String,
    /// In the order in which the runtime tries them.
    pub files: Vec<CniFile>,
    /// The index of the file that the runtime picked or, under Multus, of the file of its default network.
    pub active: Option<usize>,
    /// The index of the file of Multus, if `active` is that of its default network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multus: Option<usize>,
    /// The network that the runtime's own config asks for by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_network: Option<String>,
    /// The paths of the valid configs that the runtime cannot use, each with the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unusable: BTreeMap<String, String>,
    /// Where the runtime looks for plugins. Empty if that is not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plugin_dirs: Vec<String>,
    pub subnet_env: Observed<SubnetEnv>,
    pub flanneld: Option<Flanneld>,
    /// How flannel's container ended, when it is not running.
    pub flanneld_exit: Option<String>,
    /// When the agent first missed flanneld; a single `check` has no such memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flanneld_gone_since: Option<Timestamp>,
    pub lease_stores: Observed<Vec<LeaseStore>>,
    pub cache: Observed<Vec<CacheFile>>,
}

impl Cni {
    pub fn active_file(&self) -> Option<&CniFile> {
        self.files.get(self.active?)
    }

    /// The valid configs whose plugins run for each pod.
    pub fn configs_in_use(&self) -> Vec<&CniConfig> {
        let files = [self.multus, self.active]
            .into_iter()
            .flatten()
            .filter_map(|index| self.files.get(index));
        files.filter_map(|file| file.config.as_ref().ok()).collect()
    }

    /// If the active config is that of Multus, makes its default network the active one.
    pub fn look_behind_multus(&mut self) {
        let Some(Ok(CniConfig {
            wraps: Some(wanted), ..
        })) = self.active_file().map(|file| &file.config)
        else {
            return;
        };
        let is_wanted = |file: &CniFile| {
            // Multus names a file by its path inside its own container.
            let has_file_name = wanted.contains('/') && wanted.rsplit('/').next() == file.path.rsplit('/').next();
            let has_name = |config: &CniConfig| config.wraps.is_none() && (has_file_name || config.name == *wanted);
            file.config.as_ref().is_ok_and(has_name)
        };
        if let Some(index) = self.files.iter().position(is_wanted) {
            self.multus = self.active.replace(index);
        }
    }

    /// Only the process can tell: a Node that has registered again lacks flannel's annotations too.
    pub fn flannel_uses_etcd(&self) -> bool {
        self.flanneld
            .as_ref()
            .is_some_and(|flanneld| !flanneld.follows_pod_cidr)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CniFile {
    pub path: String,
    pub modified_at: Timestamp,
    pub config: Result<CniConfig, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CniConfig {
    /// The network's name.
    pub name: String,
    /// The type of its first plugin.
    pub plugin: String,
    /// The types of the plugins after the first.
    pub chained: Vec<String>,
    /// The plugins that those run in their turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delegates: Vec<String>,
    /// Whether a plugin writes firewall rules for every pod.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masquerades: bool,
    /// Where flannel's plugin keeps a file for each pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_dir: Option<String>,
    /// The kubeconfig with which the plugin calls the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<String>,
    /// For Multus, the name or the path of its default network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wraps: Option<String>,
    /// Its `cniVersion`.
    pub version: Option<String>,
    pub kind: CniKind,
    /// The bridge on which the plugin keeps the pods' gateway address.
    pub bridge: Option<String>,
    pub force_address: bool,
    pub ranges: Vec<Range>,
    pub lease_dir: Option<String>,
    pub subnet_file: Option<String>,
    pub mtu: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CniKind {
    /// Ranges come from subnet.env.
    Flannel,
    /// Calico with host-local on podCIDR, which is Canal when flannel carries the traffic.
    Canal,
    /// host-local ranges that a daemon or the runtime copied from podCIDR: kubenet, kube-router, kindnet.
    Rendered,
    /// host-local ranges that someone chose.
    Static,
    /// The example that containerd, CRI-O or Podman ships.
    Sample,
    /// Hands out addresses without host-local, so podCIDR says nothing about them.
    OwnAddresses,
    #[default]
    Unknown,
}

/// A host-local range.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub subnet: IpNet,
    pub start: Option<IpAddr>,
    pub end: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
}

impl From<IpNet> for Range {
    fn from(subnet: IpNet) -> Self {
        Self {
            subnet: subnet.trunc(),
            start: None,
            end: None,
            gateway: None,
        }
    }
}

impl Range {
    pub fn bridge_address(&self) -> IpNet {
        let chosen = self
            .gateway
            .and_then(|gateway| IpNet::new(gateway, self.subnet.prefix_len()).ok());
        chosen.unwrap_or_else(|| first_host(self.subnet))
    }

    fn bounds(&self) -> std::ops::RangeInclusive<u128> {
        // IPv4 keeps the last address for broadcasts.
        let reserved_at_end = u128::from(self.subnet.addr().is_ipv4());
        let lowest = ordinal(self.subnet.network()).saturating_add(1);
        let highest = ordinal(self.subnet.broadcast()).saturating_sub(reserved_at_end);
        self.start.map_or(lowest, ordinal)..=self.end.map_or(highest, ordinal)
    }

    pub fn offers(&self, address: IpAddr) -> bool {
        self.subnet.contains(&address) && self.bounds().contains(&ordinal(address))
    }

    /// How many addresses host-local can hand out.
    pub fn usable(&self) -> usize {
        let bounds = self.bounds();
        let size = if bounds.is_empty() {
            0
        } else {
            (bounds.end() - bounds.start()).saturating_add(1)
        };
        let gateway = u128::from(self.offers(self.bridge_address().addr()));
        usize::try_from(size.saturating_sub(gateway)).unwrap_or(usize::MAX)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubnetEnv {
    pub path: String,
    pub networks: Vec<IpNet>,
    pub subnets: Vec<IpNet>,
    pub mtu: Option<u32>,
    /// Whether flanneld writes the rules that masquerade pod traffic.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masquerades: bool,
    pub written_at: Option<Timestamp>,
}

impl SubnetEnv {
    /// Whether flannel's Network has the family of `net`, and no room for it.
    pub fn excludes(&self, net: IpNet) -> bool {
        outside(&self.networks, net)
    }
}

/// Whether `networks` has one of the family of `net`, and none that contains it.
pub fn outside(networks: &[IpNet], net: IpNet) -> bool {
    let has_family = networks.iter().any(|network| same_family(*network, net));
    has_family && !networks.iter().any(|network| network.contains(&net))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flanneld {
    pub started_at: Timestamp,
    /// False in etcd mode, where podCIDR plays no part.
    pub follows_pod_cidr: bool,
    /// Whether it finds its uplink by the default route, because no flag names one.
    #[serde(default)]
    pub follows_default_route: bool,
    /// The Service address at which it finds the API server, unless it was given a kubeconfig or a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_address: Option<IpAddr>,
    /// Its PID, if a signal has stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<u32>,
    /// What would start it again.
    pub owner: Option<FlannelOwner>,
    #[serde(default)]
    pub files: Observed<FlannelFiles>,
}

/// The files from which flanneld would start again, compared with those from which it did start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlannelFiles {
    pub program: String,
    pub executable: bool,
    pub missing: Vec<String>,
    pub changed: Vec<String>,
    /// What keeps a program that has changed from starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Flaw>,
    /// The Network in its net-conf.json, if it has that file.
    pub networks: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlannelOwner {
    Container { pod: PodId, name: String },
    Unit(String),
}

/// One network's host-local directory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseStore {
    pub dir: String,
    pub leases: Vec<AddressLease>,
}

/// One address that host-local has handed out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AddressLease {
    pub address: IpAddr,
    /// The sandbox's ID; empty if a crash cut the write short.
    pub sandbox: String,
    pub written_at: Timestamp,
}

/// The cached result of one CNI ADD.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheFile {
    pub name: String,
    pub sandbox: String,
    pub empty: bool,
    pub written_at: Timestamp,
    /// The devices that the ADD used on the node's side.
    pub host_links: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<PodSide>,
}

/// What a CNI ADD set up inside the pod.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSide {
    /// The path of the pod's network namespace.
    pub namespace: String,
    /// The gateways of its default routes.
    pub default_gateways: Vec<IpAddr>,
    /// Its own subnets, and the destinations of its other routes.
    pub destinations: Vec<IpNet>,
}

/// What the agents of Calico, Cilium, the AWS VPC CNI and Multus keep on the node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CniAgents {
    pub tokens: Vec<Token>,
    /// The plugins whose agent has neither a pod nor a process here.
    pub missing: Vec<String>,
    /// When nodetend first missed an agent; a single `check` has no such memory.
    pub missing_since: Option<Timestamp>,
    /// Read only under the AWS VPC CNI.
    pub rules: Option<PodRules>,
}

/// Routing rules for single addresses.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodRules {
    /// The addresses to which a rule leads.
    pub to: Vec<IpAddr>,
    /// The addresses whose packets a rule sends to a table that has no default route.
    pub from_into_nothing: Vec<IpAddr>,
}

/// When the token in a plugin's kubeconfig expires. The token itself is never kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub plugin: String,
    pub file: String,
    pub expires_at: Timestamp,
}
