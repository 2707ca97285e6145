//! A CRI-O node in a temporary directory, read by the real binary.

mod config;
mod network;
mod storage;

use std::path::PathBuf;

use nodetend::model::{Severity, Snapshot, Status};
use tempfile::TempDir;

use crate::cli::nodetend;
use crate::distributions::lay_out_kubeadm;
use crate::fake_runtime::{FakeRuntime, message};
use crate::fixture::Case;

const SOCKET: &str = "/var/run/crio/crio.sock";
const SANDBOX: &str = "5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a";
const POD_UID: &str = "00000000-0000-0000-0000-000000000001";

struct Node(TempDir);

impl Node {
    /// Only the kubelet's config says that the runtime is CRI-O, which does not run yet.
    fn new() -> Self {
        let node = Self(TempDir::new().unwrap());
        lay_out_kubeadm(node.0.path());
        std::fs::remove_file(node.at("/etc/cni/net.d/10-net.conflist")).unwrap();
        let config = format!("kind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix://{SOCKET}\n");
        node.write("/var/lib/kubelet/config.yaml", &config);
        node
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(&path[1..])
    }

    fn write(&self, path: &str, content: &str) {
        std::fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        std::fs::write(self.at(path), content).unwrap();
    }

    fn start_crio(&self, config: &str) -> FakeRuntime {
        let crio = FakeRuntime::start(&self.at(SOCKET), "cri-o", "1.34.11");
        crio.serve_config(config);
        crio
    }

    fn snapshot(&self) -> Snapshot {
        let root = self.0.path().to_str().unwrap();
        let (_, json, error) = nodetend(&["snapshot", "--usage", "--host-root", root], b"");
        serde_json::from_str(&json).expect(&error)
    }
}

/// Gives CRI-O the one pod shop/web.
fn run_pod(crio: &FakeRuntime, created_at: jiff::Timestamp) {
    let pod = message().text(1, "web").text(2, POD_UID).text(3, "shop");
    let nanoseconds = created_at.as_nanosecond().try_into().unwrap();
    let sandbox = message().text(1, SANDBOX).nested(2, &pod).number(4, nanoseconds);
    crio.answer("RuntimeService/ListPodSandbox", message().nested(1, &sandbox));
    let status = message().nested(5, &message().text(1, "10.244.0.2"));
    crio.answer("RuntimeService/PodSandboxStatus", message().nested(1, &status));
}

fn healthy_under_crio() -> Case {
    let mut case = Case::healthy();
    case.runtime().name = "cri-o".into();
    case.runtime().version = "1.34.11".into();
    case
}

#[test]
fn a_healthy_node_is_quiet() {
    healthy_under_crio().assert_quiet();
}

#[test]
fn the_cgroup_driver_comes_from_runtime_config_or_else_from_the_config() {
    let node = Node::new();
    let crio = node.start_crio("[crio.runtime]\ncgroup_manager = \"cgroupfs\"");
    let runtime = node.snapshot().runtime.need().unwrap().clone();
    assert_eq!(runtime.cgroup_driver.as_deref(), Some("cgroupfs"));
    assert!(!runtime.announces_driver);

    // An empty message says systemd, which has the number 0.
    crio.answer("RuntimeService/RuntimeConfig", message().nested(1, &message()));
    let runtime = node.snapshot().runtime.need().unwrap().clone();
    assert_eq!(runtime.cgroup_driver.as_deref(), Some("systemd"));
    assert!(runtime.announces_driver);
}

#[test]
fn another_cgroup_manager_stops_pods_unless_the_kubelet_asks_for_it() {
    let mut case = healthy_under_crio();
    case.runtime().cgroup_driver = Some("systemd".into());
    case.runtime().announces_driver = true;
    case.assert_quiet();

    let gates = &mut case.settings().feature_gates;
    gates.insert("KubeletCgroupDriverFromCRI".into(), false);
    let finding = case.finds("kubelet.runtime", "cri-o uses systemd, so no new pod can start");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.fix[0].contains(r#"cgroup_manager = "cgroupfs""#));
}

#[test]
fn a_stopped_crio_is_named_by_its_unit() {
    let mut case = healthy_under_crio();
    case.0.runtime_fault = Node::new().snapshot().runtime_fault;
    let finding = case.finds("kubelet.runtime", SOCKET);
    assert!(finding.fix[0].starts_with("journalctl -u crio"));
}

#[test]
fn an_empty_cached_result_blocks_teardown_only_before_1_31() {
    for (version, status) in [("1.30.14", Status::Fail), ("1.31.0", Status::Pass)] {
        let mut case = healthy_under_crio();
        case.runtime().version = version.into();
        case.cni().files[0].config.as_mut().unwrap().version = Some("1.0.0".into());
        case.runtime().sandboxes[0].ready = false;
        case.cni().cache.seen_mut().unwrap()[0].empty = true;
        assert_eq!(case.status("network.cni-cache"), status, "{version}");
    }
}
