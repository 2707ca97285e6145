//! k3s's own configuration.

use serde_json::Value;

use super::root::missing;
use super::{Root, unit_files};
use crate::distribution::K3S_CONFIG;
use crate::parse::flags::Flags;
use crate::parse::yaml;

/// Each config file with its content, in the order in which they apply.
pub fn config_files(root: &Root) -> Result<Vec<(String, Value)>, String> {
    let mut paths = vec![K3S_CONFIG.to_owned()];
    for path in root.children(&format!("{K3S_CONFIG}.d")) {
        if matches!(path.to_lowercase().rsplit('.').next(), Some("yaml" | "yml")) {
            paths.push(path);
        }
    }
    let mut files = Vec::new();
    for path in paths {
        let text = match root.text(&path) {
            Ok(text) => text,
            Err(error) if missing(&error) => continue,
            Err(error) => return Err(format!("cannot read {path}: {error}")),
        };
        let config = yaml::first_document(&text).map_err(|fault| format!("{path}: {fault}"))?;
        files.push((path, config.unwrap_or_default()));
    }
    Ok(files)
}

/// The `data-dir` that the unit's command line or the config sets, if one does.
pub fn data_dir(root: &Root, unit: Option<&str>) -> Option<String> {
    let mut dir = None;
    for (_, config) in config_files(root).unwrap_or_default() {
        if let Some(named) = config["data-dir"].as_str() {
            dir = Some(named.to_owned());
        }
    }
    if let Some(unit) = unit
        && let Ok(Some(disk)) = unit_files::read(root, unit)
    {
        let flags = Flags::parse(&disk.command);
        if let Some(named) = flags.value("data-dir").or(flags.value("d")) {
            dir = Some(named.to_owned());
        }
    }
    Some(dir?.trim_end_matches('/').to_owned())
}
