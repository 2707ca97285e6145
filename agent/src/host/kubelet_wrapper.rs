//! Follows a unit's ExecStart through a script to the kubelet that it starts.

use jiff::Timestamp;

use super::Root;
use super::process::Running;
use super::root::file_name;
use super::unit_files::OnDisk;
use crate::model::Sourced;
use crate::parse::flags::sourced;
use crate::parse::wrapper::{self, Wrapped};

/// A script that stands in the kubelet's own place answers for it, and is asked like the binary.
pub fn read(root: &Root, disk: &OnDisk, program: &str, arguments: &[Sourced]) -> Option<Wrapped> {
    if file_name(program) == "kubelet" || !super::kubelet_binaries::is_script(root, program) {
        return None;
    }
    wrapper::follow(program, &root.text(program).ok()?, arguments, disk.environment.clone())
}

/// Puts the kubelet's own command in the script's place, if that can be known.
pub fn see_through(root: &Root, disk: &mut OnDisk, running: Option<&Running>) {
    let script = disk.program().clone();
    let Some(mut wrapped) = read(root, disk, &script.value, disk.arguments()) else {
        return;
    };
    disk.inputs.push(script.value.clone());
    if !wrapped.exact {
        // A script that is older than the process has given that process its arguments.
        let changed_at = disk.inputs.iter().map(|path| root.changed_at(path)).max();
        let is_older = |running: &&Running| changed_at.unwrap_or(Timestamp::MAX) < running.process.started_at;
        let Some(running) = running.filter(is_older) else {
            return;
        };
        wrapped.command.truncate(1);
        wrapped.command.extend(sourced(&running.arguments, &script.value));
    }
    let before = wrapped.before.into_iter().map(|line| ("ExecStartPre".to_owned(), line));
    disk.service.hooks.extend(before);
    disk.command = wrapped.command;
    disk.wrapper = Some(script);
}
