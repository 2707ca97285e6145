//! CNI configs, flannel's state, leases and cached results.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use anyhow::Context;

use super::root::{missing, modified_at, parent, read_file};
use super::{Layout, Root, cni_plugins, crio, flanneld, runtime_files};
use crate::model::{
    AddressLease, CNI_CACHE_DIR, CNI_LEASE_DIR, CacheFile, Cni, CniConfig, CniFile, CniKind, FLANNEL_SUBNET_FILE,
    LeaseStore, NoVerdict, Observed, Runtime, Snapshot, SubnetEnv, skipped, unknown,
};
use crate::parse::cni as parse;
use crate::{sort, text};

/// What one reading hands to the next, to save it work.
#[derive(Debug, Clone, Default)]
pub struct LastReading {
    flanneld_pid: Option<u32>,
}

/// `runtime` may be an earlier reading: where the runtime looks does not change while it is away.
pub fn read(
    root: &Root,
    layout: &Layout,
    snapshot: &Snapshot,
    runtime: Option<&Runtime>,
    last: &mut LastReading,
) -> Result<Cni, NoVerdict> {
    let crio_config = runtime_files::crio_config(root, layout, snapshot.settings(), runtime);
    let dir = match &crio_config {
        Some(config) => config.network_dir.clone(),
        None => runtime
            .and_then(|runtime| runtime.cni_dir.clone())
            .or_else(|| containerd_dir(root, layout)),
    };
    let mut cni = configs(root, layout, dir)?;
    cni.cache = cache(root, snapshot).map_err(NoVerdict::from).into();
    if let Some(config) = &crio_config {
        crio::network::choose(root, config, runtime, &mut cni);
    } else {
        cni.active = containerd_choice(snapshot, &cni.files);
        let dirs = runtime.iter().flat_map(|runtime| &runtime.cni_plugin_dirs);
        cni.plugin_dirs = dirs.map(|dir| dir.trim_end_matches('/').to_owned()).collect();
        cni.unusable = lacking_plugins(root, &cni.plugin_dirs, &cni.files);
    }
    cni.look_behind_multus();
    read_flannel(root, layout, snapshot, &mut cni, &mut last.flanneld_pid);
    cni.lease_stores = lease_stores(root, &cni).map_err(NoVerdict::from).into();
    Ok(cni)
}

fn containerd_dir(root: &Root, layout: &Layout) -> Option<String> {
    let config = runtime_files::containerd_config(root, layout);
    let mut plugins = config["plugins"].as_object()?.values();
    plugins.find_map(|plugin| plugin["cni"]["conf_dir"].as_str().map(String::from))
}

/// containerd takes the first file, valid or not.
fn containerd_choice(snapshot: &Snapshot, files: &[CniFile]) -> Option<usize> {
    // A running containerd keeps its last good config when a broken one appears, but will not after a restart.
    if files.first()?.config.is_err() {
        return Some(0);
    }
    let loaded = snapshot.runtime.seen().and_then(|runtime| runtime.cni_network.as_ref());
    let is_loaded = |file: &CniFile| file.config.as_ref().is_ok_and(|config| Some(&config.name) == loaded);
    Some(files.iter().position(is_loaded).unwrap_or(0))
}

/// Unlike CRI-O, containerd takes such a config all the same, and calls its network ready.
fn lacking_plugins(root: &Root, dirs: &[String], files: &[CniFile]) -> BTreeMap<String, String> {
    let dirs: Vec<_> = dirs.iter().map(String::as_str).collect();
    let mut lacking = BTreeMap::new();
    for file in files {
        if let Ok(config) = &file.config
            && let Some(why) = cni_plugins::describe_missing(root, &dirs, config)
        {
            lacking.insert(file.path.clone(), why);
        }
    }
    lacking
}

/// The config files, in the directory that nodetend's own config, the runtime or the distribution names.
fn configs(root: &Root, layout: &Layout, of_runtime: Option<String>) -> anyhow::Result<Cni> {
    let overridden = layout.overrides.cni_dir.as_ref().map(|dir| dir.0.clone());
    let dir = overridden
        .or(of_runtime)
        .unwrap_or_else(|| layout.in_data_dir(layout.distribution.cni_dir));
    let dir = dir.trim_end_matches('/').to_owned();
    let mut files = Vec::new();
    for name in root.list(&dir).with_context(|| format!("cannot list {dir}"))? {
        if !matches!(name.rsplit_once('.'), Some((_, "conf" | "conflist" | "json"))) {
            continue;
        }
        let path = format!("{dir}/{name}");
        let Some(metadata) = root.metadata(&path).ok().filter(fs::Metadata::is_file) else {
            continue;
        };
        let text = match root.text(&path) {
            Err(error) if missing(&error) => continue,
            text => text.with_context(|| format!("cannot read {path}"))?,
        };
        files.push(CniFile {
            config: parse::config_file(&name, &text),
            modified_at: modified_at(&metadata),
            path,
        });
    }
    Ok(Cni {
        dir,
        files,
        ..Cni::default()
    })
}

fn valid_configs(cni: &Cni) -> impl Iterator<Item = &CniConfig> {
    cni.files.iter().filter_map(|file| file.config.as_ref().ok())
}

