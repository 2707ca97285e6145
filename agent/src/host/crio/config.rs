//! CRI-O's config: from CRI-O itself while it answers, and otherwise as it would put it together at its next start.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::distribution::CRIO_STORAGE;
use crate::host::{Root, unit_files};
use crate::model::{CrioConfig, Runtime, Sourced};
use crate::parse::flags::Flags;
use crate::text;

const UNIT: &str = "crio.service";
const CONFIG: &str = "/etc/crio/crio.conf";
const DROP_INS: &str = "/etc/crio/crio.conf.d";
/// Only the first of these that exists is read.
const STORAGE_CONFIGS: [&str; 2] = ["/etc/containers/storage.conf", "/usr/share/containers/storage.conf"];
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The config that is in force. CRI-O serves it over plain HTTP on its CRI socket, for `crio status config`.
pub async fn ask(root: &Root, socket: &str) -> anyhow::Result<CrioConfig> {
    let stream = UnixStream::connect(root.locate_off_thread(socket).await?).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = http::Request::get("/config")
        .header(http::header::HOST, "crio")
        .body(Empty::<Bytes>::new())?;
    // The connection ends when the sender is dropped.
    let exchange = async move {
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "CRI-O answered {}", response.status());
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
        Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
    };
    let (body, _ended) = tokio::join!(exchange, connection);
    let mut config = defaults();
    let document = toml::from_str(&text::decode(&body?))?;
    apply_document(&mut config, &document);
    config.programs = programs(&document["crio"]["runtime"]);
    Ok(config)
}

/// CRI-O finds its programs when it starts, and keeps their paths in its config.
fn programs(settings: &Value) -> Vec<String> {
    let handler = &settings["runtimes"][settings["default_runtime"].as_str().unwrap_or_default()];
    let paths = [
        &handler["runtime_path"],
        &handler["monitor_path"],
        &settings["pinns_path"],
    ];
    let paths = paths.into_iter().filter_map(Value::as_str);
    paths.filter(|path| path.starts_with('/')).map(Into::into).collect()
}

/// What CRI-O has said, or else what its files say.
pub fn of(root: &Root, runtime: Option<&Runtime>) -> CrioConfig {
    match runtime.and_then(|runtime| runtime.crio.as_ref()) {
        Some(config) => config.clone(),
        None => read(root),
    }
}

/// Each of these overrides those before it: storage.conf, crio.conf, the drop-ins, the unit's variables, its flags.
fn read(root: &Root) -> CrioConfig {
    let start = Start::read(root);
    let mut config = defaults();
    apply_storage_config(&mut config, root, &start);

    let main_file = start.option(&["config", "c"], "CONTAINER_CONFIG");
    let drop_ins = start.option(&["config-dir", "d"], "CONTAINER_CONFIG_DIR");
    let mut files = vec![main_file.unwrap_or(CONFIG).to_owned()];
    add_files_below(root, drop_ins.unwrap_or(DROP_INS), &mut files);
    for path in files {
        apply_document(&mut config, &document(root, &path));
    }
    start.apply(&mut config);
    config
}

fn defaults() -> CrioConfig {
    CrioConfig {
        graph_root: CRIO_STORAGE.into(),
        storage_driver: "overlay".into(),
        cgroup_manager: "systemd".into(),
        ..CrioConfig::default()
    }
}

/// A file that is missing or is not TOML sets nothing.
fn document(root: &Root, path: &str) -> Value {
    toml::from_str(&root.text(path).unwrap_or_default()).unwrap_or_default()
}

/// Every file counts, whatever its name, in the order of the names and with those in subdirectories.
fn add_files_below(root: &Root, dir: &str, files: &mut Vec<String>) {
    // An empty `--config-dir` switches the drop-ins off.
    if dir.is_empty() {
        return;
    }
    let Ok(dir) = root.resolve(dir) else {
        return;
    };
    for path in root.children(&dir) {
        if root.at(&path).symlink_metadata().is_ok_and(|file| file.is_dir()) {
            add_files_below(root, &path, files);
        } else {
            files.push(path);
        }
    }
}

