//! How much of the node's memory, PIDs and file handles is in use. These figures are cheap; `census` is not.

pub mod census;
mod inotify;
mod tally;

use anyhow::Context;

use super::machine::sysctl_path;
use super::{Root, process};
use crate::model::{HOST_LIMITS, NoVerdict, Resources, skipped};
use crate::parse::resources;

/// The kernel gives its first PID namespace this number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// A node that is a container sees the memory, limits and clock of its host.
pub fn ensure_own_kernel(root: &Root) -> Result<(), NoVerdict> {
    let is_nested = process::namespace(root, 1, "pid").is_some_and(|link| link.as_os_str() != FIRST_PID_NAMESPACE);
    if is_nested || root.resolve("/run/systemd/container").is_ok() {
        return skipped("this node is a container, and its kernel is its host's");
    }
    Ok(())
}

/// Without a census.
pub fn read(root: &Root) -> Result<Resources, NoVerdict> {
    ensure_own_kernel(root)?;
    let file = |path: &str| root.proc(path).unwrap_or_default();
    let memory = resources::memory(
        &file("meminfo"),
        &file("pressure/memory"),
        &file("spl/kstat/zfs/arcstats"),
    );
    let limit = |key: &str| Some((key.to_owned(), file(&sysctl_path(key)).trim().parse().ok()?));
    Ok(Resources {
        memory: memory.context("cannot read /proc/meminfo")?,
        tasks: resources::tasks(&file("loadavg")).context("cannot read /proc/loadavg")?,
        handles: resources::in_use(&file("sys/fs/file-nr")).context("cannot read /proc/sys/fs/file-nr")?,
        limits: HOST_LIMITS.into_iter().filter_map(limit).collect(),
        ..Resources::default()
    })
}
