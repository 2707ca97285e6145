//! The directories of this disk that are the volumes of claims.
//!
//! The agent may not read PersistentVolumes. A container's mount table shows the directory, whatever kind of volume it is.

use std::collections::HashSet;

use super::Scope;
use super::owner::Owner;
use crate::host::process;
use crate::model::{Category, Snapshot};
use crate::parse::cgroup::{self, Membership};
use crate::parse::{mountinfo, path};

pub fn of(scope: &Scope, snapshot: &Snapshot) -> Vec<(String, Owner)> {
    let mut volumes = Vec::new();
    let mut pods = snapshot.known_pods().iter();
    let Some(runtime) = snapshot
        .runtime
        .seen()
        .filter(|_| pods.any(|pod| !pod.claims.is_empty()))
    else {
        return volumes;
    };
    let mut read = HashSet::new();
    for pid in process::pids(scope.root) {
        let groups = scope.root.proc(&format!("{pid}/cgroup")).unwrap_or_default();
        let Some(Membership::Pod {
            group,
            container: Some(id),
        }) = cgroup::membership(&groups)
        else {
            continue;
        };
        let pod = snapshot
            .pod(&cgroup::pod_uid(group))
            .filter(|pod| !pod.claims.is_empty());
        let container = runtime.containers.iter().find(|container| container.id == id);
        let Some((pod, container)) = pod.zip(container).filter(|_| read.insert(id.to_owned())) else {
            continue;
        };
        let mounts = mountinfo::parse(&scope.root.proc(&format!("{pid}/mountinfo")).unwrap_or_default());
        for mount in pod.claims.iter().filter(|mount| mount.container == container.name) {
            // An image may have a link on the way, such as /var/run. Then the volume is mounted at another path.
            let inside = mount.path.trim_end_matches('/');
            if mounts.iter().any(|entry| entry.path == inside)
                && let Some(place) = scope.place_of_process(&mounts, inside)
            {
                let place = path::encode(place.as_bytes());
                let owner = Owner {
                    claim: Some(mount.claim.clone()),
                    ..Owner::of_pod(Category::Other, &place, pod.local_uid())
                };
                volumes.push((place, owner));
            }
        }
    }
    volumes
}
