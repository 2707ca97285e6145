//! The way back from a restart or a reboot, on a node that is laid out in a directory.

mod of_kubelet;
mod of_machine;
mod of_runtime;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

use nodetend::config::HostOverrides;
use nodetend::host::kubelet_settings::Baseline;
use nodetend::host::runtime_start::{self, Known};
use nodetend::host::{Layout, Root, boot, kubelet, machine};
use nodetend::model::{BadFile, Finding, Grade, NextStart, Observed, Runtime, RuntimeSettings, Severity, Status};
use nodetend::parse::bolt;
use nodetend::parse::mountinfo::{self, MountEntry};

use crate::distributions::lay_out_kubeadm;
use crate::fixture::Case;

const CHECK: &str = "kubelet.next-start";
const CONFIG: &str = "/etc/containerd/config.toml";
const UNIT: &str = "/usr/lib/systemd/system/containerd.service";
const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const DATABASE: &str = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db";
const MOUNTS: &str = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n";

struct Machine(tempfile::TempDir);

impl Machine {
    /// Its kubelet is younger than every file, and its containerd is not running.
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        lay_out_kubeadm(machine.0.path());
        machine.write(
            UNIT,
            "[Service]\nExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/bin/containerd\n",
        );
        machine.program("/usr/bin/containerd", smallest_program());
        machine.write("/dev/null", "");
        machine.write("/run/systemd/system/none", "");
        for unit in ["containerd", "kubelet"] {
            machine.write(
                &format!("/etc/systemd/system/multi-user.target.wants/{unit}.service"),
                "",
            );
        }
        machine
    }

    fn place(&self, path: &str) -> PathBuf {
        let place = self.0.path().join(&path[1..]);
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.place(path), content).unwrap();
        self
    }

    fn program(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        self.write(path, content);
        std::fs::set_permissions(self.place(path), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    fn remove(&self, path: &str) -> &Self {
        std::fs::remove_file(self.place(path)).unwrap();
        self
    }

    /// Makes the kubelet older than every file.
    fn age(&self) -> &Self {
        self.program("/usr/bin/kubelet", smallest_program());
        self.write("/proc/uptime", "5000.00 0")
    }

    fn root(&self) -> Root {
        Root::new(self.0.path())
    }

    fn mounts(&self) -> Vec<MountEntry> {
        mountinfo::parse(&self.root().proc("1/mountinfo").unwrap())
    }

    fn layout(&self) -> Layout {
        Layout::detect(&self.root(), &HostOverrides::default())
    }

    fn kubelet(&self, baseline: Option<Baseline>) -> kubelet::Reading {
        kubelet::read(
            &self.root(),
            &self.layout(),
            &self.mounts(),
            None,
            baseline,
            Duration::ZERO,
        )
        .unwrap()
    }

    fn next(&self) -> NextStart {
        self.kubelet(None).kubelet.next.need().unwrap().clone()
    }

    fn runtime(&self) -> runtime_start::Reading {
        self.runtime_answering_as(None)
    }

    fn runtime_answering_as(&self, version: Option<&str>) -> runtime_start::Reading {
        let runtime = version.map(|version| Runtime {
            version: version.into(),
            ..Runtime::default()
        });
        let known = Known {
            socket: "/var/run/containerd/containerd.sock",
            listener: None,
            major_version: runtime.as_ref().and_then(Runtime::major_version),
            mount_table: &self.mounts(),
        };
        runtime_start::read(&self.root(), &known).unwrap()
    }

    fn dumped(&self, output: &str) -> Result<RuntimeSettings, BadFile> {
        self.runtime().question.unwrap().judge(&self.root(), output).unwrap()
    }

    fn boot(&self) -> boot::Reading {
        let known = boot::Known {
            kubelet_unit: Some("kubelet.service".into()),
            runtime_unit: Some("containerd.service".into()),
            data_dirs: vec!["/var/lib/kubelet".into()],
            protects_kernel_defaults: self.next().protects_kernel_defaults,
        };
        boot::read(&self.root(), &self.mounts(), &known)
    }

    /// The healthy node, with this machine's runtime files and boot.
    fn case(&self) -> Case {
        let mut case = Case::healthy();
        case.0.runtime_start = Observed::Seen(self.runtime().start);
        case.0.boot = Observed::Seen(self.boot().boot);
        case.host().boot_sysctls = machine::read(&self.root(), &self.layout(), "").boot_sysctls;
        case
    }

    #[track_caller]
    fn finds(&self, text: &str) -> Finding {
        self.case().finds(CHECK, text)
    }

    #[track_caller]
    fn is_fine(&self) {
        assert_eq!(self.case().result(CHECK).findings, []);
    }

    #[track_caller]
    fn stops_kubelet(&self, text: &str) {
        let bad: Vec<_> = self
            .next()
            .bad_files
            .iter()
            .map(|bad| format!("{}: {}", bad.path, bad.problem))
            .collect();
        assert!(bad.len() == 1 && bad[0].contains(text), "{bad:?}");
    }
}

/// The headers of a static 32-bit program with one empty segment.
fn smallest_program() -> Vec<u8> {
    let mut file = b"\x7fELF\x01\x01\x01".to_vec();
    file.resize(84, 0);
    for (at, value) in [(16, 2), (20, 1), (28, 52), (40, 52), (42, 32), (44, 1), (52, 1)] {
        file[at] = value;
    }
    file
}

/// Four pages, of which the first two are headers.
pub fn database() -> Vec<u8> {
    let mut fields = [0xED0C_DAED_u32, 2, 4096, 0].map(u32::to_ne_bytes).concat();
    fields.extend([3_u64, 0, 2, 4, 1].map(u64::to_ne_bytes).concat());
    fields.extend(bolt::checksum(&fields).to_ne_bytes());
    let mut file = vec![0; 4 * 4096];
    for page in [0, 4096] {
        file[page + 16..page + bolt::HEADER_BYTES].copy_from_slice(&fields);
    }
    file
}
