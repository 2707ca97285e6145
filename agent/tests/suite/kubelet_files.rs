//! How the kubelet's files are read, from a node that is laid out in a directory.

mod rollback;

use std::time::Duration;

use nodetend::config::HostOverrides;
use nodetend::host::kubelet::{self, Reading};
use nodetend::host::kubelet_settings::Baseline;
use nodetend::host::{Layout, Root, runtime_files};
use nodetend::model::{Amount, Kubelet, NextStart, Observed};
use nodetend::parse::mountinfo;
use tempfile::TempDir;

use crate::distributions::{lay_out_k3s, lay_out_kubeadm};
use crate::fixture::Case;

const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-more.conf";
const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const KIND: &str = "kind: KubeletConfiguration\n";

struct Machine(TempDir);

impl Machine {
    fn new(lay_out: fn(&std::path::Path)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        lay_out(dir.path());
        Self(dir)
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.0.path().join(&path[1..]);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Makes the kubelet's process older than every file. As it is laid out, it is younger.
    fn age_the_process(&self) {
        self.write("/proc/uptime", "5000.00 0");
    }

    fn layout(&self) -> Layout {
        Layout::detect(&Root::new(self.0.path()), &HostOverrides::default())
    }

    fn read(&self, baseline: Option<Baseline>) -> Reading {
        let root = Root::new(self.0.path());
        let mount_table = mountinfo::parse(&root.proc("1/mountinfo").unwrap_or_default());
        kubelet::read(&root, &self.layout(), &mount_table, None, baseline, Duration::ZERO).unwrap()
    }

    fn kubelet(&self) -> Kubelet {
        self.read(None).kubelet
    }

    fn next(&self) -> NextStart {
        self.kubelet().next.need().unwrap().clone()
    }

    fn bad_files(&self) -> Vec<String> {
        self.next().bad_files.into_iter().map(|bad| bad.path).collect()
    }
}

fn nested_aliases() -> String {
    let mut lines = vec!["a0: &a0 [x]".to_owned()];
    for level in 1..=12 {
        let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
        lines.push(format!("a{level}: &a{level} [{aliases}]"));
    }
    lines.join("\n")
}

#[test]
fn changed_settings_are_named_and_a_comment_is_no_change() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write(CONFIG, &format!("{KIND}port: 1\nmaxPods: 9\n"));
    let baseline = machine.read(None).baseline;
    machine.age_the_process();
    let change = || {
        machine
            .read(baseline.clone())
            .kubelet
            .next
            .need()
            .unwrap()
            .config_change
            .clone()
    };
    machine.write(CONFIG, &format!("{KIND}maxPods: 9 # fewer\nport: 1\n"));
    assert_eq!(change(), None);
    machine.write(CONFIG, &format!("{KIND}maxPods: 9\ncgroupRoot: /k\n"));
    assert_eq!(change().unwrap().settings, ["cgroupRoot", "port"]);
}

#[test]
fn a_flag_that_moves_into_the_config_is_a_change_only_with_another_value() {
    let changed_flags = |flag: &str, setting: &str| {
        let machine = Machine::new(lay_out_kubeadm);
        machine.write(
            "/proc/70/cmdline",
            &format!("/usr/bin/kubelet\0--config={CONFIG}\0{flag}"),
        );
        machine.write(CONFIG, &format!("{KIND}{setting}\n"));
        machine.next().changed_flags.len()
    };
    let flag = "--container-runtime-endpoint=unix:///a.sock";
    assert_eq!(changed_flags(flag, "containerRuntimeEndpoint: unix:///a.sock"), 0);
    assert_eq!(changed_flags(flag, "containerRuntimeEndpoint: unix:///b.sock"), 1);
    assert_eq!(changed_flags(flag, ""), 1);
    assert_eq!(changed_flags("--max-pods=9", "maxPods: 9"), 0);
    assert_eq!(changed_flags("--root-dir=/data", "rootDir: /data"), 1);
}

