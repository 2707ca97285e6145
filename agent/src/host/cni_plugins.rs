//! The programs that a CNI config names.

use super::Root;
use crate::model::CniConfig;
use crate::text::list;

pub fn names(config: &CniConfig) -> impl Iterator<Item = &String> {
    std::iter::once(&config.plugin).chain(&config.chained)
}

/// A runtime takes the first one in its directories.
pub fn find(root: &Root, dirs: &[&str], plugin: &str) -> Option<String> {
    let mut paths = dirs.iter().map(|dir| format!("{dir}/{plugin}"));
    paths.find(|path| root.exists(path))
}

/// Says which plugin is missing. No directories mean that it is not known where the runtime looks.
pub fn describe_missing(root: &Root, dirs: &[&str], config: &CniConfig) -> Option<String> {
    if dirs.is_empty() {
        return None;
    }
    let plugin = names(config).find(|plugin| find(root, dirs, plugin).is_none())?;
    Some(format!("its plugin {plugin} is not in {}", list(dirs)))
}
