//! Which distribution this node is, with the config's overrides applied.

use super::{Root, k3s, process, unit_files};
use crate::config::HostOverrides;
use crate::distribution::{self, Distribution, K3S_DATA_DIR, KUBEADM, KUBELET_PATHS, Style};
use crate::parse::shell_words;

const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";

#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    pub distribution: Distribution,
    pub os: Vec<String>,
    pub unit: Option<String>,
    pub overrides: HostOverrides,
    /// Where k3s keeps its data, if not in the usual place.
    data_dir: Option<String>,
}

impl Layout {
    pub fn detect(root: &Root, overrides: &HostOverrides) -> Self {
        let os = os_ids(root);
        let chosen = overrides
            .distribution
            .as_ref()
            .and_then(|name| distribution::named(name));
        let found = || {
            let mut known = distribution::ALL.into_iter();
            known.find(|known| is_installed(root, known, &os) && !is_left_over(root, known))
        };
        let distribution = chosen.or_else(found).unwrap_or(KUBEADM);
        let unit = match overrides.unit.as_deref() {
            Some(unit) => Some(format!("{}.service", unit.trim().trim_end_matches(".service"))),
            None => unit_of(root, &distribution),
        };
        let data_dir = if is_k3s(&distribution) {
            k3s::data_dir(root, unit.as_deref())
        } else {
            None
        };
        Self {
            distribution,
            os,
            unit,
            overrides: overrides.clone(),
            data_dir,
        }
    }

    pub fn kubelet_root(&self) -> &str {
        self.overrides
            .kubelet_root
            .as_ref()
            .map_or(self.distribution.kubelet_root, |path| path)
    }

    /// Where one of the distribution's usual paths is on this node.
    pub fn in_data_dir(&self, path: &str) -> String {
        match (&self.data_dir, path.strip_prefix(K3S_DATA_DIR)) {
            (Some(dir), Some(rest)) => format!("{dir}{rest}"),
            _ => path.to_owned(),
        }
    }
}

fn is_k3s(distribution: &Distribution) -> bool {
    distribution.style == Style::Inside("k3s")
}

/// `ID`, then `ID_LIKE`. os-release is written for a shell to read.
fn os_ids(root: &Root) -> Vec<String> {
    let release = root
        .text("/etc/os-release")
        .or_else(|_| root.text("/usr/lib/os-release"));
    let release = release.unwrap_or_default();
    let assignments: Vec<_> = release.lines().filter_map(shell_words).flatten().collect();
    let mut ids = Vec::new();
    for key in ["ID=", "ID_LIKE="] {
        for value in assignments.iter().filter_map(|word| word.strip_prefix(key)) {
            ids.extend(value.split_whitespace().map(String::from));
        }
    }
    ids
}

fn is_installed(root: &Root, known: &Distribution, os: &[String]) -> bool {
    if os.iter().any(|id| id == known.os) || known.markers.iter().any(|marker| root.resolve(marker).is_ok()) {
        return true;
    }
    if !is_k3s(known) {
        return false;
    }
    let data_dir = k3s::data_dir(root, unit_of(root, known).as_deref());
    data_dir.is_some_and(|dir| root.resolve(&format!("{dir}/agent")).is_ok())
}

/// Whether a distribution with a kubelet of its own is merely installed on a node that has joined with kubeadm.
fn is_left_over(root: &Root, known: &Distribution) -> bool {
    if known.style == Style::Unit || !root.exists(KUBEADM.kubeconfig) || !has_files(root, "kubelet.service") {
        return false;
    }
    if let Style::Inside(host) = known.style
        && process::find(root, None, |name| name.starts_with(host)).is_some()
    {
        return false;
    }
    match process::find(root, None, |name| name.starts_with("kubelet")) {
        Some(kubelet) => match &kubelet.process.exe {
            Some(exe) => KUBELET_PATHS
                .iter()
                .any(|path| root.resolve(path).is_ok_and(|real| real == *exe)),
            None => kubelet.arguments.iter().any(|word| word.ends_with(KUBEADM.kubeconfig)),
        },
        // While no kubelet runs, as during a restart, the one that starts at boot counts.
        None => {
            is_enabled(root, "kubelet.service") && !unit_of(root, known).is_some_and(|unit| is_enabled(root, &unit))
        }
    }
}

fn is_enabled(root: &Root, unit: &str) -> bool {
    root.exists(&format!("{WANTED}/{unit}"))
}

fn has_files(root: &Root, unit: &str) -> bool {
    !unit_files::paths(root, unit).is_empty()
}

fn unit_of(root: &Root, distribution: &Distribution) -> Option<String> {
    let units = distribution.units;
    // RKE2 installs the units of both roles, and enables one.
    if units.len() > 1 {
        let enabled = units.iter().find(|unit| is_enabled(root, unit));
        if let Some(unit) = enabled.or_else(|| units.iter().find(|unit| has_files(root, unit))) {
            return Some((*unit).to_owned());
        }
    }
    // k3s's installer takes a suffix for the unit's name, and k3s-ansible calls it k3s-node.
    if let Style::Inside(host) = distribution.style {
        for name in root.list(WANTED).unwrap_or_default() {
            if name.starts_with(&format!("{host}-")) && name.ends_with(".service") {
                return Some(name);
            }
        }
    }
    units.first().map(ToString::to_string)
}
