//! How CRI-O chooses its CNI config.

use crate::host::{Root, cni_plugins};
use crate::model::{Cni, CniConfig, CniFile, CrioConfig, Runtime, Sandbox};

/// Packages differ in the default that they are built with.
const USUAL_PLUGIN_DIRS: [&str; 4] = ["/opt/cni/bin", "/usr/libexec/cni", "/usr/lib/cni", "/var/lib/cni/bin"];

/// CRI-O takes the first config that it can use, and which has the name of the default network if one is set.
pub fn choose(root: &Root, crio: &CrioConfig, runtime: Option<&Runtime>, cni: &mut Cni) {
    cni.default_network.clone_from(&crio.default_network);
    let dirs = plugin_dirs(root, crio);
    cni.plugin_dirs = dirs.iter().map(ToString::to_string).collect();
    for (index, file) in cni.files.iter().enumerate() {
        let Ok(config) = &file.config else {
            continue;
        };
        if let Some(why) = cni_plugins::describe_missing(root, &dirs, config) {
            cni.unusable.insert(file.path.clone(), why);
            continue;
        }
        let is_wanted = crio.default_network.as_ref().is_none_or(|name| *name == config.name);
        if !is_wanted || cni.active.is_some() {
            continue;
        }
        if crio.default_network.is_none() && was_passed_over(root, &dirs, runtime, cni, file) {
            let why = "the newest pod got another network, so a plugin may not support its cniVersion";
            cni.unusable.insert(file.path.clone(), why.into());
            continue;
        }
        cni.active = Some(index);
    }
}

/// Empty if it is not known where CRI-O looks.
fn plugin_dirs<'a>(root: &Root, crio: &'a CrioConfig) -> Vec<&'a str> {
    if crio.plugin_dirs.is_empty() {
        return USUAL_PLUGIN_DIRS.into_iter().filter(|dir| root.exists(dir)).collect();
    }
    crio.plugin_dirs.iter().map(|dir| dir.trim_end_matches('/')).collect()
}

/// CRI-O also runs each plugin to ask which versions it supports. nodetend runs none, but sees what came of it: a pod that
/// is newer than the config, its plugins and CRI-O, and was given the network of a later file.
fn was_passed_over(root: &Root, dirs: &[&str], runtime: Option<&Runtime>, cni: &Cni, file: &CniFile) -> bool {
    let Ok(config) = &file.config else {
        return false;
    };
    let Some(runtime) = runtime else {
        return false;
    };
    let Some(pod) = runtime.networked().max_by_key(|pod| pod.created_at) else {
        return false;
    };
    if is_attached(cni, pod, config) {
        return false;
    }
    let later_files = cni.files.iter().filter(|other| other.path > file.path);
    let mut later_configs = later_files.filter_map(|other| other.config.as_ref().ok());
    if !later_configs.any(|other| is_attached(cni, pod, other)) {
        return false;
    }
    // CRI-O makes its socket anew when it starts, which may have been with other settings.
    let mut paths = vec![file.path.clone(), runtime.socket.clone()];
    paths.extend(cni_plugins::names(config).filter_map(|plugin| cni_plugins::find(root, dirs, plugin)));
    paths.iter().all(|path| root.changed_at(path) < pod.created_at)
}

/// A cached result is named `NETWORK-SANDBOX-INTERFACE`.
fn is_attached(cni: &Cni, pod: &Sandbox, config: &CniConfig) -> bool {
    let prefix = format!("{}-{}-", config.name, pod.id);
    let mut results = cni.cache.seen().into_iter().flatten();
    results.any(|result| result.name.starts_with(&prefix))
}