/// For a setting that keeps its earlier value when it is given as empty.
fn set(setting: &mut String, value: Option<&str>) {
    if let Some(value) = value.filter(|value| !value.is_empty()) {
        value.clone_into(setting);
    }
}

/// For a setting that is switched off when it is given as empty.
fn set_or_clear(setting: &mut Option<String>, value: Option<&str>) {
    match value {
        None => {}
        Some("") => *setting = None,
        Some(value) => *setting = Some(value.into()),
    }
}

fn apply_storage_config(config: &mut CrioConfig, root: &Root, start: &Start) {
    let usual = STORAGE_CONFIGS.into_iter().find(|path| root.exists(path));
    let Some(path) = start.variable("CONTAINERS_STORAGE_CONF").or(usual) else {
        return;
    };
    let storage = &document(root, path)["storage"];
    set(&mut config.graph_root, storage["graphroot"].as_str());
    set(&mut config.storage_driver, storage["driver"].as_str());
    set_or_clear(&mut config.image_store, storage["imagestore"].as_str());
}

fn apply_document(config: &mut CrioConfig, document: &Value) {
    let crio = &document["crio"];
    set(&mut config.graph_root, crio["root"].as_str());
    set(&mut config.storage_driver, crio["storage_driver"].as_str());
    set_or_clear(&mut config.image_store, crio["imagestore"].as_str());
    set(&mut config.cgroup_manager, crio["runtime"]["cgroup_manager"].as_str());

    let network = &crio["network"];
    set_or_clear(&mut config.network_dir, network["network_dir"].as_str());
    set_or_clear(&mut config.default_network, network["cni_default_network"].as_str());
    if let Some(dirs) = network["plugin_dirs"].as_array() {
        config.plugin_dirs = dirs.iter().filter_map(Value::as_str).map(Into::into).collect();
    }
}

/// What CRI-O's unit starts it with.
#[derive(Default)]
struct Start {
    flags: Flags,
    variables: HashMap<String, Sourced>,
}

impl Start {
    fn read(root: &Root) -> Self {
        let Ok(Some(unit)) = unit_files::read(root, UNIT) else {
            return Self::default();
        };
        Self {
            flags: Flags::parse(unit.arguments()),
            variables: unit.environment,
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|variable| variable.value.as_str())
    }

    /// The flag under any of its names, or else the variable that stands for it.
    fn option(&self, names: &[&str], variable: &str) -> Option<&str> {
        let flag = self.flags.0.iter().rfind(|(name, _)| names.contains(&name.as_str()));
        match flag {
            Some((_, given)) => Some(&given.value),
            None => self.variable(variable),
        }
    }

    fn apply(&self, config: &mut CrioConfig) {
        let graph_root = self.option(&["root", "r"], "CONTAINER_ROOT");
        set(&mut config.graph_root, graph_root);
        let driver = self.option(&["storage-driver", "s"], "CONTAINER_STORAGE_DRIVER");
        set(&mut config.storage_driver, driver);
        let image_store = self.option(&["imagestore"], "CONTAINER_IMAGESTORE");
        set_or_clear(&mut config.image_store, image_store);
        let manager = self.option(&["cgroup-manager"], "CONTAINER_CGROUP_MANAGER");
        set(&mut config.cgroup_manager, manager);
        let network_dir = self.option(&["cni-config-dir"], "CONTAINER_CNI_CONFIG_DIR");
        set_or_clear(&mut config.network_dir, network_dir);
        let network = self.option(&["cni-default-network"], "CONTAINER_CNI_DEFAULT_NETWORK");
        set_or_clear(&mut config.default_network, network);

        let plugin_dirs = self.plugin_dirs();
        if !plugin_dirs.is_empty() {
            config.plugin_dirs = plugin_dirs;
        }
    }

    /// The flag may be repeated, and both it and its variable take a list with commas.
    fn plugin_dirs(&self) -> Vec<String> {
        let flags = self.flags.all("cni-plugin-dir");
        let mut lists: Vec<_> = flags.map(|flag| flag.value.as_str()).collect();
        if lists.is_empty() {
            lists.extend(self.variable("CONTAINER_CNI_PLUGIN_DIR"));
        }
        let dirs = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
        dirs.filter(|dir| !dir.is_empty()).map(Into::into).collect()
    }
}
