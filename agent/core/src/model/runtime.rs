//! The container runtime, as CRI shows it.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Pod, PodId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    pub name: String,
    pub version: String,
    pub socket: String,
    /// "systemd" or "cgroupfs", if the runtime says.
    pub cgroup_driver: Option<String>,
    /// Whether it answers `RuntimeConfig`, from which a recent kubelet takes its cgroup driver.
    pub announces_driver: bool,
    pub sandbox_image: Option<String>,
    pub cni_dir: Option<String>,
    /// Where containerd looks for CNI plugins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cni_plugin_dirs: Vec<String>,
    /// The name of the CNI network that it has loaded.
    pub cni_network: Option<String>,
    pub image_dir: Option<String>,
    pub sandboxes: Vec<Sandbox>,
    pub containers: Vec<Container>,
    pub images: Vec<Image>,
    /// What CRI-O says that it runs with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crio: Option<CrioConfig>,
    /// What containerd says that it runs with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containerd: Option<ContainerdConfig>,
    /// How containerd finds registries. Read only while a disk clean-up is possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_config: Option<RegistryConfig>,
    /// Its process, for the timeline.
    #[serde(skip)]
    pub process: Option<super::Tracked>,
}

/// The part of containerd's config that a pod of the default runtime class depends on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerdConfig {
    pub root: Option<String>,
    pub state: Option<String>,
    /// A path, or a name to look for.
    pub shim: Option<String>,
    /// The same for the program that the shim runs. Only runc's shim is known to run one.
    pub runc: Option<String>,
    pub runc_root: Option<String>,
    pub netns_under_state: bool,
    /// Whether it runs the CNI plugin `loopback` for each pod.
    pub runs_loopback: bool,
}

/// The `registry` section of containerd's CRI config, without its credentials.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegistryConfig {
    /// `config_path`: directories of `HOST/hosts.toml`, separated by colons.
    pub config_path: Option<String>,
    /// The registry hosts under the deprecated `mirrors` key; `*` stands for all.
    pub inline_mirrors: Vec<String>,
}

/// Whether an image could be pulled again now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    Available,
    NotFound,
    TagMoved,
    Unauthorized,
    Unreachable,
    /// This containerd cannot be made to resolve the name the way a pull would.
    Unsupported,
}

impl fmt::Display for Availability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Available => "its registry serves it",
            Self::NotFound => "its registry no longer has it",
            Self::TagMoved => "its tag now refers to another image in the registry",
            Self::Unauthorized => "its registry requires credentials, which only the kubelet has",
            Self::Unreachable => "the request to its registry failed",
            Self::Unsupported => "containerd cannot query its registry in this version or with this mirror config",
        })
    }
}

/// The part of CRI-O's config that nodetend needs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CrioConfig {
    pub network_dir: Option<String>,
    pub default_network: Option<String>,
    /// Empty if that is left to the default which CRI-O was built with.
    pub plugin_dirs: Vec<String>,
    pub cgroup_manager: String,
    /// Holds the containers and, without an `image_store`, the images.
    pub graph_root: String,
    pub image_store: Option<String>,
    pub storage_driver: String,
    /// The default runtime, its monitor and pinns, where the config gives their paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
}

impl CrioConfig {
    /// The directories that CRI-O keeps layers in.
    pub fn stores(&self) -> impl Iterator<Item = &str> {
        let image_store = self.image_store.iter().filter(|store| **store != self.graph_root);
        image_store.chain([&self.graph_root]).map(String::as_str)
    }

    /// The directory whose file system is the kubelet's imagefs.
    pub fn image_dir(&self) -> String {
        let store = self.image_store.as_ref().unwrap_or(&self.graph_root);
        format!("{}/{}-images", store.trim_end_matches('/'), self.storage_driver)
    }
}

/// For when the runtime cannot be asked its name.
pub fn is_crio_socket(path: &str) -> bool {
    path.ends_with("/crio.sock")
}

