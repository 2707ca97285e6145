//! The kernel's faults, from its lines and from a copy of /proc and /sys to the findings.

mod checks;
mod lines;
mod tasks;

use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use nodetend::host::Root;
use nodetend::host::culprits::Culprits;
use nodetend::model::{Kernel, Mount, MountState, Observed, Pod, PodId};
use nodetend::parse::kernel_faults::{FaultReader, Found};
use tempfile::TempDir;

use crate::fixture::Case;

const UID: &str = "0b8e2c1a-6f0d-4c57-9d1e-3a5b7c9d1e2f";
const KUBELET: &str = "/var/lib/kubelet";

fn pod_cgroup() -> String {
    let uid = UID.replace('-', "_");
    format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice")
}

fn container_cgroup() -> String {
    format!("{}/cri-containerd-{}.scope", pod_cgroup(), "c".repeat(64))
}

fn volume_path() -> String {
    format!("{KUBELET}/pods/{UID}/volumes/kubernetes.io~csi/pvc-7/mount")
}

/// The system is on sda1, and the pod shop/db has sdb. sdc is a disk of the node, and sdd is not mounted.
struct Machine {
    dir: TempDir,
    case: Case,
    reader: FaultReader,
}

impl Machine {
    fn new() -> Self {
        let mut case = Case::healthy();
        case.0.kernel = Observed::Seen(Arc::new(Kernel {
            blocked: Observed::Seen(Vec::new()),
            ..Kernel::default()
        }));
        case.pods().push(Pod {
            id: PodId {
                namespace: "shop".into(),
                name: "db".into(),
                uid: UID.into(),
            },
            phase: "Running".into(),
            ..Pod::default()
        });
        let machine = Self {
            dir: tempfile::tempdir().unwrap(),
            case,
            reader: FaultReader::default(),
        };
        machine.write(&format!("var/log/containers/db_shop_app-{}.log", "c".repeat(64)), "");
        machine.write("sys/class/block/sda/sda1/partition", "1");
        for (name, number) in [("sda", 0), ("sda1", 1), ("sdb", 16), ("sdc", 32), ("sdd", 48)] {
            machine.write(&format!("sys/class/block/{name}/dev"), &format!("8:{number}\n"));
        }
        std::fs::create_dir_all(machine.dir.path().join("sys/dev/block")).unwrap();
        symlink("../../class/block/sdb", machine.dir.path().join("sys/dev/block/8:16")).unwrap();
        machine.mount(&[]);
        machine
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.dir.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Each is a device's number, the directory of it that is mounted, and the mount point.
    fn mount(&self, more: &[&str]) {
        let usual = [
            "8:1 / /".to_owned(),
            format!("8:1 /srv/a {KUBELET}/pods/{UID}/volumes/kubernetes.io~local-volume/a"),
            format!("8:16 / {KUBELET}/plugins/kubernetes.io/csi/disk/0a/globalmount"),
            format!("8:16 / {}", volume_path()),
            "8:32 / /data".to_owned(),
            format!("8:32 /b {KUBELET}/pods/{UID}/volumes/kubernetes.io~local-volume/b"),
        ];
        let line = |mount: &str| format!("2 1 {mount} rw - ext4 disk{} rw\n", mount.split(' ').next().unwrap());
        let all = usual.iter().map(String::as_str).chain(more.iter().copied());
        self.write("proc/1/mountinfo", &all.map(line).collect::<String>());
    }

    fn root(&self) -> Root {
        Root::new(self.dir.path())
    }

    fn kernel(&mut self) -> &mut Kernel {
        Arc::make_mut(self.case.0.kernel.seen_mut().unwrap())
    }

    fn logged(&mut self, seconds_ago: u32, lines: &[&str]) {
        let at = self.case.ago(seconds_ago.into());
        let (root, snapshot) = (self.root(), self.case.0.clone());
        for line in lines {
            let found = self
                .reader
                .read(Duration::from_secs((100_000 - seconds_ago).into()), line);
            let log = &mut self.kernel().log;
            match found {
                Some(Found::Report(report) | Found::HungTask(report, _)) => drop(log.add(report, at, 1)),
                Some(Found::OopsIn(task)) => log.add_to_oops(Some(task), None),
                Some(Found::OopsAt(function)) => log.add_to_oops(None, Some(&function)),
                None => {}
            }
        }
        let culprits = Culprits::new(&root, &snapshot, KUBELET);
        for happening in &mut self.kernel().log.happenings {
            happening.owner = Some(culprits.of_report(&happening.report));
        }
    }

    fn turn_read_only(&mut self, number: &str, path: &str) {
        let mount = Mount {
            source: format!("disk{number}"),
            fs_type: "ext4".into(),
            paths: vec![path.into()],
            state: MountState::ReadOnly,
        };
        let device = Culprits::new(&self.root(), &self.case.0, KUBELET).of_mount(&mount);
        self.kernel().failed.insert(mount.source.clone(), device);
        self.case.0.mounts = Observed::Seen(vec![mount]);
    }

    fn events(&self) -> Vec<String> {
        let occurrences = nodetend::policy::assess(&self.case.0).occurrences;
        occurrences.into_iter().map(|occurrence| occurrence.summary).collect()
    }
}
