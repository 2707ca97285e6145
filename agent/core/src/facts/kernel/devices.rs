//! Whether a block device is the node's disk or one pod's volume.

use crate::model::{Device, DeviceRole, Mount, Snapshot};
use crate::parse::mountinfo::{self, MountEntry, within};

const SYSTEM_DIRS: [&str; 6] = ["/", "/etc", "/usr", "/var", "/var/lib", "/var/log"];

/// A device, and the partitions and mapped devices that lie on it.
#[derive(Debug, Default)]
pub struct Stack {
    /// The device's own comes first.
    pub paths: Vec<String>,
    /// Each is "major:minor".
    pub numbers: Vec<String>,
}

pub fn describe(snapshot: &Snapshot, kubelet_root: &str, table: &[MountEntry], stack: &Stack) -> Device {
    // Btrfs gives its mounts a number of its own.
    let is_on_it = |entry: &&MountEntry| stack.numbers.contains(&entry.device) || stack.paths.contains(&entry.source);
    let is_raw_volume = |entry: &&MountEntry| {
        let is_its_file = |path: &String| path.strip_prefix("/dev") == Some(&entry.root);
        entry.path.contains("/volumeDevices/") && stack.paths.iter().any(is_its_file)
    };
    let mounts: Vec<_> = table.iter().filter(is_on_it).collect();
    let raw: Vec<_> = table.iter().filter(is_raw_volume).collect();
    let mut device = Device {
        path: stack.paths.first().cloned().unwrap_or_default(),
        ..Device::default()
    };
    for (position, mount) in mounts.iter().enumerate() {
        if !mounts[..position].iter().any(|earlier| earlier.device == mount.device) {
            device.mounted_at.push(mount.path.clone());
        }
    }
    let runtime_dir = snapshot.runtime.seen().and_then(|runtime| runtime.image_dir.as_deref());
    let mut needed = SYSTEM_DIRS.into_iter().chain([kubelet_root]).chain(runtime_dir);
    let holds = |dir| mountinfo::holding(table, dir).is_some_and(|entry| is_on_it(&entry));
    device.role = if needed.any(holds) {
        DeviceRole::System
    } else if mounts.is_empty() && raw.is_empty() {
        DeviceRole::Unmounted
    } else if device.mounted_at.len() <= 1 && (mounts.is_empty() || is_one_volume(kubelet_root, &mounts)) {
        DeviceRole::Volume
    } else {
        DeviceRole::Data
    };
    if device.role == DeviceRole::Volume {
        let in_pods = || mounts.iter().filter_map(|mount| in_pod(&mount.path));
        let raw_users = raw.iter().filter_map(|mount| Some(mount.path.rsplit_once("/dev/")?.1));
        let users = in_pods().map(|(uid, _)| uid).chain(raw_users);
        device.pods = users.map(|uid| snapshot.pod_name(uid)).collect();
        device.pods.sort_unstable();
        device.pods.dedup();
        device.volume = in_pods().map(|(_, volume)| volume.into()).next();
    }
    device
}

/// A disk whose directories are handed to pods one by one is the node's.
fn is_one_volume(kubelet_root: &str, mounts: &[&MountEntry]) -> bool {
    let staged = format!("{kubelet_root}/plugins");
    let is_the_kubelets = |mount: &&MountEntry| {
        in_pod(&mount.path).is_some() || within(&mount.path, &staged) || mount.path.contains("/volume-subpaths/")
    };
    let is_handed_over_whole = |mount: &&MountEntry| in_pod(&mount.path).is_some() && mount.root == "/";
    mounts.iter().all(is_the_kubelets) || mounts.iter().any(is_handed_over_whole)
}

/// The pod's UID and the volume's name in `…/pods/UID/volumes/kubernetes.io~csi/NAME/mount`.
fn in_pod(path: &str) -> Option<(&str, &str)> {
    let (uid, rest) = path.split_once("/pods/")?.1.split_once("/volumes/")?;
    let (plugin, rest) = rest.split_once('/')?;
    plugin.contains('~').then_some((uid, rest.split('/').next()?))
}

/// The device of a local file system that is read-only or shut down.
pub fn of_failed<'a>(snapshot: &'a Snapshot, mount: &Mount) -> Option<&'a Device> {
    snapshot.kernel.seen()?.failed.get(&mount.source)
}
