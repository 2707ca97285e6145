//! Whose fault it is that a pod does not start, by the error of the kubelet or the runtime.

use jiff::Timestamp;

use super::error_words::{field, strip_go_trace, telling, unescaped};
use super::journal::Entry;
use crate::model::{StartFailure, StartStage};
use crate::text::redact;

/// The lines of the kubelet's log that `in_log` reads, as a pattern for `journalctl --grep`.
pub const LOG_PATTERN: &str = "Error syncing pod|MountVolume";

/// The node's, whatever else the error says.
const EXHAUSTED_OR_DAMAGED: [&str; 7] = [
    "no space left on device",
    "disk quota exceeded",
    "input/output error",
    "structure needs cleaning",
    "too many open files",
    "error while loading shared libraries",
    "is not a shared",
];

/// What a pod's spec or image asks for, and cannot have.
const OF_THE_POD: [&str; 31] = [
    "sysctl",
    "/proc/sys/",
    "no runtime for",
    "runtime handler",
    "runtimehandler",
    "runtimeclass",
    "dynamic resources",
    "mount callback failed",
    "resourceclaim",
    "fqdn",
    "sethostname",
    "dns label",
    "oom-killed",
    "memory limit",
    "minimum memory",
    "cfs_quota_us",
    "cpu.max",
    "seccomp profile",
    "apparmor profile",
    "user namespace",
    "no command specified",
    "no users found",
    "no groups found",
    "unable to find user",
    "unable to find group",
    "environment variable",
    "setenv",
    "subpath",
    "cdi device",
    "failed to mkdir",
    "poststarthook",
];

/// The pod network is set up for every pod, and only a few of its errors are one pod's own.
const OF_THE_NETWORK: [&str; 2] = ["setup network", "pod network"];
const OF_THE_PODS_NETWORK: [&str; 4] = [
    "network-attachment-definition",
    "networkattachmentdefinition",
    "cannot open hostport",
    "annotation",
];

/// The runtime has got as far as the container's own process, its command and its mounts.
const OF_THE_CONTAINER: [&str; 5] = [
    "during container init",
    "starting container process",
    "unable to start container process: exec",
    "executable file `",
    "error mounting",
];

/// The kubelet waits for something else, or has called the attempt off.
const NO_ATTEMPT: [&str; 7] = [
    "unmounted volumes",
    "unattached volumes",
    "failed to process volumes",
    "context canceled",
    "pod is terminating",
    "killcontainer",
    "name is reserved",
];

/// Files and programs that only the node provides.
const NODE_FILES: [&str; 7] = [
    "read-only file system",
    "/etc/hosts",
    "/etc/containerd/",
    "/var/lib/containerd/",
    "/var/log/",
    "fork/exec",
    "exec format error",
];

/// Steps that are the same for every pod.
const NODE_STEPS: [&str; 12] = [
    "network namespace",
    "network is not ready",
    "sandbox image",
    "sandbox files",
    "resolv.conf",
    "start shim",
    "oci runtime error",
    "runtime path",
    "/run/containerd/",
    "/var/lib/kubelet/",
    "snapshot",
    "cgroup",
];

/// A pull fails so because of the runtime's proxy, or its settings for that registry, whatever the image is.
const OF_THE_WAY_TO_REGISTRIES: [&str; 2] = ["proxyconnect", "server gave http response to https client"];

/// Volumes that need nothing but the node, and an object in the API.
const LOCAL_VOLUMES: [&str; 5] = ["projected", "empty-dir", "secret", "configmap", "downward-api"];

/// Judges the `reason` and `message` of a container's state. `None` unless it may be the node's fault.
pub fn of_container(reason: &str, message: &str, at: Option<Timestamp>) -> Option<StartFailure> {
    let stage = StartStage::Container;
    let message = strip_go_trace(message);
    match reason {
        "CreateContainerError" | "RunContainerError" | "StartError" | "ContainerCannotRun" | "ImageInspectError" => {
            judge(stage, message, at)
        }
        "ErrImagePull" | "ImagePullBackOff" if has_any(message, &OF_THE_WAY_TO_REGISTRIES) => {
            Some(failure(stage, message, true, at))
        }
        // These are nearly always about the pod's image, Secret or ConfigMap.
        "ErrImagePull" | "ImagePullBackOff" | "CreateContainerConfigError" => if_about_node_files(stage, message, at),
        _ => None,
    }
}