/// Why CRI gave no answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuntimeFault {
    pub socket: String,
    pub kind: RuntimeFaultKind,
    /// When the agent first saw it; a single `check` has no such memory.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeFaultKind {
    Down,
    Hung,
    /// It says its version, and then gives no list of its pods, containers or images.
    HungOnLists,
    /// The runtime listens, but its socket's file was removed.
    Unlinked,
    /// The socket answers, but not CRI v1.
    NoCri {
        disabled_in: Option<String>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    pub id: String,
    pub pod: PodId,
    pub ready: bool,
    pub created_at: Timestamp,
    /// Empty on the host's network, and when not ready.
    pub addresses: Vec<IpAddr>,
    /// The handler of its runtime class; empty for the default.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub handler: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub id: String,
    pub sandbox: String,
    pub name: String,
    pub attempt: u32,
    pub running: bool,
    /// When it was created, if it has exited since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exited_since: Option<Timestamp>,
    /// Every way in which it names its image; runtimes differ in which of these is an ID.
    pub image_refs: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    pub id: String,
    /// Tags first, then digests.
    pub names: Vec<String>,
    /// As the runtime reports it: compressed under containerd.
    pub bytes: u64,
    /// Its part of what removing all unused images would free, with each shared layer counted once.
    /// Looked up only under CRI-O, and when the disk is short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeable_bytes: Option<u64>,
    pub pinned: bool,
    /// When it was pulled, if it provably came from a registry and nothing outside Kubernetes holds it.
    /// Looked up only when the disk is short.
    pub pulled_at: Option<Timestamp>,
    /// Whether `pulled_at` was looked up.
    pub origin_checked: bool,
    /// Queried only for an image that a disk clean-up could otherwise remove.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability: Option<Availability>,
    /// When the agent last saw a container of it.
    pub used_at: Option<Timestamp>,
}

impl Image {
    pub fn name(&self) -> &str {
        self.names.first().unwrap_or(&self.id)
    }

    pub fn is_among(&self, references: &HashSet<String>) -> bool {
        self.names
            .iter()
            .chain([&self.id])
            .any(|name| references.contains(&image_key(name)))
    }
}

/// One spelling for all the ways to write an image reference: a digest's hex, or "registry/path:tag".
pub fn image_key(reference: &str) -> String {
    let reference = reference.trim();
    if let Some((_, hex)) = reference.rsplit_once("sha256:") {
        return hex.to_owned();
    }
    if reference.len() == 64 && reference.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return reference.to_owned();
    }
    qualify_image_name(reference)
}

/// Adds the default registry, repository and tag that a pod's image reference may omit.
pub fn qualify_image_name(reference: &str) -> String {
    let (registry, path) = match reference.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => (first, path),
        _ => ("docker.io", reference),
    };
    let library = if registry == "docker.io" && !path.contains('/') {
        "library/"
    } else {
        ""
    };
    let tag = if path.contains(':') { "" } else { ":latest" };
    format!("{registry}/{library}{path}{tag}")
}

impl Runtime {
    pub fn major_version(&self) -> Option<u32> {
        self.version.trim_start_matches('v').split('.').next()?.parse().ok()
    }

    pub fn is_crio(&self) -> bool {
        self.name == "cri-o"
    }

    pub fn sandbox(&self, id: &str) -> Option<&Sandbox> {
        self.sandboxes.iter().find(|sandbox| sandbox.id == id)
    }

    /// Running pods with a network of their own.
    pub fn networked(&self) -> impl Iterator<Item = &Sandbox> {
        self.sandboxes
            .iter()
            .filter(|sandbox| sandbox.ready && !sandbox.addresses.is_empty())
    }

    /// Keys of the images that any container, any of `pods` or the sandboxes use.
    pub fn references(&self, pods: &[Pod]) -> HashSet<String> {
        let containers = self.containers.iter().flat_map(|container| &container.image_refs);
        let pods = pods.iter().flat_map(|pod| &pod.images);
        containers
            .chain(pods)
            .chain(&self.sandbox_image)
            .map(|reference| image_key(reference))
            .collect()
    }

    /// The images that the kubelet's image GC may remove.
    pub fn unused_images(&self) -> Vec<&Image> {
        let references = self.references(&[]);
        self.images
            .iter()
            .filter(|image| !image.pinned && !image.is_among(&references))
            .collect()
    }

    /// As the runtime reports them: compressed under containerd.
    pub fn image_bytes(&self) -> u64 {
        total_bytes(&self.images)
    }

    /// False while the sizes are CRI-O's own, which count a shared layer once for each image.
    pub fn knows_unused_image_bytes(&self) -> bool {
        !self.is_crio() || self.unused_images().iter().all(|image| image.freeable_bytes.is_some())
    }

    /// What the kubelet's image GC can free.
    pub fn unused_image_bytes(&self) -> u64 {
        let images = self.unused_images();
        let sizes = images.iter().map(|image| image.freeable_bytes.unwrap_or(image.bytes));
        sizes.fold(0, u64::saturating_add)
    }
}

pub fn total_bytes<'a>(images: impl IntoIterator<Item = &'a Image>) -> u64 {
    images.into_iter().map(|image| image.bytes).fold(0, u64::saturating_add)
}
