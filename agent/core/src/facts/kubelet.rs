//! Whether there is a kubelet to judge, and whether it suits its runtime and its API server.

use crate::distribution::Style;
use crate::model::{
    Kubelet, NoVerdict, RuntimeFault, RuntimeFaultKind, Settings, Severity, Snapshot, Version, skipped,
};

/// A kubelet restarts for want of its config until `kubeadm join`, which is no fault.
pub fn joined(snapshot: &Snapshot) -> Result<&Kubelet, NoVerdict> {
    let kubelet = snapshot.kubelet.need()?;
    if !kubelet.joined {
        return skipped("this machine has not joined a cluster");
    }
    Ok(kubelet)
}

/// The version that the running kubelet has written into its Node.
pub fn reported_version(snapshot: &Snapshot) -> Option<Version> {
    Version::parse(&snapshot.node.seen()?.kubelet_version)
}

pub fn api_version(snapshot: &Snapshot) -> Option<Version> {
    Version::parse(snapshot.api_version.seen()?)
}

/// What is wrong with a runtime that does not answer.
pub fn describe_runtime_fault(fault: &RuntimeFault) -> String {
    let socket = &fault.socket;
    match &fault.kind {
        RuntimeFaultKind::Down => format!("nothing listens on the runtime's socket {socket}"),
        RuntimeFaultKind::Hung => format!("the runtime accepts connections on {socket}, but does not answer"),
        RuntimeFaultKind::HungOnLists => {
            format!("the runtime on {socket} says its version, but does not list its pods and containers in time")
        }
        RuntimeFaultKind::Unlinked => format!("{socket} was removed under the runtime, so nothing can connect anew"),
        RuntimeFaultKind::NoCri {
            disabled_in: Some(file),
        } => {
            format!("containerd's CRI plugin is listed under disabled_plugins in {file}")
        }
        RuntimeFaultKind::NoCri { disabled_in: None } => {
            format!("the runtime on {socket} does not serve CRI v1: it is too old, or its CRI plugin failed to load")
        }
    }
}

pub fn runtime_may_be_restarting(snapshot: &Snapshot, fault: &RuntimeFault) -> bool {
    match fault.kind {
        RuntimeFaultKind::NoCri { .. } => false,
        RuntimeFaultKind::Down
        | RuntimeFaultKind::Hung
        | RuntimeFaultKind::HungOnLists
        | RuntimeFaultKind::Unlinked => {
            snapshot.starting_up() || fault.since.is_some_and(|since| snapshot.unsettled(since))
        }
    }
}

/// The kubelet and its runtime would put one pod into two different cgroups.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("the kubelet uses the {kubelet_driver} cgroup driver ({origin}), but {runtime} uses {runtime_driver}")]
pub struct DriverMismatch {
    pub kubelet_driver: String,
    pub origin: String,
    pub runtime: String,
    pub runtime_driver: String,
}

/// Compares the runtime's cgroup driver with that of a kubelet of this version and these settings.
pub fn driver_mismatch(
    snapshot: &Snapshot,
    settings: &Settings,
    version: Option<Version>,
) -> Result<Option<DriverMismatch>, NoVerdict> {
    let runtime = snapshot.runtime.need()?;
    // k3s and its like set both sides themselves.
    if matches!(snapshot.host.need()?.distribution().style, Style::Inside(_)) {
        return Ok(None);
    }
    // From 1.31 the kubelet takes the driver from a runtime that announces one.
    let asks_runtime = settings.feature_gates.get("KubeletCgroupDriverFromCRI") != Some(&false);
    if runtime.announces_driver && asks_runtime && version.is_none_or(|version| version.at_least(31)) {
        return Ok(None);
    }
    match &runtime.cgroup_driver {
        Some(driver) if *driver != settings.cgroup_driver => Ok(Some(DriverMismatch {
            kubelet_driver: settings.cgroup_driver.clone(),
            origin: settings.origin("cgroupDriver").into(),
            runtime: runtime.name.clone(),
            runtime_driver: driver.clone(),
        })),
        _ => Ok(None),
    }
}

/// The severity and wording of a kubelet's skew, if it is worth a word.
pub fn skew(kubelet: Version, api: Version) -> Option<(Severity, String)> {
    let behind = api.minors_ahead(kubelet);
    if behind < 0 {
        let summary = format!("kubelet {kubelet} is newer than the API server's {api}");
        return Some((Severity::Warning, summary));
    }
    let allowed = kubelet.allowed_lag();
    let severity = match behind.cmp(&allowed) {
        std::cmp::Ordering::Less => return None,
        std::cmp::Ordering::Equal => Severity::Info,
        std::cmp::Ordering::Greater => Severity::Warning,
    };
    let summary =
        format!("kubelet {kubelet} is {behind} minor versions behind the API server's {api}; the limit is {allowed}");
    Some((severity, summary))
}
