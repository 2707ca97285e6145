//! What the files of a node say about its container runtime.

use serde_json::Value;

use super::{Layout, Root, crio};
use crate::distribution::CRIO_SOCKET;
use crate::model::{CrioConfig, Runtime, Settings, is_crio_socket};

/// The names in config versions 1 and 2, and the two parts that CRI also needs in containerd 2.
pub const CRI_PLUGINS: [&str; 4] = [
    "cri",
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
    "io.containerd.cri.v1.images",
];

/// The socket that the config names, or else the kubelet's, or else the usual one that exists.
pub fn socket(root: &Root, layout: &Layout, settings: Option<&Settings>) -> String {
    if let Some(path) = &layout.overrides.runtime_socket {
        return path.0.clone();
    }
    if let Some(path) = settings.and_then(|settings| settings.runtime_socket.clone()) {
        return path;
    }
    let usual = layout.distribution.runtime_socket;
    if !root.exists(usual) && root.exists(CRIO_SOCKET) {
        return CRIO_SOCKET.into();
    }
    usual.into()
}

/// `None` unless the runtime is CRI-O. `runtime` may be an earlier reading.
pub fn crio_config(
    root: &Root,
    layout: &Layout,
    settings: Option<&Settings>,
    runtime: Option<&Runtime>,
) -> Option<CrioConfig> {
    let is_crio = match runtime {
        Some(runtime) => runtime.is_crio(),
        None => is_crio_socket(&socket(root, layout, settings)),
    };
    is_crio.then(|| crio::config::of(root, runtime))
}

/// containerd's config file, for what cannot be asked while CRI is away.
pub fn containerd_config(root: &Root, layout: &Layout) -> Value {
    let text = root
        .text(&layout.in_data_dir(layout.distribution.runtime_config))
        .unwrap_or_default();
    toml::from_str(&text).unwrap_or_default()
}

/// The path of containerd's config file, if that switches CRI off.
pub fn disabled_in(root: &Root, layout: &Layout) -> Option<String> {
    let config = containerd_config(root, layout);
    for plugin in config["disabled_plugins"].as_array()? {
        if CRI_PLUGINS.iter().any(|name| plugin == name) {
            return Some(layout.in_data_dir(layout.distribution.runtime_config));
        }
    }
    None
}
