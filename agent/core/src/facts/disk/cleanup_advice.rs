//! The "By hand" lines for what a safe clean-up could delete, and for containerd's store.

use std::cmp::Reverse;

use super::gauge::Gauge;
use super::safe_means::SafeMeans;
use crate::model::{Removable, RemovableKind, Selection, Snapshot, UsageEntry};
use crate::parse::path;
use crate::sort;
use crate::text::{count, list, shell};

/// The number of files or images that one command names.
const MAX_ARGUMENTS: usize = 20;

/// Lines that delete the largest of `means.files` until `required` is freed, with the amount that they account for.
pub fn advise_files(gauge: &Gauge, means: &SafeMeans, required: u64) -> (Vec<String>, u64) {
    let get_size = |file: &Removable| file.size.get(gauge.resource);
    let mut files = means.files.clone();
    files.retain(|file| get_size(file) > 0);
    sort::by_key(&mut files, |file| Reverse(get_size(file)));
    let mut freed = 0_u64;
    let (mut logs, mut directories, mut unlisted) = (Vec::new(), Vec::new(), Vec::new());
    for file in files {
        if freed >= required {
            break;
        }
        freed = freed.saturating_add(get_size(file));
        if !Selection::new(&file.kind, &file.path).is_one() || logs.len() + directories.len() == MAX_ARGUMENTS {
            unlisted.push(file);
        } else if matches!(file.kind, RemovableKind::PodRemains(_)) {
            directories.push(file);
        } else {
            logs.push(file);
        }
    }
    let format_size = |files: &[&Removable]| gauge.show(files.iter().map(|file| get_size(file)).sum());
    let mut lines = Vec::new();
    for (files, command, description) in [
        (
            directories,
            "rm -r --one-file-system",
            "logs and emptyDirs of pods that no longer exist",
        ),
        (logs, "rm", "rotated logs that no process has open"),
    ] {
        if !files.is_empty() {
            let paths = files
                .iter()
                .map(|file| path::shell(&path::encode(file.path.as_bytes())));
            let paths = paths.collect::<Vec<_>>().join(" ");
            lines.push(format!(
                "{command} {paths}  # loses {} of {description}",
                format_size(&files)
            ));
        }
    }
    if !unlisted.is_empty() {
        lines.push(format!(
            "# {} can be deleted safely, in too many files for one command: {}",
            format_size(&unlisted),
            list(unlisted.iter().map(|file| Selection::new(&file.kind, &file.path)))
        ));
    }
    (lines, freed)
}

/// Removes only images that their registry serves, since an imported image may have no other copy.
pub fn advise_images(snapshot: &Snapshot, means: &SafeMeans) -> String {
    let images = &means.images[..means.images.len().min(MAX_ARGUMENTS)];
    if images.is_empty() {
        return "# the kubelet removes unused images before it evicts pods; none was shown to be safe to remove earlier"
            .into();
    }
    let references = images.iter().flat_map(|image| image.names.iter().chain([&image.id]));
    format!(
        "{} images rm --sync {}  # removes {} that can be pulled again",
        format_ctr(snapshot, "k8s.io"),
        references.map(|name| shell(name)).collect::<Vec<_>>().join(" "),
        count(images.len(), "unused image")
    )
}

pub fn advise_lease(snapshot: &Snapshot, entry: &UsageEntry) -> String {
    let ctr = format_ctr(snapshot, "k8s.io");
    if entry.name.is_empty() {
        return format!("{ctr} leases ls  # lists containerd's leases");
    }
    let command = format!("{ctr} leases rm --sync -- {}", shell(&entry.name));
    match &entry.held {
        Some(reason) => format!("# {reason}; if that program no longer needs its content: {command}"),
        None => {
            format!("{command}  # discards the partial download; a pull or import that still runs has to start again")
        }
    }
}

/// The `ctr` command for one containerd namespace, with the runtime's socket unless that is the default.
pub fn format_ctr(snapshot: &Snapshot, namespace: &str) -> String {
    match snapshot.runtime.seen().map(|runtime| runtime.socket.as_str()) {
        None | Some("" | "/run/containerd/containerd.sock") => format!("ctr -n {}", shell(namespace)),
        Some(socket) => format!("ctr -a {} -n {}", shell(socket), shell(namespace)),
    }
}
