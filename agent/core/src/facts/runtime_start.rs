//! What would stop the container runtime at its next start, or bring it back as another.

use std::fmt;

use crate::model::{BadFile, Runtime, RuntimeSettings, RuntimeStart, Snapshot, image_key};
use crate::parse::mountinfo::within;
use crate::text::list;

#[derive(Debug, Clone, PartialEq)]
pub enum RuntimeFault<'a> {
    BadFile {
        runtime: &'a str,
        bad: &'a BadFile,
    },
    Doubtful {
        runtime: &'a str,
        bad: &'a BadFile,
    },
    Masked {
        unit: &'a str,
    },
    Disabled {
        unit: &'a str,
    },
    Lost {
        runtime: &'a str,
        path: &'a str,
    },
    OtherSettings {
        runtime: &'a str,
        file: &'a str,
        changes: Vec<String>,
    },
}

impl RuntimeFault<'_> {
    pub fn stops_restart(&self) -> bool {
        matches!(self, Self::BadFile { .. } | Self::Doubtful { .. } | Self::Masked { .. })
    }

    /// Containers that it forgets run on, beside the new ones that the kubelet starts on the same volumes.
    pub fn makes_restart_harmful(&self) -> bool {
        self.stops_restart() || matches!(self, Self::Lost { .. })
    }
}

impl fmt::Display for RuntimeFault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadFile { runtime, bad } => {
                write!(f, "{runtime}'s next start will fail on {}: {}", bad.path, bad.problem)
            }
            Self::Doubtful { runtime, bad } => {
                write!(f, "{runtime}'s next start may fail on {}: {}", bad.path, bad.problem)
            }
            Self::Masked { unit } => write!(f, "{unit} is masked, so the runtime will not start again"),
            Self::Disabled { unit } => write!(f, "{unit} is disabled, so the runtime will not start after a reboot"),
            Self::Lost { runtime, path } => write!(
                f,
                "{path} was removed under {runtime}, which will not know its containers after its next start"
            ),
            Self::OtherSettings { runtime, file, changes } => write!(
                f,
                "with {file} as it is now, {runtime}'s next start changes {}",
                changes.join("; ")
            ),
        }
    }
}

/// None for a runtime that has no unit of its own, or that could not be looked at.
pub fn faults(snapshot: &Snapshot) -> Vec<RuntimeFault<'_>> {
    let Some(start) = snapshot.runtime_start.seen() else {
        return Vec::new();
    };
    let (runtime, unit) = (start.name.as_str(), start.unit.as_str());
    let mut faults = Vec::new();
    faults.extend(start.bad_files.iter().map(|bad| RuntimeFault::BadFile { runtime, bad }));
    faults.extend(
        start
            .doubtful_dirs
            .iter()
            .map(|bad| RuntimeFault::Doubtful { runtime, bad }),
    );
    if start.masked {
        faults.push(RuntimeFault::Masked { unit });
    } else if start.disabled && !is_managed(snapshot) {
        faults.push(RuntimeFault::Disabled { unit });
    }
    faults.extend(start.lost_files.iter().map(|path| RuntimeFault::Lost { runtime, path }));
    faults.extend(other_settings(snapshot, start));
    faults
}

/// A provider starts the unit from its own bootstrap at each boot.
fn is_managed(snapshot: &Snapshot) -> bool {
    snapshot.host.seen().is_none_or(|host| host.distribution().managed)
}

fn other_settings<'a>(snapshot: &Snapshot, start: &'a RuntimeStart) -> Option<RuntimeFault<'a>> {
    let next = start.config.seen()?;
    let now = snapshot.runtime.seen()?;
    let differs = |what: &str, old: &Option<String>, new: &Option<String>| {
        let (old, new) = (old.as_ref()?, new.as_ref()?);
        (old.trim_end_matches('/') != new.trim_end_matches('/')).then(|| format!("{what} from {old} to {new}"))
    };
    let changes = [
        sandbox_image(now, next),
        differs("the CNI directory", &now.cni_dir, &next.cni_dir),
        plugin_dirs(now, next),
        differs("the cgroup driver", &now.cgroup_driver, &next.cgroup_driver),
        image_store(now, next),
    ];
    let changes: Vec<_> = changes.into_iter().flatten().collect();
    (!changes.is_empty()).then(|| RuntimeFault::OtherSettings {
        runtime: &start.name,
        file: &next.file,
        changes,
    })
}

/// Only an image that is not on the node can keep pods from starting.
fn sandbox_image(now: &Runtime, next: &RuntimeSettings) -> Option<String> {
    let new = next.sandbox_image.as_ref()?;
    let wanted = [image_key(new)].into();
    if now.images.iter().any(|image| image.is_among(&wanted)) {
        return None;
    }
    // containerd 2 does not say which one it uses, but pins it.
    let pinned = now.images.iter().find(|image| image.pinned);
    let old = now.sandbox_image.as_deref().or(pinned.map(crate::model::Image::name))?;
    (image_key(old) != image_key(new))
        .then(|| format!("the sandbox image from {old} to {new}, which is not on this node"))
}

/// A further directory takes no plugin away.
fn plugin_dirs(now: &Runtime, next: &RuntimeSettings) -> Option<String> {
    let (old, new) = (&now.cni_plugin_dirs, &next.cni_plugin_dirs);
    let is_kept = |dir: &String| {
        new.iter()
            .any(|kept| kept.trim_end_matches('/') == dir.trim_end_matches('/'))
    };
    if new.is_empty() || old.iter().all(is_kept) {
        return None;
    }
    Some(format!(
        "the CNI plugins' directory from {} to {}",
        list(old),
        list(new)
    ))
}

fn image_store(now: &Runtime, next: &RuntimeSettings) -> Option<String> {
    let old = now.image_dir.as_ref()?;
    let (root, snapshotter) = (next.root.as_ref()?, next.snapshotter.as_ref()?);
    let new = format!(
        "{}/io.containerd.snapshotter.v1.{snapshotter}",
        root.trim_end_matches('/')
    );
    // A snapshotter with a directory of its own choice cannot be compared.
    let is_usual = old.contains("/io.containerd.snapshotter.v1.");
    (is_usual && !within(old, &new)).then(|| format!("the image store from {old} to {new}"))
}
