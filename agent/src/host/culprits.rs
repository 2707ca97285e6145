//! Looks up whose a report of the kernel is.

use std::cell::OnceCell;

use super::{Root, block_devices, process};
use crate::facts::kernel::devices::{self, Stack};
use crate::model::{Culprit, Device, Fault, KernelReport, Mount, PodId, Snapshot, Task};
use crate::parse::cgroup::{self, Membership};
use crate::parse::mountinfo::{self, MountEntry};

pub struct Culprits<'a> {
    root: &'a Root,
    snapshot: &'a Snapshot,
    kubelet_root: &'a str,
    /// Read anew, since a volume can fail within moments of its mount.
    table: OnceCell<Vec<MountEntry>>,
}

impl<'a> Culprits<'a> {
    pub fn new(root: &'a Root, snapshot: &'a Snapshot, kubelet_root: &'a str) -> Self {
        Self {
            root,
            snapshot,
            kubelet_root,
            table: OnceCell::new(),
        }
    }

    pub fn of_report(&self, report: &KernelReport) -> Culprit {
        match (report.fault, &report.task) {
            (Fault::IoError | Fault::FilesystemError, _) => Culprit::Device(self.device(&report.about)),
            (Fault::OomKill(_), _) if !report.about.is_empty() => self.of_cgroup(&format!("0::{}", report.about)),
            (_, Some(task)) => self.of_task(task),
            (_, None) => Culprit::Unknown,
        }
    }

    pub fn of_task(&self, task: &Task) -> Culprit {
        // Another process may have the number by now.
        let Some(name) = process::name(self.root, task.pid).filter(|name| name.starts_with(&task.name)) else {
            return Culprit::Unknown;
        };
        match self.of_cgroup(&self.root.proc(&format!("{}/cgroup", task.pid)).unwrap_or_default()) {
            Culprit::Unknown => match block_devices::of_kernel_thread(self.root, &name) {
                Some(device) => Culprit::Device(self.device(&device)),
                None => Culprit::Unknown,
            },
            owner => owner,
        }
    }

    pub fn of_mount(&self, mount: &Mount) -> Device {
        let is_its_own = |entry: &&MountEntry| entry.source == mount.source && mount.paths.contains(&entry.path);
        let entries = self.table().iter().filter(is_its_own);
        let stack = Stack {
            paths: vec![mount.source.clone()],
            numbers: entries.map(|entry| entry.device.clone()).collect(),
        };
        devices::describe(self.snapshot, self.kubelet_root, self.table(), &stack)
    }

    fn table(&self) -> &[MountEntry] {
        let read = || mountinfo::parse(&self.root.proc("1/mountinfo").unwrap_or_default());
        self.table.get_or_init(read)
    }

    fn device(&self, name: &str) -> Device {
        let stack = block_devices::stack(self.root, name);
        devices::describe(self.snapshot, self.kubelet_root, self.table(), &stack)
    }

    fn of_cgroup(&self, text: &str) -> Culprit {
        match cgroup::membership(text) {
            Some(Membership::Pod { group, container }) => self.pod(cgroup::pod_uid(group), container),
            Some(Membership::Unit(unit)) => Culprit::Unit(unit.into()),
            None => Culprit::Unknown,
        }
    }

    fn pod(&self, uid: String, container: Option<&str>) -> Culprit {
        let runtime = self.snapshot.runtime.seen();
        let sandbox = || runtime?.sandboxes.iter().find(|sandbox| sandbox.pod.uid == uid);
        let known = self
            .snapshot
            .pod(&uid)
            .map(|pod| &pod.id)
            .or_else(|| Some(&sandbox()?.pod));
        let listed = |id: &str| Some(runtime?.containers.iter().find(|it| it.id == id)?.name.clone());
        let mut pod = known.cloned();
        let mut name = container.and_then(listed);
        // A container can be killed before the runtime was last asked.
        if (pod.is_none() || name.is_none())
            && let Some((logged, logged_name)) = container.and_then(|id| self.by_its_log(&uid, id))
        {
            (pod, name) = (Some(logged), Some(logged_name));
        }
        Culprit::Pod {
            pod: pod.unwrap_or(PodId {
                uid,
                ..PodId::default()
            }),
            container: name.or_else(|| Some(container?.get(..12)?.into())),
        }
    }

    /// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`.
    fn by_its_log(&self, uid: &str, id: &str) -> Option<(PodId, String)> {
        let end = format!("-{id}.log");
        let links = self.root.list("/var/log/containers").ok()?;
        let (name, rest) = links.iter().find_map(|link| link.strip_suffix(&end))?.split_once('_')?;
        let (namespace, container) = rest.split_once('_')?;
        let pod = PodId {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
        };
        Some((pod, container.into()))
    }
}