fn read_flannel(root: &Root, layout: &Layout, snapshot: &Snapshot, cni: &mut Cni, last_pid: &mut Option<u32>) {
    let path = valid_configs(cni).find_map(|config| config.subnet_file.as_deref());
    cni.subnet_env = subnet_env(root, path.unwrap_or(FLANNEL_SUBNET_FILE)).into();
    let has_subnet_env = cni.subnet_env.seen().is_some();
    if !has_subnet_env && !valid_configs(cni).any(|config| matches!(config.kind, CniKind::Flannel | CniKind::Canal)) {
        return;
    }
    cni.flanneld = flanneld::read(root, snapshot, last_pid)
        .or_else(|| flanneld::inside_k3s(root, layout, snapshot, has_subnet_env));
    let Some(running) = &cni.flanneld else {
        cni.flanneld_exit = flanneld::last_words(root, snapshot);
        return;
    };
    // Canal's flanneld may write its own inside its container. The node's is then a leftover that no restart renews.
    if let Some(file) = cni.active_file()
        && file.config.as_ref().is_ok_and(|config| config.kind == CniKind::Canal)
        && let Some(env) = cni.subnet_env.seen()
        && env.written_at < Some(running.started_at)
    {
        cni.subnet_env = Observed::Absent(format!("{} is older than flanneld", env.path));
    }
}

fn subnet_env(root: &Root, path: &str) -> Result<SubnetEnv, NoVerdict> {
    // The time first: a file that is replaced in between then looks old, and flanneld as if it were still starting.
    let written_at = root.metadata(path).ok().map(|metadata| modified_at(&metadata));
    let text = match root.text(path) {
        Ok(text) => text,
        Err(error) if missing(&error) => return skipped(format!("{path} does not exist")),
        Err(error) => return unknown(format!("cannot read {path}: {error}")),
    };
    let env = parse::subnet_env(path, &text).or_else(skipped)?;
    Ok(SubnetEnv { written_at, ..env })
}

/// `None` if it is gone, which is normal while pods come and go.
pub fn lease(path: &std::path::Path) -> std::io::Result<Option<AddressLease>> {
    let Some(address) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else {
        return Ok(None);
    };
    // Content first: a lease that is renewed in between then looks young, never old.
    match read_file(path).and_then(|content| Ok((content, fs::symlink_metadata(path)?))) {
        Ok((content, metadata)) => Ok(Some(AddressLease {
            address,
            sandbox: text::shorten(parse::lease_owner(&text::decode(&content)), 128),
            written_at: modified_at(&metadata),
        })),
        Err(error) if missing(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn lease_stores(root: &Root, cni: &Cni) -> anyhow::Result<Vec<LeaseStore>> {
    let mut dirs: BTreeSet<_> = root.children(CNI_LEASE_DIR).collect();
    dirs.extend(valid_configs(cni).filter_map(|config| config.lease_dir.clone()));
    let mut stores = Vec::new();
    for dir in dirs.into_iter().filter(|dir| root.exists(dir)) {
        let leases = leases(root, &dir).with_context(|| format!("cannot read the leases in {dir}"))?;
        stores.push(LeaseStore { dir, leases });
    }
    Ok(stores)
}

fn leases(root: &Root, dir: &str) -> std::io::Result<Vec<AddressLease>> {
    let place = root.locate(dir)?;
    let mut leases = Vec::new();
    for name in root.list(dir)? {
        leases.extend(lease(&place.join(name))?);
    }
    sort::by_key(&mut leases, |lease| lease.address);
    Ok(leases)
}

/// A file that has not changed since the `earlier` snapshot is not read again.
fn cache(root: &Root, earlier: &Snapshot) -> anyhow::Result<Vec<CacheFile>> {
    let known = earlier.cni.seen().and_then(|cni| cni.cache.seen());
    let known: HashMap<_, _> = known.into_iter().flatten().map(|file| (&file.name, file)).collect();
    let names = root
        .list(CNI_CACHE_DIR)
        .with_context(|| format!("cannot list {CNI_CACHE_DIR}"))?;
    let place = root.locate(CNI_CACHE_DIR).unwrap_or_default();
    let mut files = Vec::new();
    for name in names {
        files.extend(cache_file(&place.join(&name), &name, known.get(&name).copied()));
    }
    Ok(files)
}

/// `None` if it is gone, or says nothing about a pod's devices.
fn cache_file(path: &std::path::Path, name: &str, known: Option<&CacheFile>) -> Option<CacheFile> {
    let sandbox = parse::container_id(name)?;
    let metadata = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
    let written_at = modified_at(&metadata);
    let empty = metadata.len() == 0;
    if name.starts_with("cni-loopback-") && !empty {
        return None;
    }
    if let Some(known) = known.filter(|known| known.written_at == written_at && known.empty == empty) {
        return Some(known.clone());
    }
    let content = text::decode(&read_file(path).ok()?);
    Some(CacheFile {
        name: name.into(),
        sandbox: sandbox.into(),
        empty,
        written_at,
        host_links: parse::cached_host_links(&content),
        inside: parse::cached_pod_side(&content),
    })
}

/// Directories whose change calls for another reading.
pub fn watched(cni: &Cni) -> Vec<String> {
    let subnet_file = cni.subnet_env.seen().map_or(FLANNEL_SUBNET_FILE, |env| &env.path);
    // The directory above the leases changes only when those of a whole network come or go.
    let above_leases = valid_configs(cni)
        .filter_map(|config| config.lease_dir.as_deref())
        .map(parent);
    let dirs = [&cni.dir, parent(subnet_file)].into_iter().chain(above_leases);
    dirs.map(String::from).chain(cni.plugin_dirs.clone()).collect()
}
