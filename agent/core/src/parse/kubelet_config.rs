//! The kubelet's effective settings: `--config`, then `--config-dir`, then flags.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::{Map, Value};

use super::flags::Flags;
use super::quantity::{amount, duration};
use super::yaml::{self, YamlFault};
use crate::model::{Amount, Given, Layer, Settings, Version};

const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";

const DEFAULT_HARD: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

/// Flags with one value, and the settings that they override.
const SCALAR_FLAGS: [(&str, &str); 15] = [
    ("root-dir", "rootDir"),
    ("container-runtime-endpoint", "containerRuntimeEndpoint"),
    (
        "eviction-pressure-transition-period",
        "evictionPressureTransitionPeriod",
    ),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("max-pods", "maxPods"),
    ("pods-per-core", "podsPerCore"),
    ("fail-swap-on", "failSwapOn"),
    ("fail-cgroupv1", "failCgroupV1"),
    ("cgroup-driver", "cgroupDriver"),
    ("cpu-manager-policy", "cpuManagerPolicy"),
    ("kube-reserved", "kubeReserved"),
    ("system-reserved", "systemReserved"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
];

/// Flags that replace a whole map, with the sign between key and value.
const MAP_FLAGS: [(&str, &str, char); 4] = [
    ("eviction-hard", "evictionHard", '<'),
    ("eviction-soft", "evictionSoft", '<'),
    ("eviction-soft-grace-period", "evictionSoftGracePeriod", '='),
    ("eviction-minimum-reclaim", "evictionMinimumReclaim", '='),
];

/// A restart that changes one of these can make the kubelet reject, evict or restart running pods.
const ADMISSION: [&str; 9] = [
    "kubeReserved",
    "systemReserved",
    "reservedSystemCPUs",
    "evictionHard",
    "evictionSoft",
    "podsPerCore",
    "cgroupDriver",
    "memoryManagerPolicy",
    "topologyManagerPolicy",
];

fn fingerprint(mut values: Value) -> String {
    values.sort_all_objects();
    crate::text::digest(values.to_string().as_bytes(), 32)
}

pub struct RequiredFile {
    pub setting: &'static str,
    /// The flag that overrides the setting.
    pub flag: &'static str,
    pub path: String,
}

/// Settings merged so far.
#[derive(Debug, Default)]
pub struct Layers {
    values: Map<String, Value>,
    origins: BTreeMap<String, String>,
    merged_signals: Vec<String>,
    /// The config file that sets each field last.
    field_files: BTreeMap<String, String>,
    files: Vec<Given>,
    /// Kept out of `values`, whose digests an earlier release may have stored.
    resolv_conf_flag: Option<String>,
    cluster_dns_flag: Option<String>,
    cluster_domain_flag: Option<String>,
    healthz_port_flag: Option<String>,
    healthz_address_flag: Option<String>,
}

/// One config file, YAML or JSON.
pub fn document(text: &str) -> Result<Map<String, Value>, YamlFault> {
    match yaml::first_document(text)? {
        Some(Value::Object(map)) if map.get("kind").is_some_and(|kind| kind == "KubeletConfiguration") => Ok(map),
        None => Err(YamlFault::Invalid("it is empty".into())),
        Some(_) => Err(YamlFault::Invalid("it lacks `kind: KubeletConfiguration`".into())),
    }
}

/// `a<1,b<2` as a map, with `sign` between each key and its value.
fn pairs(text: &str, sign: char) -> Map<String, Value> {
    let mut map = Map::new();
    for (key, value) in text.split(',').filter_map(|pair| pair.split_once(sign)) {
        map.insert(key.trim().to_owned(), value.trim().into());
    }
    map
}

impl Layers {
    /// Only the main file gets default thresholds, and only if it names none or asks for a merge.
    pub fn main_file(&mut self, file: &str, document: Map<String, Value>) {
        let named = document.get("evictionHard").and_then(Value::as_object);
        let merges = document.get("mergeDefaultEvictionSettings") == Some(&Value::Bool(true));
        if named.is_none() || merges {
            let mut defaults = Map::new();
            for (signal, amount) in DEFAULT_HARD {
                defaults.insert(signal.into(), amount.into());
            }
            self.values.insert("evictionHard".into(), defaults.into());
        }
        if merges && named.is_some() {
            self.merged_signals = DEFAULT_HARD.map(|(signal, _)| signal.to_owned()).to_vec();
        }
        self.merge(Layer::Config, file, document);
    }

    pub fn drop_in(&mut self, file: &str, document: Map<String, Value>) {
        self.merge(Layer::DropIn, file, document);
    }

    fn remember(&mut self, layer: Layer, file: &str, document: &Map<String, Value>) {
        let mut gates = BTreeMap::new();
        for (name, value) in document
            .get("featureGates")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
        {
            for earlier in self.files.iter_mut().filter(|earlier| earlier.layer == layer) {
                earlier.gates.remove(name);
            }
            gates.extend(boolean(&scalar(value)).map(|on| (name.clone(), on)));
        }
        let has_version = document.get("apiVersion").is_some_and(|version| version == API_VERSION);
        self.files.push(Given {
            file: file.into(),
            layer,
            gates,
            lacks_api_version: layer != Layer::Flags && !has_version,
            ..Given::default()
        });
    }

    /// Maps merge by key.
    fn merge(&mut self, layer: Layer, file: &str, document: Map<String, Value>) {
        self.remember(layer, file, &document);
        for (setting, value) in document {
            match (setting.as_str(), &value) {
                (_, Value::Null) => continue,
                ("featureGates", Value::Object(gates)) => {
                    for gate in gates.keys() {
                        self.origins.insert(format!("featureGates.{gate}"), file.to_owned());
                    }
                }
                ("evictionHard", Value::Object(named)) => {
                    self.merged_signals.retain(|signal| !named.contains_key(signal));
                }
                _ => {}
            }
            self.origins.insert(setting.clone(), file.to_owned());
            if is_empty(&value) {
                self.field_files.remove(&setting);
            } else if !["apiVersion", "kind", "featureGates"].contains(&setting.as_str()) {
                self.field_files.insert(setting.clone(), file.to_owned());
            }
            if let Some(Value::Object(known)) = self.values.get_mut(&setting)
                && let Value::Object(more) = value
            {
                known.extend(more);
            } else {
                self.values.insert(setting, value);
            }
        }
    }

    pub fn flags(&mut self, flags: &Flags) {
        self.resolv_conf_flag = flags.value("resolv-conf").map(Into::into);
        self.cluster_dns_flag = flags.value("cluster-dns").map(Into::into);
        self.cluster_domain_flag = flags.value("cluster-domain").map(Into::into);
        self.healthz_port_flag = flags.value("healthz-port").map(Into::into);
        self.healthz_address_flag = flags.value("healthz-bind-address").map(Into::into);
        if flags.all("eviction-hard").next().is_some() {
            self.merged_signals.clear();
        }
        for (flag, setting) in SCALAR_FLAGS {
            if let Some(given) = flags.get(flag) {
                self.origins
                    .insert(setting.into(), format!("--{flag} in {}", given.file));
                self.values.insert(setting.into(), given.value.clone().into());
            }
        }
        for (flag, setting, sign) in MAP_FLAGS {
            if let Some(last) = flags.all(flag).last() {
                self.origins
                    .insert(setting.into(), format!("--{flag} in {}", last.file));
                self.values.insert(
                    setting.into(),
                    flags.all(flag).flat_map(|given| pairs(&given.value, sign)).collect(),
                );
            }
        }
        for given in flags.all("feature-gates") {
            let gates = pairs(&given.value, '=').into();
            self.merge(
                Layer::Flags,
                &given.file,
                Map::from_iter([("featureGates".to_owned(), gates)]),
            );
        }
    }

    /// Whether these settings have the value that `flag` has in `flags`, so that they need no such flag.
    pub fn stand_in_for(&self, flag: &str, flags: &Flags) -> bool {
        // The config has no setting for it, and the kubelet ignores one of that name.
        if flag == "root-dir" {
            return false;
        }
        let Some((_, setting)) = SCALAR_FLAGS.iter().find(|(known, _)| *known == flag) else {
            return false;
        };
        let Some(value) = flags.value(flag) else { return false };
        self.text(setting).as_deref() == Some(value)
    }

    /// The default signals that are in force only because of `mergeDefaultEvictionSettings`.
    pub fn merged_signals(&self) -> &[String] {
        &self.merged_signals
    }

    /// Each field that a config file gives a value, with that file.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.field_files
            .iter()
            .map(|(field, file)| (field.as_str(), file.as_str()))
    }

    /// Each config file, and each `--feature-gates`, with its gates.
    pub fn files(&self) -> &[Given] {
        &self.files
    }

    /// A digest of each setting, so that a change can be named although no value is kept.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let mut digests = BTreeMap::new();
        for (setting, value) in &self.values {
            digests.insert(setting.clone(), fingerprint(value.clone()));
        }
        digests
    }

    /// Each setting with its value, where that cannot be a secret.
    pub fn shown(&self) -> BTreeMap<String, String> {
        super::kubelet_values::shown(&self.values)
    }

    /// Whether the kubelet refuses to start, instead of setting the sysctls that it wants.
    pub fn protects_kernel_defaults(&self, flags: &Flags) -> bool {
        let given = flags.value("protect-kernel-defaults").map(String::from);
        let given = given.or_else(|| self.text("protectKernelDefaults"));
        given.is_some_and(|text| boolean(&text) == Some(true))
    }

    /// A setting as its flag would be written: a list with commas, and a map as `key=value` pairs.
    pub fn as_flag(&self, setting: &str) -> Option<String> {
        let parts: Vec<_> = match self.values.get(setting)? {
            Value::Array(items) => items.iter().map(scalar).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| format!("{key}={}", scalar(value)))
                .collect(),
            value => vec![scalar(value)],
        };
        Some(parts.join(","))
    }

    /// Changes when a setting does, but not with comments, order or layout.
    pub fn fingerprint(&self) -> String {
        fingerprint(self.values.clone().into())
    }

    /// Files that the settings name and the kubelet cannot start without.
    pub fn required_files(&self) -> Vec<RequiredFile> {
        let authentication = self.values.get("authentication");
        let client_ca = authentication.and_then(|value| value.pointer("/x509/clientCAFile"));
        let named = [
            ("clientCAFile", "client-ca-file", client_ca),
            ("tlsCertFile", "tls-cert-file", self.values.get("tlsCertFile")),
            (
                "tlsPrivateKeyFile",
                "tls-private-key-file",
                self.values.get("tlsPrivateKeyFile"),
            ),
        ];
        let mut files = Vec::new();
        for (setting, flag, value) in named {
            if let Some(Value::String(path)) = value {
                files.push(RequiredFile {
                    setting,
                    flag,
                    path: path.clone(),
                });
            }
        }
        files
    }

    fn text(&self, setting: &str) -> Option<String> {
        self.values.get(setting).map(scalar).filter(|text| !text.is_empty())
    }

    fn parsed<T>(&self, setting: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let Some(text) = self.text(setting) else {
            return Ok(None);
        };
        read(&text).map(Some).ok_or_else(|| self.invalid(setting))
    }

    fn map<T>(&self, setting: &str, read: impl Fn(&str) -> Option<T>) -> Result<BTreeMap<String, T>, String> {
        let mut map = BTreeMap::new();
        let Some(value) = self.values.get(setting) else {
            return Ok(map);
        };
        for (key, value) in value.as_object().ok_or_else(|| self.invalid(setting))? {
            if !value.is_null() {
                map.insert(key.clone(), read(&scalar(value)).ok_or_else(|| self.invalid(setting))?);
            }
        }
        Ok(map)
    }

    /// The kubelet takes 0% and 100% to mean "off".
    fn thresholds(&self, setting: &str) -> Result<BTreeMap<String, Amount>, String> {
        let mut all = self.map(setting, amount)?;
        all.retain(|_, amount| ![Amount::Percent(0.0), Amount::Percent(100.0)].contains(amount));
        Ok(all)
    }

    fn directory(&self, setting: &str, default: &str) -> String {
        let path = self.text(setting).unwrap_or_else(|| default.into());
        path.trim_end_matches('/').to_owned()
    }

    fn invalid(&self, setting: &str) -> String {
        format!(
            "{setting} from {} has an invalid value",
            self.origins.get(setting).map_or("", String::as_str)
        )
    }

    /// An empty value switches it off.
    fn resolv_conf(&self) -> Option<String> {
        let of_files = || self.values.get("resolvConf").map_or("/etc/resolv.conf".into(), scalar);
        let path = self.resolv_conf_flag.clone().unwrap_or_else(of_files);
        Some(path).filter(|path| !path.is_empty())
    }

    fn cluster_dns(&self) -> Vec<IpAddr> {
        let servers = self.cluster_dns_flag.clone().or_else(|| self.as_flag("clusterDNS"));
        let servers = servers.unwrap_or_default();
        servers
            .split(',')
            .filter_map(|server| server.trim().parse().ok())
            .collect()
    }

    /// Port 0 switches it off.
    fn healthz(&self) -> Option<SocketAddr> {
        let port = self.healthz_port_flag.clone().or_else(|| self.text("healthzPort"));
        let port = port.map_or(Some(10248), |port| port.parse().ok().filter(|port| *port > 0))?;
        let address = self.healthz_address_flag.clone();
        let address = match address.or_else(|| self.text("healthzBindAddress")) {
            Some(address) => Some(address.parse::<IpAddr>().ok()?).filter(|address| !address.is_unspecified()),
            None => None,
        };
        Some(SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port))
    }

    fn reserves_memory(&self) -> bool {
        let reserved = ["kubeReserved", "systemReserved"].map(|setting| self.as_flag(setting).unwrap_or_default());
        super::resources::reserves_memory(&reserved.join(","))
    }

    pub fn settings(&self, default_root: &str) -> Result<Settings, String> {
        let number = |setting| self.parsed(setting, |text| text.parse::<u64>().ok());
        let switch = |setting| self.parsed(setting, boolean);
        let named = self.map("evictionHard", amount)?;
        let mut eviction_dropped = DEFAULT_HARD.map(|(signal, _)| signal.to_owned()).to_vec();
        eviction_dropped.retain(|signal| !named.contains_key(signal));
        let eviction_soft = self.thresholds("evictionSoft")?;
        let graces = self.map("evictionSoftGracePeriod", |_| Some(()))?;
        let mut soft_without_grace: Vec<_> = eviction_soft.keys().cloned().collect();
        soft_without_grace.retain(|signal| !graces.contains_key(signal));
        let transition_period = match self.parsed("evictionPressureTransitionPeriod", duration)? {
            None | Some(Duration::ZERO) => Duration::from_mins(5),
            Some(period) => period,
        };
        let endpoint = self.text("containerRuntimeEndpoint");
        let admission = ADMISSION.map(|setting| self.values.get(setting).cloned());
        Ok(Settings {
            root_dir: self.directory("rootDir", default_root),
            pod_logs_dir: self.directory("podLogsDir", "/var/log/pods"),
            resolv_conf: self.resolv_conf(),
            cluster_dns: self.cluster_dns(),
            cluster_domain: self.cluster_domain_flag.clone().or_else(|| self.text("clusterDomain")),
            runtime_socket: endpoint.map(|url| url.trim_start_matches("unix://").to_owned()),
            eviction_hard: self.thresholds("evictionHard")?,
            eviction_dropped,
            soft_without_grace,
            eviction_soft,
            minimum_reclaim: self.map("evictionMinimumReclaim", amount)?,
            transition_period,
            image_gc_high: number("imageGCHighThresholdPercent")?.unwrap_or(85),
            image_gc_low: number("imageGCLowThresholdPercent")?.unwrap_or(80),
            max_pods: number("maxPods")?.filter(|pods| *pods > 0).unwrap_or(110),
            pods_per_core: number("podsPerCore")?.unwrap_or(0),
            reserves_memory: Some(self.reserves_memory()),
            healthz: self.healthz(),
            fail_swap_on: switch("failSwapOn")?.unwrap_or(true),
            fail_cgroup_v1: switch("failCgroupV1")?,
            server_tls_bootstrap: switch("serverTLSBootstrap")?.unwrap_or(false),
            cgroup_driver: self.text("cgroupDriver").unwrap_or_else(|| "cgroupfs".into()),
            cpu_manager_policy: self.text("cpuManagerPolicy").unwrap_or_else(|| "none".into()),
            admission: fingerprint(admission.into_iter().collect()),
            feature_gates: self.map("featureGates", boolean)?,
            origins: self.origins.clone(),
        })
    }
}

/// Before 1.33 the kubelet ignores `mergeDefaultEvictionSettings`, so that the signals which it would add are off.
pub fn unmerge_for(version: Version, merged_signals: &[String], settings: &mut Settings) {
    if version.at_least(33) {
        return;
    }
    settings
        .eviction_hard
        .retain(|signal, _| !merged_signals.contains(signal));
    settings.eviction_dropped.extend_from_slice(merged_signals);
}

/// kubeadm writes such a value for each field that it leaves to the kubelet.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => ["", "0s"].contains(&text.as_str()),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

fn scalar(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}
