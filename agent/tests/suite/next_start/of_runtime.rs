//! The runtime's next start.

use super::*;

#[test]
fn the_runtimes_binary_and_unit_have_to_start() {
    Machine::new().case().assert_quiet();
    let binary = "/usr/bin/containerd";
    let gone = Machine::new()
        .remove(binary)
        .finds("containerd's next start will fail on /usr/bin/containerd");
    assert_eq!(gone.severity, Severity::Critical);
    Machine::new().write(binary, "").finds("it is empty");
    Machine::new().write(binary, "garbage").finds("it is not a program");
    Machine::new()
        .remove(binary)
        .write(binary, smallest_program())
        .finds("it is not executable");
    Machine::new().write(UNIT, "").finds("containerd.service: it is empty");
    Machine::new().write(UNIT, "garbage").finds("it has no ExecStart");
    Machine::new()
        .write(UNIT, "[Service]\nExecStart=/usr/bin/containerd\n[Unit")
        .finds("line 3 is not a valid section");
    Machine::new()
        .write(UNIT, b"# \xff\n[Service]\nExecStart=/usr/bin/containerd\n")
        .is_fine();

    let masked = Machine::new();
    symlink("/dev/null", masked.place("/etc/systemd/system/containerd.service")).unwrap();
    assert_eq!(masked.finds("is masked").severity, Severity::Warning);
}

#[test]
fn a_unit_that_no_link_starts_is_disabled_unless_something_else_starts_it() {
    let machine = Machine::new();
    machine.remove("/etc/systemd/system/multi-user.target.wants/containerd.service");
    machine.finds("containerd.service is disabled");
    let mut case = machine.case();
    case.host().distribution = "eks".into();
    assert_eq!(case.status(CHECK), Status::Pass);
    machine.write("/usr/lib/systemd/system/multi-user.target", "");
    machine.write(
        "/usr/lib/systemd/system/multi-user.target.d/a.conf",
        "[Unit]\nUpholds=containerd.service",
    );
    machine.is_fine();

    machine.remove("/etc/systemd/system/multi-user.target.wants/kubelet.service");
    machine.finds("kubelet.service is disabled");
}

#[test]
fn containerds_config_is_followed_through_its_imports() {
    let machine = Machine::new();
    machine
        .write(CONFIG, "imports = ['more/*.toml', '/none/*.toml', 'config.toml']")
        .is_fine();
    machine.write("/etc/containerd/more/a.toml", "disabled_plugins = ['cri']");
    machine.finds("/etc/containerd/more/a.toml: disabled_plugins has cri");
    machine
        .write(CONFIG, "imports = ['gone.toml']")
        .finds("/etc/containerd/gone.toml: it does not exist");
    machine.remove(CONFIG).is_fine();
    machine
        .write(UNIT, "[Service]\nExecStart=/usr/bin/containerd -c /k.toml")
        .finds("/k.toml: it does not exist");
}

#[test]
fn containerd_has_the_last_word_on_its_config() {
    let machine = Machine::new();
    machine.write(CONFIG, "");
    let refused = |output: &str| machine.dumped(output).unwrap_err().problem;
    assert_eq!(
        refused("containerd: toml: array is incomplete"),
        "it says: toml: array is incomplete"
    );
    assert!(!refused("containerd: bad password=PLANTED").contains("PLANTED"));
    let dump = |more: &str| format!("time=\"x\" level=warning\nroot = '/r'\n{more}");
    assert!(refused(&dump("grpc.address = '/run/other.sock'")).contains("listen on /run/other.sock"));
    assert!(
        machine
            .dumped(&dump("grpc.address = '/run/containerd/containerd.sock'"))
            .is_ok()
    );
    let cri = "[plugins.'io.containerd.grpc.v1.cri']";
    assert!(refused(&dump(&format!("{cri}\ncontainerd.default_runtime_name = 'nvidia'"))).contains("nvidia"));
    let base_spec = "containerd.runtimes.runc.base_runtime_spec = '/etc/base.json'";
    assert!(refused(&dump(&format!("{cri}\n{base_spec}"))).contains("/etc/base.json"));
    assert!(
        refused(&dump(&format!(
            "{cri}\nregistry = {{config_path = '/c', mirrors.a = {{}}}}"
        )))
        .contains("mirrors")
    );
}

