//! Cached CNI results that a power loss has cut to zero bytes.

use crate::model::{CacheFile, NoVerdict, Runtime, Snapshot, Version};

/// The empty files of sandboxes that are not running.
pub fn empty_files(snapshot: &Snapshot) -> Result<Vec<&CacheFile>, NoVerdict> {
    let mut files = Vec::new();
    for file in snapshot.cni.need()?.cache.need()? {
        if !file.empty || snapshot.unsettled(file.written_at) {
            continue;
        }
        let sandbox = snapshot.runtime.need()?.sandbox(&file.sandbox);
        if !sandbox.is_some_and(|sandbox| sandbox.ready) {
            files.push(file);
        }
    }
    Ok(files)
}

/// Whether CNI DEL fails on the file while it is empty.
pub fn blocks_teardown(snapshot: &Snapshot, file: &CacheFile) -> bool {
    if snapshot
        .runtime
        .seen()
        .is_some_and(|runtime| drops_unreadable_results(runtime))
    {
        return false;
    }
    // DEL reads the cached result only from version 0.4.0 of the specification.
    for config_file in snapshot.cni.seen().iter().flat_map(|cni| &cni.files) {
        if let Ok(config) = &config_file.config
            && file.name.starts_with(&format!("{}-{}", config.name, file.sandbox))
        {
            return !matches!(config.version.as_deref(), Some("0.1.0" | "0.2.0" | "0.3.0" | "0.3.1"));
        }
    }
    true
}

/// The CNI library does so from its version 1.2.
fn drops_unreadable_results(runtime: &Runtime) -> bool {
    if runtime.is_crio() {
        return Version::parse(&runtime.version).is_some_and(|version| version.at_least(31));
    }
    runtime.name == "containerd" && runtime.major_version().is_some_and(|major| major >= 2)
}