#[test]
fn a_kubeadm_upgrade_shows_in_a_backup_that_is_newer_than_the_kubelet() {
    let backup = "/etc/kubernetes/tmp/kubeadm-kubelet-config842478333/config.yaml";
    let restarted_since = Machine::new(lay_out_kubeadm);
    restarted_since.write(backup, KIND);
    assert_eq!(restarted_since.next().kubeadm_upgraded_at, None);

    let machine = Machine::new(lay_out_kubeadm);
    machine.age_the_process();
    machine.write("/etc/kubernetes/tmp/kubeadm-upgrade-dryrun1/config.yaml", KIND);
    std::fs::create_dir(machine.0.path().join("etc/kubernetes/tmp/kubeadm-kubelet-config1")).unwrap();
    assert_eq!(machine.next().kubeadm_upgraded_at, None);
    machine.write(backup, KIND);
    assert!(machine.next().kubeadm_upgraded_at.is_some());

    // Like `chmod -R`, this changes the inode of an old backup and not its content.
    let file = std::fs::File::open(machine.0.path().join(&backup[1..])).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(machine.next().kubeadm_upgraded_at, None);
}

#[test]
fn a_deliberately_read_only_mount_is_seen() {
    let machine = Machine::new(lay_out_kubeadm);
    let read_only = || machine.kubelet().directories[0].room.need().unwrap().read_only;
    assert!(!read_only());
    machine.write(
        "/proc/1/mountinfo",
        "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 8:2 / /var ro - ext4 /dev/b ro\n",
    );
    assert!(read_only());
}

#[test]
fn hooks_directives_and_variables_count_as_tried_only_if_older_than_the_process() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write("/bin/prepare", "");
    let lines =
        "ExecStartPre=-/bin/mkdir -p /x\nExecStartPre=/bin/prepare\nRestart=always\nUser=k\nEnvironment=PROXY=p";
    machine.write(DROP_IN, &format!("[Service]\n{lines}\n"));
    let next = machine.next();
    assert!(next.hooks.len() == 1 && next.hooks[0].ran_before, "{:?}", next.hooks);
    assert_eq!(next.untried_directives, []);

    machine.age_the_process();
    let next = machine.next();
    assert!(!next.hooks[0].ran_before);
    let names: Vec<_> = next
        .untried_directives
        .iter()
        .map(|directive| &directive.value)
        .collect();
    assert_eq!(names, ["User", "PROXY"]);
}

#[test]
fn a_checkpoint_that_the_unit_deletes_is_ignored_and_a_damaged_one_is_not() {
    let machine = Machine::new(lay_out_kubeadm);
    let checkpoint = "/var/lib/kubelet/cpu_manager_state";
    machine.write(checkpoint, r#"{"policyName": "static"}"#);
    assert_eq!(machine.next().cpu_checkpoint.unwrap().value, "static");
    machine.write(checkpoint, "");
    assert_eq!(machine.bad_files(), [checkpoint]);

    machine.write(checkpoint, r#"{"policyName": "static"}"#);
    machine.write(DROP_IN, &format!("[Service]\nExecStartPre=/bin/rm -f {checkpoint}\n"));
    assert_eq!(machine.next().cpu_checkpoint, None);
}

#[test]
fn a_sysctl_that_the_kubelet_may_not_set_stops_its_next_start() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write("/proc/sys/kernel/panic", "0\n");
    machine.write("/proc/sys/vm/overcommit_memory", "1\n");
    assert_eq!(machine.bad_files(), [""; 0]);
    machine.write(CONFIG, &format!("{KIND}protectKernelDefaults: true\n"));
    assert_eq!(machine.bad_files(), ["/proc/sys/kernel/panic"]);
}

#[test]
fn nested_aliases_in_any_file_are_unknown_and_no_fault() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write(CONFIG, &format!("{KIND}{}", nested_aliases()));
    machine.write("/etc/kubernetes/kubelet.conf", &nested_aliases());
    let kubelet = machine.kubelet();
    assert!(kubelet.settings.need().unwrap_err().reason().contains("aliases"));
    assert!(kubelet.certificates.need().unwrap_err().reason().contains("aliases"));
    assert_eq!(machine.bad_files(), [""; 0]);

    let machine = Machine::new(lay_out_k3s);
    machine.write(K3S_CONFIG, &nested_aliases());
    assert!(
        machine
            .kubelet()
            .settings
            .need()
            .unwrap_err()
            .reason()
            .contains("aliases")
    );
}

