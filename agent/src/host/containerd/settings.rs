//! What a pod depends on in containerd's verbose CRI status.

use serde_json::Value;

use crate::host::root::parent;
use crate::model::ContainerdConfig;

const RUNC_ROOT: &str = "/run/containerd/runc";

/// `config` and `cni` are two parts of that status. `None` for another runtime.
pub fn read(config: &Value, cni: &Value) -> Option<ContainerdConfig> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let default_handler = config["containerd"]["defaultRuntimeName"].as_str()?;
    let handler = &config["containerd"]["runtimes"][default_handler];
    let kind = handler["runtimeType"].as_str().unwrap_or_default();
    let is_runc = kind.starts_with("io.containerd.runc.");
    let option = |name: &str, default: &str| is_runc.then(|| text(&handler["options"][name]).unwrap_or(default.into()));
    let mut networks = cni["Networks"].as_array().into_iter().flatten();
    Some(ContainerdConfig {
        root: text(&config["containerdRootDir"]),
        // This is the directory of its CRI plugin.
        state: text(&config["stateDir"]).map(|dir| parent(&dir).to_owned()),
        shim: text(&handler["runtimePath"]).or_else(|| shim_name(kind)),
        runc: option("BinaryName", "runc"),
        runc_root: option("Root", RUNC_ROOT),
        netns_under_state: config["netnsMountsUnderStateDir"] == true,
        runs_loopback: networks.any(|network| network["Config"]["Name"] == "cni-loopback"),
    })
}

/// `io.containerd.runc.v2` is run as `containerd-shim-runc-v2`.
fn shim_name(kind: &str) -> Option<String> {
    if kind.starts_with('/') {
        return Some(kind.into());
    }
    // The first generation of shims has a setting of its own.
    if kind == "io.containerd.runtime.v1.linux" {
        return None;
    }
    let mut parts = kind.rsplit('.');
    let (version, name) = (parts.next()?, parts.next()?);
    Some(format!("containerd-shim-{name}-{version}"))
}
