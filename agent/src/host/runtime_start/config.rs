//! containerd's config and the files that it imports, in the order in which containerd reads them.

use std::collections::VecDeque;
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::host::Root;
use crate::host::kubelet_settings::does_not_exist;
use crate::host::root::{missing, parent};
use crate::host::runtime_files::CRI_PLUGINS;
use crate::model::BadFile;
use crate::parse::flags::Flags;
use crate::text;

const USUAL: &str = "/etc/containerd/config.toml";
/// From 2.2 containerd imports this directory unasked.
const DROP_INS: &str = "/etc/containerd/conf.d";
const MAX_FILES: usize = 64;

/// It may hold passwords.
pub struct File {
    pub path: String,
    pub text: String,
    /// Where the list of its imports stands in the text.
    pub imports: Option<Range<usize>>,
}

#[derive(Default)]
pub struct Config {
    pub main: String,
    pub files: Vec<File>,
    pub root: String,
    pub state: String,
    pub snapshotter: String,
    pub faults: Vec<BadFile>,
    /// Files that our own parser refuses. containerd has the last word on them.
    pub invalid: Vec<BadFile>,
    pub unreadable: Option<String>,
    /// Every file and directory that the result depends on.
    pub inputs: Vec<String>,
}

#[derive(Deserialize)]
struct Imports {
    imports: Option<toml::Spanned<Vec<String>>>,
}

/// The error has the line, and not the excerpt that could show a password.
pub fn parse(text: &str) -> Result<Value, String> {
    let table = toml::from_str::<Value>(text);
    table.map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        format!(
            "line {line} is not valid TOML: {}",
            text::shorten(&text::redact(error.message()), 200)
        )
    })
}

/// The section that holds a setting of CRI, in each version of the config. `part` is "images" or "runtime".
pub fn cri_sections<'a>(config: &'a Value, part: &str) -> [&'a Value; 4] {
    let plugins = &config["plugins"];
    let (second, first) = (&plugins["io.containerd.grpc.v1.cri"], &plugins["cri"]);
    [
        &plugins[format!("io.containerd.cri.v1.{part}")],
        second,
        &second["containerd"],
        &first["containerd"],
    ]
}

pub fn read(root: &Root, flags: &Flags) -> Config {
    let named = flags.get("config").or(flags.get("c"));
    let mut config = Config {
        main: named.map_or(USUAL, |flag| &flag.value).into(),
        root: "/var/lib/containerd".into(),
        state: "/run/containerd".into(),
        snapshotter: "overlayfs".into(),
        ..Config::default()
    };
    let wanted_by = named.map(|flag| format!("--config in {}", flag.file));
    let mut pending = VecDeque::from([(config.main.clone(), wanted_by)]);
    while let Some((path, wanted_by)) = pending.pop_front() {
        if config.inputs.contains(&path) || config.files.len() >= MAX_FILES {
            continue;
        }
        config.inputs.push(path.clone());
        match root.bytes(&path) {
            Ok(raw) => {
                let imports = config.add(root, &path, String::from_utf8_lossy(&raw).into_owned());
                pending.extend(
                    imports
                        .into_iter()
                        .map(|import| (import, Some(format!("imports in {path}")))),
                );
            }
            // Without its usual file, containerd starts with its defaults.
            Err(error) if missing(&error) => config.faults.extend(wanted_by.map(|by| does_not_exist(&path, by))),
            Err(_) if root.metadata(&path).is_ok_and(|file| file.is_dir()) => {
                config
                    .faults
                    .push(BadFile::new(path, "it is a directory", "containerd"));
            }
            Err(error) => config.unreadable = Some(format!("cannot read {path}: {error}")),
        }
    }
    if root.exists(DROP_INS) {
        config.inputs.push(DROP_INS.into());
        config.inputs.extend(root.children(DROP_INS));
    }
    config.root = flags.value("root").map_or(config.root, Into::into);
    config.state = flags.value("state").map_or(config.state, Into::into);
    config
}

impl Config {
    /// Returns the files that it imports.
    fn add(&mut self, root: &Root, path: &str, text: String) -> Vec<String> {
        match parse(&text) {
            Ok(settings) => self.take(path, &settings),
            Err(problem) => self.invalid.push(BadFile::new(path, problem, "containerd")),
        }
        let imports = toml::from_str::<Imports>(&text).ok().and_then(|file| file.imports);
        self.files.push(File {
            path: path.into(),
            imports: imports.as_ref().map(toml::Spanned::span),
            text,
        });
        let mut found = Vec::new();
        for import in imports.map_or_default(toml::Spanned::into_inner) {
            let import = match import.strip_prefix('/') {
                Some(_) => import,
                None => format!("{}/{}", parent(path), import.trim_start_matches("./")),
            };
            if import.contains('*') {
                let pattern = WildMatch::new(&import);
                self.inputs
                    .extend(Some(parent(&import).to_owned()).filter(|dir| root.exists(dir)));
                found.extend(root.children(parent(&import)).filter(|child| pattern.matches(child)));
            } else {
                found.push(import);
            }
        }
        found
    }

    fn take(&mut self, path: &str, settings: &Value) {
        let snapshotter = cri_sections(settings, "images").map(|section| &section["snapshotter"]);
        let snapshotter = snapshotter
            .into_iter()
            .find(|value| value.is_string())
            .unwrap_or(&Value::Null);
        for (value, field) in [
            (&settings["root"], &mut self.root),
            (&settings["state"], &mut self.state),
            (snapshotter, &mut self.snapshotter),
        ] {
            if let Some(given) = value.as_str().filter(|given| !given.is_empty()) {
                given.trim_end_matches('/').clone_into(field);
            }
        }
        self.faults.extend(disables_cri(path, settings));
    }
}

pub fn disables_cri(path: &str, settings: &Value) -> Option<BadFile> {
    let mut disabled = settings["disabled_plugins"]
        .as_array()?
        .iter()
        .filter_map(Value::as_str);
    let plugin = disabled.find(|plugin| CRI_PLUGINS.contains(plugin))?;
    let problem = format!("disabled_plugins has {plugin}, which the kubelet needs");
    Some(BadFile::new(path, problem, "the kubelet").fix(format!("# remove {plugin} from disabled_plugins in {path}")))
}