#[test]
fn a_running_kubeadm_kubelet_outranks_a_stopped_distribution() {
    for marker in [
        "/var/lib/rancher/k3s/agent/x",
        "/var/lib/rancher/rke2/agent/x",
        "/var/snap/microk8s/current/args/kubelet",
    ] {
        let machine = Machine::new(lay_out_kubeadm);
        machine.write(marker, "");
        assert_eq!(machine.layout().distribution.name, "kubeadm", "{marker}");
    }
    let machine = Machine::new(lay_out_k3s);
    machine.write("/etc/kubernetes/kubelet.conf", "");
    machine.write("/etc/systemd/system/multi-user.target.wants/kubelet.service", "");
    assert_eq!(machine.layout().distribution.name, "k3s");
}

#[test]
fn k3s_gives_its_kubelet_copies_of_the_config_that_it_is_pointed_at() {
    let machine = Machine::new(lay_out_k3s);
    let copies = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";
    let own = format!("{KIND}maxPods: 7\n");
    machine.write(
        &format!("{copies}/00-k3s-defaults.conf"),
        &format!("{KIND}evictionHard: {{nodefs.available: 5%}}"),
    );
    machine.write(&format!("{copies}/10-cli-config.conf"), &own);
    machine.write("/etc/k.yaml", &own);
    machine.write("/etc/k.d/none", "");
    machine.write(K3S_CONFIG, "kubelet-arg: [config=/etc/k.yaml, config-dir=/etc/k.d]");
    let settings = machine.kubelet().settings.need().unwrap().clone();
    assert_eq!(settings.max_pods, 7);
    assert_eq!(
        settings.eviction_hard,
        [("nodefs.available".to_owned(), Amount::Percent(5.0))].into()
    );
}

#[test]
fn k3s_is_found_in_a_data_directory_of_its_own() {
    let in_config = (K3S_CONFIG, "data-dir: /data/");
    let in_unit = (
        "/etc/systemd/system/k3s.service",
        "[Service]\nExecStart=/usr/local/bin/k3s server -d /data",
    );
    for (file, content) in [in_config, in_unit] {
        let machine = Machine::new(lay_out_k3s);
        std::fs::rename(
            machine.0.path().join("var/lib/rancher/k3s"),
            machine.0.path().join("data"),
        )
        .unwrap();
        machine.write(file, content);
        let reading = machine.read(None);
        assert_eq!(reading.kubeconfig, "/data/agent/kubelet.kubeconfig");
        assert!(reading.kubelet.joined && reading.kubelet.process.is_some());
    }
}

#[test]
fn like_the_kubelet_a_link_to_the_drop_ins_is_followed_only_with_a_slash() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write("/real/pods.conf", &format!("{KIND}maxPods: 7\n"));
    std::os::unix::fs::symlink("/real", machine.0.path().join("link")).unwrap();
    for (dir, max_pods) in [("/real", 7), ("/link/", 7), ("/link", 110)] {
        machine.write(
            DROP_IN,
            &format!("[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config-dir={dir}\n"),
        );
        assert_eq!(machine.next().settings.unwrap().max_pods, max_pods, "{dir}");
    }
}

