//! Names for what holds disk space.

use crate::model::{Category, FileUser, Pod, Snapshot, UsageEntry};
use crate::text;

/// Such as "emptyDir cache of pod shop/web-0 in StatefulSet web".
pub fn describe(snapshot: &Snapshot, entry: &UsageEntry) -> String {
    let kind = entry.category.names().1;
    let name = &entry.name;
    let description = match (&entry.pod_uid, &entry.claim, entry.category) {
        // The log directory still names a pod that is gone.
        (Some(uid), _, Category::ContainerLogs) if snapshot.pod_name(uid) == *uid => format!("{kind} of pod {name}"),
        (Some(uid), _, Category::ContainerLogs) => format!("{kind} of {}", describe_pod(snapshot, uid)),
        (Some(uid), Some(claim), _) => format!("claim {claim} of {}", describe_pod(snapshot, uid)),
        (Some(uid), None, _) => format!("{kind} {name} of {}", describe_pod(snapshot, uid)),
        (None, ..) if name.is_empty() => kind.to_owned(),
        (None, _, Category::RuntimeLease) if entry.held.is_none() => {
            format!("{kind} {name} of an unfinished pull or import")
        }
        (None, ..) if entry.under_mount => format!("what lies hidden under the mount at {name}"),
        (None, _, Category::Other | Category::HostLogs) => name.clone(),
        (None, ..) => format!("{kind}: {name}"),
    };
    text::clean(&description)
}

fn describe_pod(snapshot: &Snapshot, uid: &str) -> String {
    let name = snapshot.pod_name(uid);
    match snapshot.pod(uid).and_then(|pod| pod.workload.as_ref()) {
        Some(workload) => format!("pod {name} in {workload}"),
        None => format!("pod {name}"),
    }
}

/// Its pod or its service, or else the process.
pub fn describe_user(snapshot: &Snapshot, user: &FileUser) -> String {
    let process = format!("{} (PID {})", user.program, user.pid);
    text::clean(&match (&user.pod_uid, &user.unit) {
        (Some(uid), _) => describe_pod(snapshot, uid),
        (None, Some(unit)) if unit.ends_with(".service") => unit.clone(),
        (None, Some(scope)) => format!("{process} in {scope}"),
        (None, None) => process,
    })
}

/// The emptyDir volumes that go with these pods.
pub fn empty_dirs<'a>(pods: impl Iterator<Item = &'a Pod>) -> Vec<String> {
    let mut volumes = Vec::new();
    for pod in pods {
        for volume in &pod.empty_dirs {
            volumes.push(format!("emptyDir {volume} of {}", pod.id));
        }
    }
    volumes
}
