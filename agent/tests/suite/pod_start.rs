//! `kubelet.pod-start`, from the lines and statuses that a real kubelet wrote.

use nodetend::cluster::objects::PodObject;
use nodetend::facts::symptoms::{self, Logs, Wanted};
use nodetend::model::{Condition, Pod, Sandbox, Severity, Status};
use nodetend::parse::journal::Entry;
use serde_json::{Value, json};

use crate::fixture::Case;

const CHECK: &str = "kubelet.pod-start";
const UID: &str = "b4174355-7912-4c33-8958-1022f9b5334b";
const ID: &str = "6fa7fe37eb361d0b9d1e97b95c984445462588831b92f9d840e51160f274ec91";
const IN_INIT: &str = "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create \
                       failed: unable to start container process: error during container init";

fn sync_error(error: &str) -> String {
    format!(
        r#"E1226 09:03:26.920227     146 pod_workers.go:1301] "Error syncing pod, skipping" err={error:?} pod="default/new" podUID="{UID}""#
    )
}

fn sandbox_error(cause: &str) -> String {
    let inner = format!(
        r#"Failed to create sandbox for pod "new_default({UID})": rpc error: code = Unknown desc = failed to start sandbox "{ID}": {cause}"#
    );
    sync_error(&format!(
        r#"failed to "CreatePodSandbox" for "new_default({UID})" with CreatePodSandboxError: {inner:?}"#
    ))
}

fn volume_error(plugin: &str, cause: &str) -> String {
    format!(
        r#"E1226 09:03:26.9 146 nestedpendingoperations.go:348] Operation for "{{volumeName:kubernetes.io/{plugin}/{UID}-v podName:{UID} nodeName:}}" failed. Error: MountVolume.SetUp failed for volume "v" (UniqueName: "v") pod "new" (UID: "{UID}") : {cause}"#
    )
}

/// A healthy node with one more pod, which has been there for that long.
fn with_pod(seconds: i64, container: &Value) -> Case {
    let mut case = Case::healthy();
    let object = json!({
        "metadata": {"namespace": "default", "name": "new", "uid": UID, "creationTimestamp": case.ago(seconds)},
        "status": {"phase": "Pending", "containerStatuses": [container]},
    });
    let pod = Pod::from(serde_json::from_value::<PodObject>(object).unwrap());
    case.pods().push(pod);
    case
}

fn creating(seconds: i64) -> Case {
    with_pod(seconds, &json!({"state": {"waiting": {"reason": "ContainerCreating"}}}))
}

/// The kubelet has logged the line when the pod came, and again two seconds ago.
fn logging(seconds: i64, line: &str) -> Case {
    let mut case = creating(seconds);
    let entry = |seconds| Entry {
        at: case.ago(seconds),
        writer: "kubelet[146]".into(),
        message: line.into(),
    };
    let logs = Logs {
        pods: vec![entry(2), entry(seconds)],
        ..Logs::default()
    };
    case.0.symptoms = symptoms::gather(&case.0, Some(&logs));
    case
}

/// The agent has seen the container in this state for a minute.
fn showing(container: &Value) -> Case {
    let mut case = with_pod(60, container);
    case.0.symptoms = symptoms::gather(&case.0, None);
    case.0.taken_at = case.ago(-60);
    case.0.symptoms = symptoms::gather(&case.0, None);
    case
}

#[test]
fn one_pod_without_a_sandbox_is_enough_and_the_telling_words_are_kept() {
    let no_runc = format!(
        r#"failed to create containerd task: failed to create shim task: OCI runtime create failed: unable to retrieve OCI runtime error (open /run/containerd/io.containerd.runtime.v2.task/k8s.io/{ID}/log.json: no such file or directory): exec: "runc": executable file not found in $PATH"#
    );
    let finding = logging(60, &sandbox_error(&no_runc)).finds(CHECK, "");
    assert_eq!(
        finding.summary,
        r#"1 pod cannot get a sandbox: `OCI runtime create failed: exec: "runc": executable file not found in $PATH`"#
    );
    assert_eq!(finding.severity, Severity::Critical);

    for (line, words) in [
        (
            sandbox_error("failed to setup sandbox files: open /etc/hosts: no such file"),
            "open /etc/hosts",
        ),
        (
            sync_error("mkdir /var/lib/kubelet/pods/x: read-only file system"),
            "/var/lib/kubelet/pods/x",
        ),
        (
            volume_error("projected", r#"mount failed: exec: "mount": not found"#),
            r#"exec: "mount""#,
        ),
    ] {
        assert_eq!(logging(60, &line).finds(CHECK, words).severity, Severity::Critical);
    }
    let unheard_of = logging(60, &sandbox_error("the frobnicator is upside down"));
    assert_eq!(unheard_of.finds(CHECK, "frobnicator").severity, Severity::Warning);
}

#[test]
fn a_container_that_the_node_cannot_make_is_named_from_the_pods_status() {
    let message = format!("mkdir /var/lib/containerd/containers/{ID}: read-only file system");
    let waiting = json!({"state": {"waiting": {"reason": "CreateContainerError", "message": message}}});
    showing(&waiting).finds(CHECK, "a container: `mkdir /var/lib/containerd/containers/…: read-only");

    let ended =
        json!({"reason": "StartError", "message": "failed to start shim: fork/exec /usr/bin/shim: permission denied"});
    let backing_off = json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}});
    showing(&backing_off).finds(CHECK, "/usr/bin/shim");

    let full = json!({"reason": "ErrImagePull", "message": "write /var/lib/x: no space left on device"});
    showing(&json!({"state": {"waiting": full}})).finds(CHECK, "no space left");

    let proxied = json!({"reason": "ErrImagePull", "message": "proxyconnect tcp: dial tcp 127.0.0.1:3128: refused"});
    showing(&json!({"state": {"waiting": proxied}})).finds(CHECK, "127.0.0.1:3128");
}