#[test]
fn each_name_under_which_containerd_switches_cri_off_is_known() {
    let machine = Machine::new(lay_out_kubeadm);
    let disables_cri = |plugin: &str| {
        machine.write(
            "/etc/containerd/config.toml",
            &format!("disabled_plugins = ['{plugin}']"),
        );
        runtime_files::disabled_in(&Root::new(machine.0.path()), &machine.layout()).is_some()
    };
    assert!(disables_cri("cri"));
    assert!(disables_cri("io.containerd.grpc.v1.cri"));
    assert!(disables_cri("io.containerd.cri.v1.runtime"));
    assert!(disables_cri("io.containerd.cri.v1.images"));
    assert!(!disables_cri("io.containerd.snapshotter.v1.zfs"));
}

#[test]
fn a_certificate_that_the_kubeconfig_names_has_to_exist() {
    let machine = Machine::new(lay_out_kubeadm);
    let command = "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf";
    machine.write(DROP_IN, &format!("[Service]\nExecStart=\nExecStart={command}\n"));
    let certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let user = format!("{{client-certificate: {certificate}, client-key: {certificate}}}");
    machine.write(
        "/etc/kubernetes/kubelet.conf",
        &format!("users: [{{name: node, user: {user}}}]"),
    );
    assert_eq!(machine.bad_files(), [certificate]);
    machine.write(certificate, "");
    assert_eq!(machine.bad_files(), [""; 0]);
}

#[test]
fn a_kubelet_that_is_ending_has_not_lost_its_settings() {
    let machine = Machine::new(lay_out_kubeadm);
    let before = machine.kubelet();
    machine.write("/proc/70/cmdline", "");
    let ending = machine.kubelet();
    assert_eq!(ending.process, None);
    for group in ["kubelet config", "kubelet config files"] {
        assert!(!before.tracked[group].is_empty());
        assert_eq!(ending.tracked[group], before.tracked[group]);
    }
}

const ENVIRONMENT_FILE: &str = "/etc/default/kubelet";
const RESTART_PENDING: &str = "kubelet.restart-pending";

/// A kubelet that was started with the `[Service]` lines `directives`, the variables `environment` and `--v=2`.
fn start_kubelet(directives: &str, environment: &str) -> Machine {
    let machine = Machine::new(lay_out_kubeadm);
    let command = format!("/usr/bin/kubelet --config={CONFIG}");
    machine.write(
        "/etc/systemd/system/kubelet.service",
        &format!("[Service]\nEnvironmentFile=-{ENVIRONMENT_FILE}\nExecStart={command} $KUBELET_EXTRA_ARGS\n"),
    );
    machine.write(DROP_IN, &format!("[Service]\n{directives}\n"));
    machine.write(ENVIRONMENT_FILE, &format!("KUBELET_EXTRA_ARGS=--v=2\n{environment}\n"));
    machine.write("/proc/70/cmdline", &format!("{command} --v=2").replace(' ', "\0"));
    machine.write("/proc/70/environ", &format!("PATH=/bin\0{environment}\0"));
    machine
}

/// Applies `edits` after the kubelet's start, and returns a healthy node that has the resulting pending changes.
fn edit_files(machine: &Machine, baseline: Option<Baseline>, edits: &[(&str, &str)]) -> Case {
    machine.age_the_process();
    for (path, content) in edits {
        machine.write(path, content);
    }
    let mut next = machine.read(baseline).kubelet.next.need().unwrap().clone();
    let mut case = Case::healthy();
    let healthy = case.kubelet().next.need().unwrap().clone();
    next.settings = healthy.settings;
    next.bad_files.clear();
    next.untried_files.clear();
    next.changed_at = case.ago(3600);
    *case.kubelet().next.seen_mut().unwrap() = next;
    case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
    case
}

