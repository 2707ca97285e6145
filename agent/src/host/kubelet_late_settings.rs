//! Settings that pass the kubelet's validation, and that it fails on later in its start.

use procfs::{FromRead, Meminfo};

use super::Root;
use crate::model::{Amount, BadFile, Settings};
use crate::parse::flags::Flags;
use crate::parse::kubelet_config::Layers;
use crate::parse::quantity;
use crate::parse::unit::Service;
use crate::text::bytes;

const TLS_VERSIONS: [&str; 4] = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];
const CGROUPS: &str = "/sys/fs/cgroup";

/// A setting's value, and the file that gives it.
struct Given {
    value: String,
    file: String,
}

impl Given {
    fn refused(&self, problem: String) -> BadFile {
        BadFile::new(&self.file, problem, "the kubelet")
    }
}

pub fn faults(root: &Root, service: &Service, flags: &Flags, layers: &Layers, settings: &Settings) -> Vec<BadFile> {
    let given = |setting: &str, flag: &str| match flags.get(flag) {
        Some(flag) => Some(Given {
            value: flag.value.clone(),
            file: flag.file.clone(),
        }),
        None => Some(Given {
            value: layers.as_flag(setting)?,
            file: settings.origin(setting).into(),
        }),
    };
    let reservations = [
        given("kubeReserved", "kube-reserved"),
        given("systemReserved", "system-reserved"),
    ];
    let mut bad = vec![
        given("tlsMinVersion", "tls-min-version").and_then(|given| tls_version(&given)),
        given("tlsCipherSuites", "tls-cipher-suites").and_then(|given| cipher_suites(&given)),
        reserved_memory(root, &reservations),
    ];
    // A command that runs first may be what makes these.
    if !service.prepares() {
        bad.push(given("cgroupRoot", "cgroup-root").and_then(|given| cgroup_root(root, &given)));
        bad.push(given("resolvConf", "resolv-conf").and_then(|given| resolv_conf(root, &given)));
    }
    bad.into_iter().flatten().collect()
}

fn tls_version(given: &Given) -> Option<BadFile> {
    let is_known = given.value.is_empty() || TLS_VERSIONS.contains(&given.value.as_str());
    (!is_known).then(|| given.refused(format!("tlsMinVersion is {}, and not like VersionTLS12", given.value)))
}

/// Go's list grows, so only a name of another style is refused, such as OpenSSL's.
fn cipher_suites(given: &Given) -> Option<BadFile> {
    let mut names = given.value.split(',').map(str::trim);
    let name = names.find(|name| !name.is_empty() && !name.starts_with("TLS_"))?;
    Some(given.refused(format!(
        "tlsCipherSuites has {name}, and the kubelet knows only names with TLS_"
    )))
}

fn reserved_memory(root: &Root, reservations: &[Option<Given>]) -> Option<BadFile> {
    let memory = |given: &Given| {
        let mut pairs = given.value.split(',');
        match quantity::amount(pairs.find_map(|pair| pair.trim().strip_prefix("memory="))?)? {
            Amount::Count(bytes) => Some(bytes),
            Amount::Percent(_) => None,
        }
    };
    let reserved = reservations
        .iter()
        .flatten()
        .filter_map(memory)
        .fold(0, u64::saturating_add);
    let largest = reservations.iter().flatten().max_by_key(|given| memory(given))?;
    let total = Meminfo::from_read(root.proc("meminfo").ok()?.as_bytes())
        .ok()?
        .mem_total;
    let problem = format!(
        "kubeReserved and systemReserved take {} of memory, and the node has {}",
        bytes(reserved),
        bytes(total)
    );
    (reserved > total).then(|| largest.refused(problem))
}

/// The systemd driver spells a nested name in its own way, so only a top-level one is judged.
fn cgroup_root(root: &Root, given: &Given) -> Option<BadFile> {
    let name = given.value.trim_matches('/');
    if name.is_empty() || name.contains(['/', '-']) || root.children(CGROUPS).next().is_none() {
        return None;
    }
    let is_in = |dir: &str| root.exists(&format!("{dir}/{name}")) || root.exists(&format!("{dir}/{name}.slice"));
    let exists = is_in(CGROUPS) || is_in(&format!("{CGROUPS}/memory"));
    (!exists).then(|| given.refused(format!("cgroupRoot is {}, and there is no such cgroup", given.value)))
}

fn resolv_conf(root: &Root, given: &Given) -> Option<BadFile> {
    let is_missing = given.value.starts_with('/') && !root.exists(&given.value);
    let problem = "resolvConf names it, it does not exist, and no pod starts without it";
    is_missing.then(|| BadFile::new(&given.value, problem, format!("resolvConf in {}", given.file)))
}
