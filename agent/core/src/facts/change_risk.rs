//! How far a kubelet that has accepted a changed flag or setting can be trusted to run with it.
//!
//! The probe stops where the kubelet has validated its config. It opens sockets, files and cgroups only after that.

use crate::model::NextStart;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// Any value that passes validation works.
    Harmless,
    /// Not known to be harmless.
    Unproven,
    /// It names something that the kubelet has to find or take over, and a wrong value ends the kubelet.
    Vital,
}

/// Settings, and flags with their dashes.
const HARMLESS: &[&str] = &[
    "--container-log-max-files",
    "--event-burst",
    "--event-qps",
    "--eviction-pressure-transition-period",
    "--image-gc-high-threshold",
    "--image-gc-low-threshold",
    "--kube-api-burst",
    "--kube-api-qps",
    "--max-pods",
    "--minimum-image-ttl-duration",
    "--node-labels",
    "--node-status-max-images",
    "--pod-infra-container-image",
    "--registry-burst",
    "--registry-qps",
    "--serialize-image-pulls",
    "--v",
    "containerLogMaxFiles",
    "eventBurst",
    "eventRecordQPS",
    "evictionPressureTransitionPeriod",
    "imageGCHighThresholdPercent",
    "imageGCLowThresholdPercent",
    "imageMinimumGCAge",
    "kubeAPIBurst",
    "kubeAPIQPS",
    "maxParallelImagePulls",
    "maxPods",
    "nodeStatusMaxImages",
    "registryBurst",
    "registryPullQPS",
    "serializeImagePulls",
];

const VITAL: &[&str] = &[
    "--address",
    "--bootstrap-kubeconfig",
    "--cert-dir",
    "--cgroup-driver",
    "--cgroup-root",
    "--cgroups-per-qos",
    "--client-ca-file",
    "--cloud-provider",
    "--container-runtime-endpoint",
    "--enforce-node-allocatable",
    "--hostname-override",
    "--image-credential-provider-bin-dir",
    "--image-credential-provider-config",
    "--image-service-endpoint",
    "--kube-reserved-cgroup",
    "--kubeconfig",
    "--memory-manager-policy",
    "--node-ip",
    "--port",
    "--read-only-port",
    "--reserved-cpus",
    "--reserved-memory",
    "--root-dir",
    "--system-reserved-cgroup",
    "--tls-cert-file",
    "--tls-private-key-file",
    "address",
    "cgroupDriver",
    "cgroupRoot",
    "cgroupsPerQOS",
    "containerRuntimeEndpoint",
    "enforceNodeAllocatable",
    "imageServiceEndpoint",
    "kubeReservedCgroup",
    "memoryManagerPolicy",
    "port",
    "readOnlyPort",
    "reservedMemory",
    "reservedSystemCPUs",
    "systemReservedCgroup",
    "tlsCertFile",
    "tlsPrivateKeyFile",
];

pub fn of(name: &str) -> Risk {
    if HARMLESS.contains(&name) {
        Risk::Harmless
    } else if VITAL.contains(&name) {
        Risk::Vital
    } else {
        Risk::Unproven
    }
}

/// The flags and settings in which the next start is known to differ from the running kubelet.
pub fn changed_names(next: &NextStart) -> Vec<&str> {
    let mut names: Vec<_> = next.changed_flags.iter().map(|flag| flag.value.as_str()).collect();
    if let Some(change) = &next.config_change {
        names.extend(change.settings.iter().map(String::as_str));
    }
    names
}

/// Whether all that the next start does differently is known to be harmless.
pub fn all_harmless(next: &NextStart) -> bool {
    let unnamed_changes = next
        .config_change
        .as_ref()
        .is_some_and(|change| change.settings.is_empty());
    if unnamed_changes || !next.hooks.is_empty() || !next.untried_directives.is_empty() {
        return false;
    }
    // A setting that has gone was most likely lost when a tool rewrote the file.
    if next
        .changed_values
        .iter()
        .any(|value| value.removed && !value.name.starts_with('-'))
    {
        return false;
    }
    changed_names(next).into_iter().all(|name| of(name) == Risk::Harmless)
}
