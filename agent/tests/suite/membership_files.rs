//! The kubelet's kubeconfig, environment and cgroup, read from a node that is laid out in a directory.

use std::time::Duration;

use nodetend::config::HostOverrides;
use nodetend::host::{Layout, Root, membership};
use nodetend::model::{JoinFlags, Membership, Naming, Process};
use nodetend::parse::flags::{Flags, sourced};
use serde_json::json;
use tempfile::TempDir;

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const WITH_TOKEN: &str =
    "{clusters: [{name: c, cluster: {server: 'https://api.test:6443'}}], users: [{name: u, user: {token: PLANTED}}]}";

struct Machine(TempDir);

impl Machine {
    fn with(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = dir.path().join(&path[1..]);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        Self(dir)
    }

    fn open(&self) -> (Root, Layout) {
        let root = Root::new(self.0.path());
        let layout = Layout::detect(&root, &HostOverrides::default());
        (root, layout)
    }

    fn join_flags(&self, more: &str) -> JoinFlags {
        let (root, layout) = self.open();
        membership::join_flags(&root, &layout, &flags(more), KUBECONFIG)
    }

    /// Its kubelet has PID 7, and is older than every file.
    fn read(&self, more_flags: &str) -> Membership {
        let (root, layout) = self.open();
        let process = Process {
            pid: 7,
            ..Process::default()
        };
        let reading = membership::read(
            &root,
            &layout,
            &self.join_flags(more_flags),
            Some(&process),
            Duration::ZERO,
        );
        reading.unwrap().membership
    }
}

fn flags(more: &str) -> Flags {
    let words = format!("--kubeconfig={KUBECONFIG} {more}");
    Flags::parse(&sourced(words.split_whitespace(), "the unit"))
}

#[test]
fn a_damaged_kubeconfig_or_certificate_is_named() {
    let with_file = WITH_TOKEN.replace("token: PLANTED", &format!("client-certificate: {CERTIFICATE}"));
    let cases: [(&[_], _, _); 6] = [
        (&[], KUBECONFIG, "does not exist"),
        (&[(KUBECONFIG, "\n")], KUBECONFIG, "is empty"),
        (
            &[(KUBECONFIG, "users: [PLANTED")],
            KUBECONFIG,
            "is not a valid kubeconfig",
        ),
        (&[(KUBECONFIG, "kind: Config")], KUBECONFIG, "names no API server"),
        (&[(KUBECONFIG, &with_file)], CERTIFICATE, "does not exist"),
        (
            &[(KUBECONFIG, &with_file), (CERTIFICATE, "PLANTED")],
            CERTIFICATE,
            "holds no certificate",
        ),
    ];
    for (files, path, problem) in cases {
        let file = Machine::with(files).read("").unusable.unwrap();
        assert_eq!((file.path.as_str(), file.problem.as_str()), (path, problem));
    }
    assert_eq!(Machine::with(&[(KUBECONFIG, WITH_TOKEN)]).read("").unusable, None);
}

#[test]
fn a_bootstrap_kubeconfig_counts_only_while_the_other_is_of_no_use() {
    let flag = "--bootstrap-kubeconfig=/bootstrap.conf";
    let first = Machine::with(&[("/bootstrap.conf", WITH_TOKEN)]).read(flag);
    assert!(first.bootstrapping && first.kubeconfig == "/bootstrap.conf");
    let later = Machine::with(&[("/bootstrap.conf", WITH_TOKEN), (KUBECONFIG, WITH_TOKEN)]);
    assert!(!later.read(flag).bootstrapping);
}

#[test]
fn a_node_that_has_lost_only_its_kubeconfig_has_joined_and_one_that_was_reset_has_not() {
    let was_joined = |files: &[(&str, &str)]| {
        let machine = Machine::with(files);
        let (root, layout) = machine.open();
        membership::was_joined(&root, &layout, &flags("--config=/config.yaml"))
    };
    let pod = ("/var/lib/kubelet/pods/uid/etc-hosts", "");
    assert!(was_joined(&[("/config.yaml", ""), pod]));
    assert!(was_joined(&[("/config.yaml", ""), (CERTIFICATE, "")]));
    assert!(!was_joined(&[("/config.yaml", "")]));
    assert!(!was_joined(&[pod]));
}

#[test]
fn a_proxy_is_shown_without_its_password() {
    let environment = (
        "/proc/7/environ",
        "A=b\0https_proxy=http://me:PLANTED@proxy.test:3128/\0",
    );
    let membership = Machine::with(&[(KUBECONFIG, WITH_TOKEN), environment]).read("");
    assert!(!json!(membership).to_string().contains("PLANTED"));
    assert_eq!(membership.proxy.unwrap().address, "proxy.test:3128");
}

#[test]
fn the_name_comes_from_where_the_kubelet_takes_it() {
    let machine = Machine::with(&[("/proc/sys/kernel/hostname", "Worker-1\n")]);
    assert_eq!(
        machine.read("--cloud-provider=external").name_at_start.unwrap(),
        "worker-1"
    );
    assert_eq!(machine.read("--hostname-override=N7").name_at_start.unwrap(), "n7");
    assert_eq!(machine.join_flags("--cloud-provider=aws").naming, Naming::Other);
}

#[test]
fn the_name_after_a_reboot_is_known_only_if_nothing_else_names_the_machine() {
    let name = |files: &[(&str, &str)]| Machine::with(files).read("").name_at_boot;
    let named = ("/etc/hostname", "# ours\n Worker-1\r\n");
    let lease = ("/run/systemd/netif/leases/2", "");
    assert_eq!(name(&[named]).unwrap(), "worker-1");
    assert_eq!(name(&[named, lease]).unwrap(), "worker-1");
    assert_eq!(name(&[]).unwrap(), "");
    assert_eq!(name(&[lease]), None);
    assert_eq!(name(&[named, ("/run/cloud-init/result.json", "")]), None);
    assert_eq!(name(&[("/etc/hostname", "node-????")]), None);
    assert_eq!(
        Machine::with(&[named]).read("--hostname-override=n7").name_at_boot,
        None
    );
}

#[test]
fn a_stopped_process_and_a_frozen_cgroup_are_seen() {
    let stat = |state: &str| format!("7 (kubelet) {state}{}", " 0".repeat(50));
    let frozen = |state: &str, events: &str| {
        let files = [
            ("/proc/7/stat", stat(state)),
            ("/proc/7/cgroup", "0::/k.service\n".into()),
            ("/sys/fs/cgroup/k.service/cgroup.events", events.into()),
        ];
        let files = files.each_ref().map(|(path, content)| (*path, content.as_str()));
        Machine::with(&files).read("").frozen
    };
    assert_eq!(frozen("S", "populated 1\nfrozen 0\n"), None);
    assert_eq!(frozen("T", "").unwrap(), "stopped by a signal");
    assert!(
        frozen("S", "populated 1\nfrozen 1\n")
            .unwrap()
            .ends_with("/sys/fs/cgroup/k.service")
    );
}