#[test]
fn settings_that_the_runtimes_next_start_changes_are_shown_old_and_new() {
    let machine = Machine::new();
    let with = |image: &str, dir: &str| {
        let dump = format!(
            "root = '/r'\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{image}'\ncni.conf_dir = '{dir}'"
        );
        let mut case = machine.case();
        case.runtime().sandbox_image = Some("lab.test/pause:1".into());
        case.0.runtime_start.seen_mut().unwrap().config = Observed::Seen(machine.dumped(&dump).unwrap());
        case
    };
    with("lab.test/pause:1", "/etc/cni/net.d/").assert_quiet();
    let finding =
        with("registry.k8s.io/pause:3.10", "/c").finds(CHECK, "from lab.test/pause:1 to registry.k8s.io/pause:3.10");
    assert!(finding.summary.contains(CONFIG) && finding.summary.contains("from /etc/cni/net.d to /c"));
    assert_eq!(finding.severity, Severity::Warning);
}

#[test]
fn a_database_needs_one_header_and_all_its_pages() {
    let machine = Machine::new();
    let mut file = database();
    machine.write(DATABASE, &file).is_fine();
    machine
        .write(DATABASE, &file[..3 * 4096])
        .finds("meta.db: this database is cut short");
    file[40] ^= 1;
    machine.write(DATABASE, &file).is_fine();
    file[4096 + 40] ^= 1;
    machine.write(DATABASE, &file).finds("meta.db: both headers");
    machine.write(CONFIG, "root = '/data'").is_fine();
    machine
        .write("/data/io.containerd.snapshotter.v1.overlayfs/metadata.db", "garbage")
        .finds("/metadata.db: both");
}

#[test]
fn containerds_uuid_is_judged_as_containerd_reads_it() {
    let path = "/var/lib/containerd/io.containerd.grpc.v1.introspection/uuid";
    let uuid = "0b5e1f3c-7c0a-4b52-9d0e-3a8f6f1d2c44";
    let machine = Machine::new();
    machine.write(path, uuid).is_fine();
    machine.write(path, "").is_fine();
    machine.write(path, format!("{uuid}\n")).finds("uuid: it holds no UUID");
    machine.write(path, [0; 36]).finds("uuid: it holds no UUID");

    let faults_of = |version| machine.runtime_answering_as(Some(version)).start.bad_files.len();
    assert_eq!(faults_of("v2.1.9"), 1);
    assert_eq!(faults_of("1.6.20~ds1"), 0);
}

#[test]
fn state_that_was_removed_under_the_running_runtime_is_named() {
    let machine = Machine::new();
    for file in ["status", "stat", "cmdline"] {
        std::fs::copy(
            machine.place(&format!("/proc/70/{file}")),
            machine.place(&format!("/proc/71/{file}")),
        )
        .unwrap();
    }
    machine
        .write("/proc/71/comm", "containerd")
        .write("/proc/71/cgroup", "0::/system.slice/containerd.service");
    machine.write(DATABASE, database()).write("/run/containerd/x", "");
    machine
        .write("/proc/71/maps", format!("1-2 r--s 0 8:1 5   {DATABASE}\n"))
        .is_fine();
    machine.write("/proc/71/maps", format!("1-2 r--s 0 8:1 5   {DATABASE} (deleted)\n"));
    machine.finds("meta.db was removed under containerd");
    let mut case = machine.case();
    case.runtime().announces_driver = false;
    case.runtime().cgroup_driver = Some("systemd".into());
    assert!(case.finds("kubelet.runtime", "cgroup driver").fix[0].starts_with("# do not restart the runtime yet"));
    machine.remove(UNIT).finds("containerd.service: its unit file is gone");
}

#[test]
fn both_services_need_their_directories_writable() {
    let machine = Machine::new();
    machine.write(DATABASE, database());
    machine
        .write(
            "/proc/1/mountinfo",
            format!("{MOUNTS}2 1 8:2 / /var/log ro - ext4 /dev/b ro\n"),
        )
        .is_fine();
    machine.write(
        "/proc/1/mountinfo",
        format!("{MOUNTS}2 1 8:2 / /var/lib ro - ext4 /dev/b ro\n"),
    );
    machine.finds("/var/lib/containerd, where containerd writes when it starts, is read-only");
    machine.stops_kubelet("/var/lib/kubelet, where the kubelet writes");
    machine.write("/run/containerd/plugin/x", "");
    machine.write(
        "/proc/1/mountinfo",
        format!("{MOUNTS}2 1 0:2 / /run/containerd/plugin ro - tmpfs t rw\n"),
    );
    assert_eq!(
        machine.finds("may fail on /run/containerd/plugin").severity,
        Severity::Warning
    );
    Machine::new()
        .write("/var/lib/kubelet/plugins", "")
        .stops_kubelet("plugins: it is not a directory");
}