/// What one line of the kubelet's log says about a pod's start.
#[derive(Debug, Clone, PartialEq)]
pub enum Logged {
    /// It failed for a reason of the pod's own.
    Excused,
    Failed(StartFailure),
}

/// `None` if the line is not about this pod's sandbox. A container's error is in the pod's status.
pub fn in_log(entry: &Entry, pod_uid: &str) -> Option<Logged> {
    let line = &entry.message;
    if !line.contains(pod_uid) {
        return None;
    }
    let at = Some(entry.at);
    let failure = if line.contains("Error syncing pod") {
        let error = unescaped(&redact(strip_go_trace(field(line, "err")?)));
        // The kubelet says this every two minutes, beside the volume's own error.
        if has_any(&error, &NO_ATTEMPT) || error.contains("\"StartContainer\"") {
            return None;
        }
        judge(StartStage::Sandbox, without_pod(&error, pod_uid), at)
    } else {
        let (operation, error) = line.split_once("Error: MountVolume")?;
        let is_local = |plugin: &&str| operation.contains(&format!("kubernetes.io/{plugin}/"));
        let error = error.split_once(") : ").map_or(error, |(_, cause)| cause);
        if !LOCAL_VOLUMES.iter().any(is_local) {
            None
        } else if error.contains("mount failed") {
            Some(failure(StartStage::Sandbox, error, true, at))
        } else {
            if_about_node_files(StartStage::Sandbox, error, at)
        }
    };
    Some(failure.map_or(Logged::Excused, Logged::Failed))
}

/// Drops the kubelet's preamble, which ends with the pod's name and UID.
fn without_pod<'a>(error: &'a str, pod_uid: &str) -> &'a str {
    let cause = match error.rsplit_once(&format!("{pod_uid})\": ")) {
        Some((_, cause)) => cause,
        None => match error.split_once("SandboxError: \"") {
            Some((_, cause)) => cause,
            None => return error,
        },
    };
    cause.strip_suffix('"').unwrap_or(cause)
}

fn judge(stage: StartStage, error: &str, at: Option<Timestamp>) -> Option<StartFailure> {
    if has_any(error, &EXHAUSTED_OR_DAMAGED) {
        return Some(failure(stage, error, true, at));
    }
    if has_any(error, &OF_THE_NETWORK) {
        return (!has_any(error, &OF_THE_PODS_NETWORK)).then(|| failure(stage, error, true, at));
    }
    let in_container = stage == StartStage::Container && has_any(error, &OF_THE_CONTAINER);
    if in_container || error.is_empty() || has_any(error, &OF_THE_POD) || has_any(error, &NO_ATTEMPT) {
        return None;
    }
    let sure = has_any(error, &NODE_FILES) || has_any(error, &NODE_STEPS);
    Some(failure(stage, error, sure, at))
}

fn if_about_node_files(stage: StartStage, error: &str, at: Option<Timestamp>) -> Option<StartFailure> {
    // These name paths of the node, but are about what the pod or its image puts there.
    let is_about_content = has_any(error, &["subpath", "extract layer"]);
    let the_nodes = has_any(error, &EXHAUSTED_OR_DAMAGED) || (has_any(error, &NODE_FILES) && !is_about_content);
    the_nodes.then(|| failure(stage, error, true, at))
}

fn has_any(error: &str, phrases: &[&str]) -> bool {
    let error = error.to_ascii_lowercase();
    phrases.iter().any(|phrase| error.contains(phrase))
}

fn failure(stage: StartStage, error: &str, surely_the_nodes: bool, at: Option<Timestamp>) -> StartFailure {
    StartFailure {
        stage,
        words: telling(error),
        surely_the_nodes,
        at,
        earliest_at: None,
    }
}