#[test]
fn a_pods_own_fault_is_not_the_nodes() {
    for (reason, message) in [
        ("ErrImagePull", "failed to resolve image: lab.test/nope:1: not found"),
        (
            "ImagePullBackOff",
            "Back-off pulling image: dial tcp: lookup nope.test: no such host",
        ),
        (
            "ErrImagePull",
            "failed to extract layer: lchown /var/lib/containerd/tmpmounts/x: invalid argument",
        ),
        ("CreateContainerConfigError", r#"secret "db" not found"#),
        ("CreateContainerError", "failed to generate spec: no command specified"),
        (
            "RunContainerError",
            &format!(r#"{IN_INIT}: exec: "/nope": stat /nope: no such file or directory"#),
        ),
        (
            "RunContainerError",
            &format!("{IN_INIT}: error mounting /var/lib/kubelet/x: read-only file system"),
        ),
        ("CrashLoopBackOff", "back-off 10s restarting failed container"),
    ] {
        showing(&json!({"state": {"waiting": {"reason": reason, "message": message}}})).assert_quiet();
    }
    for line in [
        sandbox_error(&format!(
            r#"{IN_INIT}: failed to write sysctl net.ipv4.ip_local_port_range = "zz""#
        )),
        sandbox_error(r#"failed to get sandbox runtime: no runtime for "gvisor" is configured"#),
        sync_error("unmounted volumes=[v], unattached volumes=[]: context deadline exceeded"),
        volume_error("secret", r#"secret "db" not found"#),
        volume_error("nfs", "mount failed: exit status 32"),
    ] {
        logging(60, &line).assert_quiet();
    }
}

#[test]
fn a_sandbox_that_is_still_being_created_is_quiet() {
    logging(200, "I1226 nothing about it").assert_quiet();
    logging(400, "I1226 nothing about it").finds(CHECK, "log does not say why");
    assert_eq!(Wanted::by(&creating(2).0), Wanted::default());
    assert!(Wanted::by(&creating(20).0).sandboxes);
    assert_eq!(Wanted::by(&Case::healthy().0), Wanted::default());
}

#[test]
fn the_agent_waits_for_the_next_attempt_and_a_single_check_warns() {
    let mut case = logging(5, &sandbox_error("failed to setup network: no subnet.env"));
    assert_eq!(case.status(CHECK), Status::Unknown);
    case.0.single_look = true;
    assert_eq!(case.finds(CHECK, "subnet.env").severity, Severity::Warning);
}

#[test]
fn another_pod_that_starts_clears_the_node() {
    let after_sandbox = |cause: &str, seconds| {
        let mut case = logging(60, &sandbox_error(cause));
        let created_at = case.ago(seconds);
        let sandboxes = &mut case.runtime().sandboxes;
        sandboxes
            .iter_mut()
            .find(|sandbox| !sandbox.addresses.is_empty())
            .unwrap()
            .created_at = created_at;
        case
    };
    let no_hosts = "open /etc/hosts: no such file";
    after_sandbox("the frobnicator is upside down", 30).assert_quiet();
    after_sandbox(no_hosts, 1).assert_quiet();
    assert_eq!(after_sandbox(no_hosts, 30).finds(CHECK, "").severity, Severity::Warning);
    assert_eq!(
        after_sandbox(no_hosts, 600).finds(CHECK, "").severity,
        Severity::Critical
    );
}

#[test]
fn a_pod_that_keeps_losing_its_sandbox_is_named_until_one_holds() {
    let with_sandboxes = |ages: &[i64]| {
        let mut case = with_pod(600, &json!({}));
        let long_ago = case.ago(3600);
        case.kubelet().process.as_mut().unwrap().started_at = long_ago;
        let pod = case.pods().last_mut().unwrap();
        pod.phase = "Running".into();
        let pod = pod.id.clone();
        for (index, age) in ages.iter().enumerate() {
            let sandbox = Sandbox {
                id: format!("sandbox-{index}"),
                pod: pod.clone(),
                ready: index == 0,
                created_at: case.ago(*age),
                ..Sandbox::default()
            };
            case.runtime().sandboxes.push(sandbox);
        }
        case
    };
    with_sandboxes(&[5, 20, 50]).finds(CHECK, "keeps replacing the sandbox of 1 pod, such as default/new");
    assert_eq!(with_sandboxes(&[5, 20]).status(CHECK), Status::Pass);
    assert_eq!(with_sandboxes(&[90, 100, 110]).status(CHECK), Status::Pass);
}

#[test]
fn a_node_that_is_short_of_memory_or_pids_is_not_healthy() {
    for kind in ["MemoryPressure", "PIDPressure"] {
        let mut case = Case::healthy();
        let conditions = &mut case.node().conditions;
        conditions.retain(|condition| condition.kind != kind);
        conditions.push(Condition {
            kind: kind.into(),
            status: "True".into(),
            since: None,
            message: None,
        });
        case.finds(CHECK, &format!("the kubelet reports {kind}"));
    }
}

#[test]
fn without_the_log_a_waiting_pod_is_unknown_until_it_has_waited_too_long() {
    let blind = |seconds, why: &str| {
        let mut case = creating(seconds);
        let logs = Logs {
            unreadable: Some(why.into()),
            ..Logs::default()
        };
        case.0.symptoms = symptoms::gather(&case.0, Some(&logs));
        case
    };
    assert_eq!(blind(60, "this node has no journalctl").status(CHECK), Status::Unknown);
    blind(400, "this node has no journalctl").finds(CHECK, "default/new has no sandbox");
    blind(60, "error while loading shared libraries: libseccomp.so.2").finds(CHECK, "libseccomp.so.2");
}

fn create_waiting_status(message: &str) -> Value {
    json!({"state": {"waiting": {"reason": "CreateContainerError", "message": message}}})
}

#[test]
fn a_single_check_reports_the_age_of_a_container_failure_from_the_pod_status() {
    let mut waiting = create_waiting_status("mkdir /var/lib/containerd/x: read-only file system");
    let get_finding = |pod_age, container: &Value| {
        let mut case = with_pod(pod_age, container);
        case.0.single_look = true;
        case.0.symptoms = symptoms::gather(&case.0, None);
        case.finds(CHECK, "read-only")
    };
    let finding = get_finding(130, &waiting);
    assert_eq!(finding.evidence["for"], "2 min");
    assert!(!finding.summary.contains("only just begun"), "{}", finding.summary);

    // The container ran until 3 s ago, so the pod's age is not the failure's.
    waiting["lastState"] = json!({"terminated": {"reason": "Error", "finishedAt": Case::healthy().ago(3)}});
    let finding = get_finding(9000, &waiting);
    assert_eq!(finding.evidence["for"], "3 s");
    assert!(finding.summary.contains("only just begun"), "{}", finding.summary);
}

#[test]
fn each_distinct_error_is_quoted_with_its_pods() {
    let mut case = Case::healthy();
    for (name, message) in [
        ("a", "mkdir /var/lib/kubelet/pods/uid-a: read-only file system"),
        ("b", "fork/exec /usr/bin/shim: permission denied"),
        ("c", "mkdir /var/lib/kubelet/pods/uid-c: read-only file system"),
    ] {
        let mut pod = with_pod(60, &create_waiting_status(message)).pods().pop().unwrap();
        (pod.id.name, pod.id.uid) = (name.into(), format!("uid-{name}"));
        case.pods().push(pod);
    }
    case.0.single_look = true;
    case.0.symptoms = symptoms::gather(&case.0, None);
    case.finds(
        CHECK,
        "3 pods cannot get a container: `mkdir /var/lib/kubelet/pods/uid-a: read-only file system` (default/a, default/c); \
         `fork/exec /usr/bin/shim: permission denied` (default/b)",
    );
}

#[test]
fn a_go_crash_is_quoted_by_its_first_line_and_its_stack_frames_are_ignored() {
    let first_line = "runtime/cgo: pthread_create failed: Resource temporarily unavailable";
    let expected = format!("runc did not terminate successfully: exit status 2: {first_line}`");
    for frame in ["runtime.mstart()", "libcontainer.validateSysctl()"] {
        let error = format!(
            "OCI runtime create failed: runc did not terminate successfully: exit status 2: {first_line}\n\
             SIGABRT: abort\nPC=0x7f m=0 sigcode=6\n\ngoroutine 0 [idle]:\n{frame}\n{}: unknown",
            "rax    0x0\n".repeat(60)
        );
        showing(&create_waiting_status(&error)).finds(CHECK, &expected);
        logging(60, &sandbox_error(&error)).finds(CHECK, &expected);
    }
}
