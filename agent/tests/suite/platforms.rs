//! What GKE, OpenShift and Bottlerocket ask of the agent, and nodes on which it sees nothing.

use std::os::unix::net::UnixListener;
use std::path::Path;

use nodetend::model::{Observed, Snapshot};
use serde_json::{Value, json};

use crate::cli::nodetend;
use crate::distributions::lay_out_bottlerocket;
use crate::fixture::{Case, repository};

/// What kustomize installs.
fn manifests() -> Vec<Value> {
    let read = |name: &str| std::fs::read_to_string(repository(&format!("manifests/base/{name}"))).unwrap();
    let kustomization: Value = serde_saphyr::from_str(&read("kustomization.yaml")).unwrap();
    let mut objects = Vec::new();
    for file in kustomization["resources"].as_array().unwrap() {
        for document in read(file.as_str().unwrap()).split("\n---\n") {
            objects.push(serde_saphyr::from_str(document).unwrap());
        }
    }
    objects
}

fn object(kind: &str, name: &str) -> Value {
    let mut objects = manifests().into_iter();
    let found = objects.find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap()
}

#[test]
fn a_quota_covers_the_agents_priority_class_as_gke_demands() {
    let agent = object("DaemonSet", "nodetend");
    let class = &agent["spec"]["template"]["spec"]["priorityClassName"];
    let quota = object("ResourceQuota", "nodetend");
    assert_eq!(quota["metadata"]["namespace"], agent["metadata"]["namespace"]);
    assert_eq!(
        quota["spec"]["scopeSelector"]["matchExpressions"],
        json!([{"scopeName": "PriorityClass", "operator": "In", "values": [class]}])
    );
}

#[test]
fn only_the_agents_service_account_may_use_openshifts_privileged_scc() {
    let agent = object("DaemonSet", "nodetend");
    let account = &agent["spec"]["template"]["spec"]["serviceAccountName"];
    let binding = object("RoleBinding", "nodetend-privileged");
    assert_eq!(
        binding["subjects"],
        json!([{"kind": "ServiceAccount", "name": account, "namespace": agent["metadata"]["namespace"]}])
    );
    let granted = object("Role", binding["roleRef"]["name"].as_str().unwrap());
    let rule = json!({
        "apiGroups": ["security.openshift.io"],
        "resources": ["securitycontextconstraints"],
        "resourceNames": ["privileged"],
        "verbs": ["use"],
    });
    assert_eq!(granted["rules"], json!([rule]));
}

fn hang_up_on_everyone(socket: &Path) {
    std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
}

#[test]
fn on_bottlerocket_a_refusal_by_systemd_is_explained_and_is_no_fault() {
    let root = tempfile::tempdir().unwrap();
    lay_out_bottlerocket(root.path());
    std::fs::create_dir_all(root.path().join("run/systemd/system")).unwrap();
    hang_up_on_everyone(&root.path().join("run/dbus/system_bus_socket"));
    hang_up_on_everyone(&root.path().join("run/systemd/private"));
    let (_, json, error) = nodetend(&["snapshot", "--host-root", root.path().to_str().unwrap()], b"");
    let snapshot: Snapshot = serde_json::from_str(&json).expect(&error);
    assert!(snapshot.unit.is_failed());
    assert!(snapshot.unit.need().unwrap_err().reason().contains("SELinux"));

    for example in ["healthy", "stale-kubelet-unit"] {
        let mut case = Case::example(example);
        case.host().distribution = "bottlerocket".into();
        case.0.unit = snapshot.unit.clone();
        let report = nodetend::policy::assess(&case.0);
        assert_eq!(report.plans().find(|plan| plan.blocked.is_none()), None);
        if example == "healthy" {
            assert_eq!(report.problems(), []);
        }
    }
}

#[test]
fn a_machine_with_pods_and_no_kubelet_in_sight_does_not_exit_0() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("proc/1")).unwrap();
    let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                  2 1 0:50 / /data/pods/1/volumes/kubernetes.io~projected/token rw - tmpfs tmpfs rw\n";
    std::fs::write(root.path().join("proc/1/mountinfo"), mounts).unwrap();
    let (code, text, error) = nodetend(&["check", "--host-root", root.path().to_str().unwrap()], b"");
    assert_eq!(code, 2, "{text}");
    assert!(error.contains("no kubelet was found"), "{error}");
}

fn exit_code(case: &Case, only: &str) -> i32 {
    let snapshot = serde_json::to_vec(&case.0).unwrap();
    nodetend(&["check", "--from", "-", "--only", only], &snapshot).0
}

#[test]
fn a_node_of_which_nothing_is_seen_does_not_exit_0() {
    let mut case = Case::healthy();
    case.0.runtime = Observed::Failed("permission denied".into());
    assert_eq!(exit_code(&case, "all"), 0);
    assert_eq!(exit_code(&case, "kubelet.runtime"), 2);

    case.0.kubelet = Observed::Absent("no kubelet is installed on this machine".into());
    assert_eq!(exit_code(&case, "all"), 2);
}
