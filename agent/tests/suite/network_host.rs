//! Reading flanneld and the CNI's files from a node that is a temporary directory.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use nodetend::config::HostOverrides;
use nodetend::host::{Layout, Root, cni, flanneld};
use nodetend::model::{FlannelFiles, Flanneld, Snapshot};
use serde_json::json;
use tempfile::TempDir;

use crate::fixture::Case;

const FLANNELD: &str = "/opt/bin/flanneld";
const NET_CONF: &str = "/etc/kube-flannel/net-conf.json";

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn root(&self) -> Root {
        Root::new(self.0.path())
    }

    fn place(&self, path: &str) -> PathBuf {
        let place = self.root().at(path);
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn write(&self, path: &str, content: &str) {
        fs::write(self.place(path), content).unwrap();
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.place(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// A flanneld.service whose process has started after all of its files were written.
    fn with_flanneld() -> Self {
        let machine = Self::new();
        machine.write(FLANNELD, "");
        machine.chmod(FLANNELD, 0o755);
        machine.write(
            "/etc/systemd/system/flanneld.service",
            "[Service]\nExecStart=/opt/bin/flanneld\n",
        );
        machine.write(NET_CONF, r#"{"Network": "10.244.0.0/16"}"#);
        machine.write("/proc/uptime", "0.00 0.00\n");
        machine.write("/proc/7/comm", "flanneld\n");
        machine.write("/proc/7/status", "Name:\tflanneld\nUid:\t0\t0\t0\t0\n");
        machine.write("/proc/7/stat", &format!("7 (flanneld) S{}\n", " 0".repeat(49)));
        machine.write("/proc/7/cmdline", "/opt/bin/flanneld\0--kube-subnet-mgr\0");
        machine.write("/proc/7/cgroup", "0::/system.slice/flanneld.service\n");
        symlink(machine.0.path(), machine.place("/proc/7/root")).unwrap();
        symlink(machine.place(FLANNELD), machine.place("/proc/7/exe")).unwrap();
        machine
    }

    fn flanneld(&self) -> Flanneld {
        flanneld::read(&self.root(), &Snapshot::default(), &mut None).unwrap()
    }

    fn flannel_files(&self) -> FlannelFiles {
        self.flanneld().files.need().unwrap().clone()
    }
}

#[test]
fn flannelds_program_is_seen_to_lose_its_mode_to_be_replaced_and_to_go() {
    let machine = Machine::with_flanneld();
    let intact = FlannelFiles {
        program: FLANNELD.into(),
        executable: true,
        networks: vec!["10.244.0.0/16".parse().unwrap()],
        ..FlannelFiles::default()
    };
    assert_eq!(machine.flannel_files(), intact);

    machine.chmod(FLANNELD, 0o644);
    assert!(!machine.flannel_files().executable);

    fs::remove_file(machine.place(FLANNELD)).unwrap();
    assert_eq!(machine.flannel_files().missing, [FLANNELD]);

    machine.write("/opt/bin/flanneld-0.27", "");
    symlink("flanneld-0.27", machine.place(FLANNELD)).unwrap();
    assert_eq!(machine.flannel_files().changed, [FLANNELD]);
}

#[test]
fn files_that_are_newer_than_flanneld_are_changes() {
    let machine = Machine::with_flanneld();
    machine.write("/proc/uptime", "3600.00 0.00\n");
    let changed = [NET_CONF, "/etc/systemd/system/flanneld.service"];
    assert_eq!(machine.flannel_files().changed, changed);
}

#[test]
fn the_default_net_conf_is_needed_unless_the_config_is_in_etcd() {
    let machine = Machine::with_flanneld();
    fs::remove_file(machine.place(NET_CONF)).unwrap();
    assert_eq!(machine.flannel_files().missing, [NET_CONF]);
    machine.write("/proc/7/cmdline", "/opt/bin/flanneld\0");
    assert_eq!(machine.flannel_files().missing, [""; 0]);
}

#[test]
fn the_network_of_a_family_that_is_not_enabled_does_not_count() {
    let machine = Machine::with_flanneld();
    let cases = [
        (json!({}), vec!["10.244.0.0/16"]),
        (json!({"enableIPv6": true}), vec!["10.244.0.0/16", "fd00::/56"]),
        (json!({"EnableIPv4": false, "EnableIPv6": true}), vec!["fd00::/56"]),
    ];
    for (mut config, expected) in cases {
        config["Network"] = "10.244.0.0/16".into();
        config["IPv6Network"] = "fd00::/56".into();
        machine.write(NET_CONF, &config.to_string());
        assert_eq!(json!(machine.flannel_files().networks), json!(expected), "{config}");
    }
}

#[test]
fn flanneld_follows_the_default_route_unless_its_uplink_is_named() {
    let machine = Machine::with_flanneld();
    assert!(machine.flanneld().follows_default_route);
    for flag in [
        "--iface=eth1",
        "-iface-regex=^en",
        "--iface-can-reach=192.0.2.1",
        "--public-ip=192.0.2.7",
    ] {
        machine.write("/proc/7/cmdline", &format!("/opt/bin/flanneld\0{flag}\0"));
        assert!(!machine.flanneld().follows_default_route, "{flag}");
    }
    machine.write("/proc/7/cmdline", "/opt/bin/flanneld\0");
    machine.write("/proc/7/environ", "FLANNELD_IFACE=\0");
    assert!(machine.flanneld().follows_default_route);
    machine.write("/proc/7/environ", "FLANNELD_IFACE=eth1\0");
    assert!(!machine.flanneld().follows_default_route);
}

#[test]
fn a_staged_k3s_and_its_new_config_are_changes() {
    let machine = Machine::new();
    machine.write("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "");
    machine.write("/usr/local/bin/k3s", "");
    machine.write("/etc/rancher/k3s/config.yaml", "");
    machine.write(
        "/etc/systemd/system/k3s.service",
        "[Service]\nExecStart=/usr/local/bin/k3s server\n",
    );
    let mut case = Case::healthy();
    case.kubelet().process.as_mut().unwrap().started_at = jiff::Timestamp::UNIX_EPOCH;
    let pid = case.kubelet().process.as_ref().unwrap().pid;
    let unit = case.0.unit.seen_mut().unwrap();
    unit.name = "k3s.service".into();
    unit.program = "/usr/local/bin/k3s".into();
    unit.main_pid = pid;
    let overrides = serde_json::from_value(json!({"distribution": "k3s"})).unwrap();
    let layout = Layout::detect(&machine.root(), &overrides);
    let found = flanneld::inside_k3s(&machine.root(), &layout, &case.0, true).unwrap();
    let changed = [
        "/usr/local/bin/k3s",
        "/etc/rancher/k3s/config.yaml",
        "/etc/systemd/system/k3s.service",
    ];
    assert_eq!(found.files.need().unwrap().changed, changed);
}

#[test]
fn a_plugin_that_is_in_none_of_containerds_directories_is_named() {
    let machine = Machine::new();
    let config = json!({"name": "cbr0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]});
    machine.write("/etc/cni/net.d/10-flannel.conflist", &config.to_string());
    machine.write("/usr/lib/cni/portmap", "");
    machine.write("/opt/cni/bin/flannel", "");
    let judged = |dirs: &[&str]| {
        let mut case = Case::healthy();
        case.runtime().cni_plugin_dirs = dirs.iter().map(ToString::to_string).collect();
        let runtime = case.runtime().clone();
        let root = machine.root();
        let layout = Layout::detect(&root, &HostOverrides::default());
        let read = cni::read(
            &root,
            &layout,
            &case.0,
            Some(&runtime),
            &mut cni::LastReading::default(),
        );
        case.cni().unusable = read.unwrap().unusable;
        case
    };
    judged(&["/usr/lib/cni", "/opt/cni/bin/"]).assert_quiet();
    let finding = judged(&["/usr/lib/cni"]).finds("network.cni-config", "its plugin flannel is not in /usr/lib/cni");
    assert!(finding.fix[0].contains("bin_dirs"));
}
