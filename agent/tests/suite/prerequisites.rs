//! The programs, files and directories that a new pod needs.

use std::sync::Arc;

use nodetend::facts::prerequisites::{places, programs};
use nodetend::host::containerd::settings;
use nodetend::model::{
    CrioConfig, Flaw, FlawKind, Found, Observed, Place, Prerequisites, Program, Refusal, RefusalKind, Severity, Status,
};
use serde_json::{Value, json};

use crate::fixture::Case;

const PLUGINS: &str = "network.cni-plugins";
const PROGRAMS: &str = "kubelet.runtime-programs";
const FILES: &str = "kubelet.pod-files";

fn status_of_containerd(handler: &Value) -> Value {
    json!({
        "containerdRootDir": "/var/lib/containerd",
        "stateDir": "/run/containerd/io.containerd.grpc.v1.cri",
        "containerd": {"defaultRuntimeName": "default", "runtimes": {"default": handler, "kata": {"runtimeType": "io.containerd.kata.v2"}}}})
}

/// The healthy node, on which all that is needed was found.
fn equipped() -> Case {
    let mut case = Case::healthy();
    let status = status_of_containerd(&json!({"runtimeType": "io.containerd.runc.v2"}));
    case.runtime().containerd = settings::read(&status, &json!({"Networks": [{"Config": {"Name": "cni-loopback"}}]}));
    case.settings().resolv_conf = Some("/etc/resolv.conf".into());
    case.cni().plugin_dirs = vec!["/opt/cni/bin".into()];
    let config = json!({"name": "cbr0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]});
    case.cni_files(&[("10-flannel.conflist", config)]);
    let runnable = |name: &str| {
        (
            name.to_owned(),
            Program::Runnable {
                path: format!("/bin/{name}"),
            },
        )
    };
    let commands = programs::of_runtime(&case.0)
        .into_iter()
        .chain(programs::FIREWALL_TOOLS);
    let mut found = Prerequisites {
        programs: commands.map(runnable).collect(),
        plugins: programs::plugins(&case.0).into_iter().map(runnable).collect(),
        ..Prerequisites::default()
    };
    for need in places::needs(&case.0) {
        if need.must_be.is_none() && found.places.contains_key(&need.path) {
            continue;
        }
        let place = Place {
            found: need.must_be.unwrap_or(Found::Nothing),
            is_empty: false,
            refusal: None,
        };
        found.places.insert(need.path, place);
    }
    case.0.prerequisites = Observed::Seen(Arc::new(found));
    case
}

impl Case {
    fn found(&mut self) -> &mut Prerequisites {
        Arc::make_mut(self.0.prerequisites.seen_mut().unwrap())
    }

    fn refuse_below(&mut self, at: &str, kind: RefusalKind) {
        for (path, place) in &mut self.found().places {
            if path.starts_with(at) {
                place.refusal = Some(Refusal { kind, at: at.into() });
            }
        }
    }

    fn broken(&self, path: &str, file: &str, kind: FlawKind, seconds_ago: i64) -> Program {
        let flaw = Flaw {
            file: file.into(),
            kind,
            modified_at: Some(self.ago(seconds_ago)),
        };
        Program::Broken {
            path: path.into(),
            flaw,
        }
    }
}

fn not_found() -> Program {
    Program::NotFound {
        dirs: vec!["/opt/cni/bin".into()],
    }
}

#[test]
fn systemds_own_cgroups_are_needed_where_the_node_has_them() {
    for path in ["/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified"] {
        let mut case = equipped();
        case.0.host.seen_mut().unwrap().cgroup_v1 = true;
        let mut place = Place {
            found: Found::Nothing,
            is_empty: false,
            refusal: None,
        };
        case.found().places.insert(path.into(), place.clone());
        case.assert_quiet();
        place.found = Found::Directory;
        case.found().places.insert(path.into(), place);
        case.finds("kubelet.pod-files", &format!("{path} is not a mounted cgroup"));
    }
}

#[test]
fn a_node_that_has_everything_passes() {
    let case = equipped();
    case.assert_quiet();
    assert_eq!([PLUGINS, PROGRAMS, FILES].map(|id| case.status(id)), [Status::Pass; 3]);
}

#[test]
fn the_plugins_follow_from_the_config() {
    let cases = [
        (json!({"type": "flannel"}), "flannel bridge host-local"),
        (
            json!({"type": "flannel", "delegate": {"type": "ipvlan"}}),
            "flannel ipvlan host-local",
        ),
        (
            json!({"type": "calico", "ipam": {"type": "calico-ipam"}}),
            "calico calico-ipam",
        ),
        (
            json!({"type": "azure-vnet", "ipam": {"type": "azure-cns"}}),
            "azure-vnet",
        ),
        (json!({"type": "cilium-cni"}), "cilium-cni"),
    ];
    for (plugin, expected) in cases {
        let mut case = equipped();
        case.cni_files(&[("10-net.conflist", json!({"name": "net", "plugins": [plugin]}))]);
        assert_eq!(programs::plugins(&case.0).join(" "), format!("{expected} loopback"));
        case.runtime().containerd = None;
        assert_eq!(programs::plugins(&case.0).join(" "), expected);
    }
}

#[test]
fn the_runtimes_programs_are_those_of_its_default_class() {
    let cases = [
        (
            json!({"runtimeType": "io.containerd.runc.v2"}),
            "containerd-shim-runc-v2 runc",
        ),
        (
            json!({"runtimeType": "io.containerd.runc.v2", "runtimePath": "/a/shim", "options": {"BinaryName": "/a/crun"}}),
            "/a/shim /a/crun",
        ),
        (
            json!({"runtimeType": "io.containerd.runsc.v1"}),
            "containerd-shim-runsc-v1",
        ),
    ];
    for (handler, expected) in cases {
        let mut case = equipped();
        case.runtime().containerd = settings::read(&status_of_containerd(&handler), &Value::Null);
        assert_eq!(programs::of_runtime(&case.0).join(" "), expected);
    }
}

#[test]
fn crio_is_not_held_to_what_containerd_needs() {
    let mut case = equipped();
    case.runtime().containerd = None;
    case.runtime().crio = Some(CrioConfig {
        graph_root: "/var/lib/containers/storage".into(),
        programs: vec!["/usr/libexec/crio/conmon".into()],
        ..CrioConfig::default()
    });
    let paths: Vec<_> = places::needs(&case.0).into_iter().map(|need| need.path).collect();
    assert!(paths.contains(&"/var/lib/containers/storage".into()));
    assert!(!paths.iter().any(|path| path.contains("containerd")), "{paths:?}");
    assert_eq!(programs::of_runtime(&case.0), ["/usr/libexec/crio/conmon"]);
}

#[test]
fn a_missing_delegate_is_named_with_its_directory() {
    let mut case = equipped();
    case.found().plugins.insert("host-local".into(), not_found());
    let finding = case.finds(PLUGINS, "the CNI plugin host-local is not in /opt/cni/bin");
    assert_eq!(finding.severity, Severity::Critical);

    // A pod that is newer than the config shows that the installation was over, however young the node is.
    case.node().created_at = case.ago(20);
    assert_eq!(case.status(PLUGINS), Status::Fail);
    case.runtime().sandboxes.clear();
    assert_eq!(case.status(PLUGINS), Status::Unknown);
}

#[test]
fn a_firewall_tool_is_missed_only_when_neither_can_run() {
    let mut case = equipped();
    case.found().programs.insert("iptables".into(), not_found());
    case.assert_quiet();
    case.found().programs.insert("nft".into(), not_found());
    assert_eq!(
        case.finds(PLUGINS, "no pod with a hostPort").severity,
        Severity::Warning
    );
    let config = json!({"name": "cbr0", "plugins": [{"type": "flannel", "delegate": {"ipMasq": true}}]});
    case.cni_files(&[("10-flannel.conflist", config)]);
    assert_eq!(case.finds(PLUGINS, "iptables is not in").severity, Severity::Critical);
}

#[test]
fn a_damaged_library_is_named_unless_it_is_being_written() {
    let mut case = equipped();
    let runc = case.broken("/usr/sbin/runc", "/lib/libseccomp.so.2", FlawKind::Truncated, 60);
    case.found().programs.insert("runc".into(), runc);
    case.finds(
        PROGRAMS,
        "/usr/sbin/runc needs /lib/libseccomp.so.2, which is cut short",
    );
    let runc = case.broken("/usr/sbin/runc", "/usr/sbin/runc", FlawKind::Truncated, 0);
    case.found().programs.insert("runc".into(), runc);
    assert_eq!(case.status(PROGRAMS), Status::Unknown);
}

#[test]
fn a_missing_file_is_as_grave_as_what_fails_without_it() {
    let cases = [
        ("/etc/hosts", Severity::Critical),
        ("/etc/resolv.conf", Severity::Critical),
        ("/var/lib/containerd/tmpmounts", Severity::Critical),
        ("/run/containerd/containerd.sock.ttrpc", Severity::Warning),
        ("/tmp", Severity::Warning),
        ("/run/systemd/notify", Severity::Warning),
    ];
    for (path, severity) in cases {
        let mut case = equipped();
        case.found().places.get_mut(path).unwrap().found = Found::Nothing;
        assert_eq!(case.finds(FILES, &format!("{path} does not exist")).severity, severity);
        case.found().places.get_mut(path).unwrap().found = Found::Unreadable("the mount does not answer".into());
        assert_eq!(case.status(FILES), Status::Unknown);
    }
}

#[test]
fn one_full_file_system_is_one_finding() {
    let mut case = equipped();
    case.refuse_below("/run", RefusalKind::NoSpace);
    let findings = case.result(FILES).findings;
    assert_eq!(findings.len(), 1);
    assert!(findings[0].summary.starts_with("/run is full, so no new pod can start"));
    assert_eq!(findings[0].caused_by, None);

    let mut case = equipped();
    case.refuse_below("/var", RefusalKind::NoSpace);
    case.disk().available.bytes = 0;
    assert_eq!(
        case.finds(FILES, "/var is full").caused_by.as_deref(),
        Some("disk.pressure")
    );
}

#[test]
fn files_that_are_only_read_may_be_on_a_read_only_system() {
    let mut case = equipped();
    case.refuse_below("/etc/hosts", RefusalKind::ReadOnly);
    case.assert_quiet();
    case.refuse_below("/var/lib/cni/networks/cbr0", RefusalKind::Immutable);
    assert_eq!(
        case.finds(FILES, "is immutable").fix,
        ["chattr -i /var/lib/cni/networks/cbr0"]
    );
}

#[test]
fn what_running_pods_use_must_not_be_emptied() {
    const RUNC_STATE: &str = "/run/containerd/runc/k8s.io";
    let mut case = equipped();
    case.found().places.get_mut(RUNC_STATE).unwrap().is_empty = true;
    case.finds(
        FILES,
        "/run/containerd/runc/k8s.io is empty, so running containers cannot be",
    );
    for sandbox in &mut case.runtime().sandboxes {
        sandbox.handler = "kata".into();
    }
    assert_eq!(case.status(FILES), Status::Pass);
}

#[test]
fn k3s_chooses_its_own_resolv_conf() {
    let mut case = equipped();
    case.found().places.get_mut("/etc/resolv.conf").unwrap().found = Found::Nothing;
    case.host().distribution = "k3s".into();
    assert_eq!(case.status(FILES), Status::Pass);
}

#[test]
fn the_kubelet_needs_mount() {
    let mut case = equipped();
    case.found().kubelet_tools.insert("mount".into(), not_found());
    case.finds(PROGRAMS, "the kubelet's mount is not in");
}

#[test]
fn the_kubelets_mounts_have_to_reach_the_runtime() {
    let table = |id: u32, tags: &str| format!("1 0 8:1 / / rw - ext4 a rw\n{id} 1 8:2 / /var rw{tags} - ext4 b rw\n");
    for (kubelet, runtime, is_hidden) in [
        (table(7, ""), table(7, ""), false),
        (table(7, " shared:2"), table(8, " shared:2"), false),
        (table(7, " shared:2"), table(8, " shared:9 master:2"), false),
        (table(7, " shared:9 master:2"), table(8, " shared:9 master:2"), false),
        (table(7, " shared:9 master:2"), table(8, " shared:2"), true),
        (table(7, ""), table(8, " shared:2"), true),
    ] {
        let found = nodetend::parse::mountinfo::is_hidden_from(&kubelet, &runtime, "/var/lib/kubelet/pods");
        assert_eq!(found, is_hidden, "{kubelet}{runtime}");
    }
    let mut case = equipped();
    case.found().volumes_are_hidden = true;
    case.finds(FILES, "the runtime does not see what the kubelet mounts");
}