#[test]
fn a_changed_variable_is_named_without_its_value_and_blocks_the_restart() {
    let proxy = "HTTPS_PROXY=http://bob:PLANTED@proxy:3128";
    for (before, after) in [("", proxy), (proxy, ""), ("HTTPS_PROXY=http://other", proxy)] {
        let machine = start_kubelet("", before);
        let baseline = machine.read(None).baseline;
        let content = format!("KUBELET_EXTRA_ARGS=--v=3\n{after}\n");
        let case = edit_files(&machine, baseline, &[(ENVIRONMENT_FILE, &content)]);
        let finding = case.finds(RESTART_PENDING, "HTTPS_PROXY");
        assert!(finding.summary.contains("--v 2 to 3"), "{}", finding.summary);
        assert!(finding.plan.unwrap().blocked.unwrap().contains("HTTPS_PROXY"));
        assert!(!serde_json::to_string(&case.0).unwrap().contains("PLANTED"));
    }
}

#[test]
fn a_changed_directive_is_named_and_blocks_the_restart() {
    for (before, after) in [("", "TasksMax=5"), ("TasksMax=500", ""), ("TasksMax=500", "TasksMax=5")] {
        let machine = start_kubelet(before, "");
        let baseline = machine.read(None).baseline;
        let case = edit_files(&machine, baseline, &[(DROP_IN, &format!("[Service]\n{after}\n"))]);
        let plan = case.finds(RESTART_PENDING, "TasksMax").plan.unwrap();
        assert!(plan.blocked.unwrap().contains("TasksMax"));
    }
}

#[test]
fn a_restart_is_blocked_only_if_the_last_working_settings_are_unknown() {
    let proxy = "HTTPS_PROXY=http://proxy";
    let content = format!("KUBELET_EXTRA_ARGS=--v=3\n{proxy}\n");
    let machine = start_kubelet("TasksMax=500", proxy);
    let baseline = machine.read(None).baseline;
    let case = edit_files(&machine, baseline, &[(ENVIRONMENT_FILE, &content)]);
    assert_eq!(case.plan(RESTART_PENDING).blocked, None);

    let case = edit_files(&machine, None, &[]);
    let reason = case.plan(RESTART_PENDING).blocked.unwrap();
    assert!(reason.contains("last working settings"), "{reason}");
}

#[test]
fn a_specifier_hides_no_changed_flag_and_is_no_change_itself() {
    let machine = start_kubelet("Environment=NODE_NAME=%H", "NODE_NAME=n1");
    let baseline = machine.read(None).baseline;
    let edits = [(ENVIRONMENT_FILE, "KUBELET_EXTRA_ARGS=--v=3\n")];
    let plan = edit_files(&machine, baseline, &edits)
        .finds(RESTART_PENDING, "--v 2 to 3")
        .plan;
    assert_eq!(plan.unwrap().blocked, None);

    let machine = Machine::new(lay_out_kubeadm);
    machine.write(
        "/proc/70/cmdline",
        "/usr/bin/kubelet\0--hostname-override=n1.lan\0--v=2",
    );
    for (arguments, expected) in [
        ("%H.lan --v=2", &[][..]),
        ("%H.lan --v=3", &["--v"]),
        ("%H.org --v=2", &["--hostname-override"]),
    ] {
        let command = format!("/usr/bin/kubelet --hostname-override={arguments}");
        machine.write(DROP_IN, &format!("[Service]\nExecStart=\nExecStart={command}\n"));
        let names: Vec<_> = machine
            .next()
            .changed_flags
            .into_iter()
            .map(|flag| flag.value)
            .collect();
        assert_eq!(names, expected, "{arguments}");
    }
}

#[test]
fn a_shadowed_unit_file_is_tracked_as_shadowed() {
    let machine = Machine::new(lay_out_kubeadm);
    machine.write("/lib/systemd/system/kubelet.service", "[Service]\n");
    machine.write("/lib/systemd/system/kubelet.service.d/20-more.conf", "[Service]\n");
    machine.write(DROP_IN, "[Service]\n");
    let items = &machine.kubelet().tracked["kubelet unit"];
    for name in ["kubelet.service", "kubelet.service.d/20-more.conf"] {
        let item = &items[&format!("file /lib/systemd/system/{name}")];
        assert_eq!(item.shown, format!("shadowed by /etc/systemd/system/{name}"));
    }
}
