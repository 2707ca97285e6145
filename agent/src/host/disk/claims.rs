//! Which directories belong to whom.

use std::collections::HashMap;

use super::owner::Owner;
use super::{Scope, crio_claims, volumes};
use crate::distribution::CRIO_STORAGE;
use crate::host::crio;
use crate::host::logs::logs_dir;
use crate::host::root::{file_name, parent};
use crate::model::{Category, Runtime, Snapshot};
use crate::parse::cni::container_id;
use crate::parse::path;

const OTHER_RUNTIMES: [&str; 5] = [
    "/var/lib/docker",
    CRIO_STORAGE,
    "/var/lib/containerd",
    "/var/lib/buildkit",
    "/var/lib/lxd",
];

pub fn kubelet_pods(snapshot: &Snapshot) -> String {
    let root_dir = snapshot
        .settings()
        .map_or("/var/lib/kubelet", |settings| &settings.root_dir);
    format!("{root_dir}/pods")
}

/// `image_dir` is the directory that CRI names, one level below the runtime's own.
pub fn of(scope: &Scope, snapshot: &Snapshot, image_dir: &str) -> HashMap<String, Owner> {
    let mut claims = HashMap::new();
    let mut claim = |path: &str, owner: Owner| {
        if let Some(place) = scope.place(path) {
            claims.insert(path::encode(place.as_bytes()), owner);
        }
    };
    for dir in OTHER_RUNTIMES {
        claim(dir, Owner::new(Category::OtherRuntime, dir));
    }
    claim("/var/log", Owner::new(Category::HostLogs, ""));
    claim("/var/log/journal", Owner::new(Category::Journal, ""));
    for dir in scope.root.children(logs_dir(snapshot)) {
        if let Some((pod, uid)) = file_name(&dir).rsplit_once('_') {
            claim(
                &dir,
                Owner::of_pod(Category::ContainerLogs, &pod.replacen('_', "/", 1), uid),
            );
        }
    }
    for pod in scope.root.children(&kubelet_pods(snapshot)) {
        for volume in scope.root.children(&format!("{pod}/volumes/kubernetes.io~empty-dir")) {
            claim(
                &volume,
                Owner::of_pod(Category::EmptyDir, file_name(&volume), file_name(&pod)),
            );
        }
    }
    let runtime = snapshot.runtime.seen().map(AsRef::as_ref);
    let from_records = if is_of_crio(image_dir) {
        crio_claims::of(scope.root, &crio::config::of(scope.root, runtime), runtime)
    } else {
        None
    };
    for (path, owner) in from_records.unwrap_or_else(|| from_mounts(scope, runtime, image_dir)) {
        claim(&path, owner);
    }
    // Neither takes a directory that is known as something else, such as the /var/log that a log shipper mounts.
    for (place, owner) in volumes::of(scope, snapshot).into_iter().chain(hidden(scope)) {
        if place.len() > scope.mount_point.len() {
            claims.entry(place).or_insert(owner);
        }
    }
    claims
}

/// What lies under each mount point.
fn hidden(scope: &Scope) -> impl Iterator<Item = (String, Owner)> {
    scope.covering_mount_points().into_iter().map(|point| {
        let place = path::encode(point.as_bytes());
        let owner = Owner {
            under_mount: true,
            ..Owner::new(Category::Other, &place)
        };
        (place, owner)
    })
}

/// The line under which a scan counts the file at `place`, if that file is large.
pub fn owner_of(claims: &HashMap<String, Owner>, place: &str) -> Owner {
    let mut dirs = place.rmatch_indices('/').map(|(end, _)| &place[..end]);
    match dirs.find_map(|dir| claims.get(dir)) {
        Some(owner) if owner.itemised() => Owner::new(owner.category, place),
        Some(owner) => owner.clone(),
        None => Owner::new(Category::Other, place),
    }
}

/// CRI-O names a directory such as `overlay-images`.
fn is_of_crio(image_dir: &str) -> bool {
    image_dir.ends_with("-images")
}

/// The overlay mounts of running containers show which layers are in use, and whose each writable one is.
fn from_mounts(scope: &Scope, runtime: Option<&Runtime>, image_dir: &str) -> Vec<(String, Owner)> {
    let store = if file_name(image_dir).starts_with("io.containerd.") || is_of_crio(image_dir) {
        parent(image_dir)
    } else {
        image_dir
    };
    let mut claims = Vec::new();
    let mut claim = |path: &str, owner: Owner| claims.push((path.to_owned(), owner));
    claim(store, Owner::new(Category::RuntimeStore, store));
    for mount in scope.table.iter().filter(|mount| mount.fs_type == "overlay") {
        let Some(upper) = mount.option("upperdir").filter(|upper| upper.starts_with(store)) else {
            continue;
        };
        if mount.path.contains("/io.containerd.runtime.") && !mount.path.contains("/k8s.io/") {
            continue;
        }
        let layers = parent(parent(upper));
        for lower in mount.option("lowerdir").unwrap_or_default().split(':') {
            // A long list is written relative to the layers' directory. CRI-O writes links.
            let lower = if lower.starts_with('/') {
                lower.to_owned()
            } else {
                format!("{layers}/{lower}")
            };
            claim(&lower, Owner::new(Category::ImagesInUse, ""));
        }
        let id = container_id(&mount.path).unwrap_or_default();
        claim(parent(upper), Owner::of_writable_layer(runtime, id));
    }
    claims
}
