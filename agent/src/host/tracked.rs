//! What the timeline tracks and no check reads: boots, processes, and the kubelet's files value by value.

use super::Root;
use super::kubelet_settings::Loaded;
use super::process::{self, Running};
use super::root::modified_at;
use super::unit_files::{OnDisk, find_shadowed};
use crate::model::{Tracked, TrackedGroups, TrackedItems};
use crate::parse::flags::Flags;
use crate::parse::kubelet_values::{HIDDEN, shown_flag};
use crate::text::digest;

/// A step of the clock moves a start time, and leaves the ticks since boot alone.
fn start(running: &Running) -> Tracked {
    let started_at = running.process.started_at;
    Tracked::value(started_at.strftime("started %F %TZ").to_string())
        .known_by(format!("{} {}", running.process.pid, running.start_ticks))
        .since(started_at)
}

pub fn process(root: &Root, pid: u32) -> Option<Tracked> {
    process::read(root, pid).as_ref().map(start)
}

pub fn machine(root: &Root, init: Option<&Running>) -> TrackedItems {
    let mut items = TrackedItems::new();
    let Some(init) = init else { return items };
    let kernel = |name: &str| root.proc(&format!("sys/kernel/{name}")).unwrap_or_default();
    // A node that is a container shares its host's boot id.
    let boot = format!("{} {}", kernel("random/boot_id").trim(), init.start_ticks);
    items.insert("boot".into(), start(init).known_by(boot));
    let release = Tracked::value(kernel("osrelease").trim());
    items.insert("kernel".into(), release.since(init.process.started_at));
    items
}

/// `disk` is the unit as its files have it. `loaded` has the config files as they are now.
pub fn kubelet(root: &Root, running: Option<&Running>, disk: Option<&OnDisk>, loaded: &Loaded) -> TrackedGroups {
    let process = running.map_or_else(|| Tracked::value("not running"), start);
    let mut groups = TrackedGroups::new();
    groups.insert("kubelet process".into(), [("kubelet process".into(), process)].into());
    if let Some(disk) = disk {
        groups.insert("kubelet unit".into(), unit(root, disk));
        groups.insert("kubelet flags".into(), flags(&Flags::parse(disk.arguments())));
    }
    let files = loaded
        .files
        .iter()
        .flat_map(|files| files.main.iter().chain(&files.drop_ins));
    let paths = files.map(|file| &file.path);
    if loaded.files.is_some() {
        groups.insert("kubelet config files".into(), self::files(root, paths));
    }
    if loaded.settings.is_ok() {
        groups.insert("kubelet config".into(), settings(loaded));
    }
    groups
}

fn unit(root: &Root, disk: &OnDisk) -> TrackedItems {
    let mut items = files(root, disk.inputs.iter());
    for path in &disk.files {
        for shadowed in find_shadowed(root, path) {
            let item = Tracked::value(format!("shadowed by {path}")).since(root.changed_at(path));
            items.insert(format!("file {shadowed}"), item);
        }
    }
    items.insert("kubelet's ExecStart".into(), Tracked::value(&disk.program().value));
    items
}

/// A file that is written again with the same content has not changed.
fn files<'a>(root: &Root, paths: impl Iterator<Item = &'a String>) -> TrackedItems {
    let mut items = TrackedItems::new();
    for path in paths {
        if let (Ok(metadata), Ok(content)) = (root.metadata(path), root.bytes(path)) {
            let written = Tracked::value(modified_at(&metadata).strftime("written %F %TZ").to_string());
            let item = written.known_by(digest(&content, 16)).since(root.changed_at(path));
            items.insert(format!("file {path}"), item);
        }
    }
    items
}

fn flags(flags: &Flags) -> TrackedItems {
    let mut items = TrackedItems::new();
    for (name, _) in &flags.0 {
        let values: Vec<_> = flags.all(name).map(|flag| flag.value.as_str()).collect();
        let item = Tracked::value(shown_flag(name, flags)).known_by(digest(values.join(" ").as_bytes(), 16));
        items.insert(format!("kubelet flag --{name}"), item);
    }
    items
}

fn settings(loaded: &Loaded) -> TrackedItems {
    let mut digests = loaded.layers.digests();
    let mut items = TrackedItems::new();
    for (name, shown) in loaded.layers.shown() {
        let item = Tracked {
            identity: digests.remove(&name).filter(|_| shown == HIDDEN),
            ..Tracked::value(shown)
        };
        items.insert(format!("kubelet setting {name}"), item);
    }
    items
}
