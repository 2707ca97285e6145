use std::time::Duration;

use nodetend::actions::{Action, Change};
use nodetend::host::{Root, cri, kubelet_health};
use nodetend::model::{
    BadFile, Grade, Hang, HangState, HealthFailure, Membership, Mount, MountState, RuntimeFault, RuntimeFaultKind,
    RuntimeStart, Severity, Status,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::fake_runtime::FakeRuntime;

const SERVICE: &str = "kubelet.service";
const RUNTIME: &str = "kubelet.runtime";

fn hang(case: &Case, unit: &str, pid: u32) -> Hang {
    Hang {
        pid,
        started_at: case.ago(9000),
        state: HangState::Idle,
        unit: unit.into(),
        main_pid: pid,
        kill_mode: "process".into(),
        ..Hang::default()
    }
}

fn hung_kubelet(seconds: i64) -> Case {
    let mut case = stock();
    let pid = case.kubelet().process.as_ref().unwrap().pid;
    set_condition(&mut case, "Ready", "Unknown");
    case.0.daemons.kubelet.hang = Some(hang(&case, SERVICE, pid));
    case.0.daemons.kubelet_health = Some(HealthFailure {
        pid,
        url: "http://127.0.0.1:10248/healthz".into(),
        answer: "gives no answer within 3 s".into(),
        since: Some(case.ago(seconds)),
    });
    case
}

fn complain(case: &mut Case, message: &str) {
    let mut conditions = case.node().conditions.iter_mut();
    conditions.find(|condition| condition.kind == "Ready").unwrap().message = Some(message.into());
}

fn hung_runtime(seconds: i64) -> Case {
    let mut case = stock();
    set_condition(&mut case, "Ready", "False");
    complain(&mut case, "PLEG is not healthy: pleg was last seen active 3m5s ago");
    case.0.runtime = Observed::Failed("no answer".into());
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/run/containerd/containerd.sock".into(),
        kind: RuntimeFaultKind::HungOnLists,
        since: Some(case.ago(seconds)),
    });
    case.0.runtime_start = Observed::Seen(RuntimeStart {
        name: "containerd".into(),
        unit: "containerd.service".into(),
        changed_files: Some(Vec::new()),
        config: Observed::Absent(String::new()),
        ..RuntimeStart::default()
    });
    case.0.daemons.runtime.hang = Some(hang(&case, "containerd.service", 90));
    case
}

fn of(case: &mut Case) -> &mut Hang {
    let daemons = &mut case.0.daemons;
    daemons.kubelet.hang.as_mut().or(daemons.runtime.hang.as_mut()).unwrap()
}

fn start(case: &mut Case) -> &mut RuntimeStart {
    case.0.runtime_start.seen_mut().unwrap()
}

type Hazard = (&'static str, fn(&mut Case));

/// Also just before the restart, with a plan that was made before the hazard came.
#[track_caller]
fn assert_withheld(check: &str, hung: fn(i64) -> Case, hazards: &[Hazard]) {
    let restart = Action::from(&hung(400).plan(check).steps[0]);
    for (words, hazard) in hazards {
        let mut case = hung(400);
        hazard(&mut case);
        let why = case.plan(check).blocked.unwrap_or_default();
        assert!(why.contains(words), "wanted `{words}` in `{why}`");
        assert!(restart.guard(&case.0).is_err(), "{words}");
    }
}

#[test]
fn a_hang_is_waited_out_then_reported_and_only_then_repaired() {
    for (check, hung, words, grade) in [
        (
            SERVICE,
            hung_kubelet as fn(i64) -> Case,
            "healthz gives no",
            Grade::Safe,
        ),
        (RUNTIME, hung_runtime, "does not list its pods", Grade::Disruptive),
    ] {
        assert_eq!(hung(10).status(check), Status::Unknown);
        assert!(hung(100).plan(check).blocked.unwrap().contains("hang for 5 min"));
        let case = hung(400);
        assert_eq!(case.finds(check, words).severity, Severity::Critical);
        assert_eq!(case.finds("kubelet.ready", "").caused_by.unwrap(), check);
        let plan = case.plan(check);
        assert_eq!((plan.grade, plan.blocked), (grade, None));
        assert_eq!(Action::from(&plan.steps[0]).guard(&case.0), Ok(()));
    }
}

#[test]
fn neither_is_restarted_on_a_node_that_is_slow_or_stuck() {
    let hazards: &[Hazard] = &[
        ("still Ready", |case| set_condition(case, "Ready", "True")),
        ("waits for a processor", |case| of(case).state = HangState::Busy),
        ("waits in the kernel", |case| of(case).state = HangState::Blocked),
        ("debugger", |case| of(case).state = HangState::Held),
        ("hang for 5 min", |case| of(case).started_at = case.ago(20)),
        ("not the main one", |case| of(case).main_pid = 1),
        ("docker.service", |case| {
            of(case).dependents = vec!["docker.service".into()]
        }),
        ("short of memory", |case| resources(case).memory.available = MIB),
        ("short of memory, PIDs", |case| resources(case).tasks = 32_000),
        ("under k3s", |case| case.host().distribution = "k3s".into()),
        ("gone:/export does not answer", |case| {
            case.0.mounts = Observed::Seen(vec![Mount {
                source: "gone:/export".into(),
                fs_type: "nfs".into(),
                paths: vec!["/mnt".into()],
                state: MountState::Hung { since: case.ago(60) },
            }]);
        }),
    ];
    assert_withheld(SERVICE, hung_kubelet, hazards);
    assert_withheld(RUNTIME, hung_runtime, hazards);
}

#[test]
fn a_hung_kubelet_is_not_restarted_into_another() {
    let hazards: &[Hazard] = &[
        ("another kubelet", |case| {
            case.kubelet().process.as_mut().unwrap().exe_replaced = true;
        }),
        ("/etc/default/kubelet has changed", |case| {
            case.kubelet().next.seen_mut().unwrap().changed_files = vec!["/etc/default/kubelet".into()];
        }),
        ("without its runtime", |case| {
            case.0.runtime = Observed::Failed("gone".into())
        }),
    ];
    assert_withheld(SERVICE, hung_kubelet, hazards);
}

#[test]
fn a_hung_runtime_is_not_restarted_at_the_cost_of_its_containers() {
    let hazards: &[Hazard] = &[
        ("KillMode=control-group", |case| {
            of(case).kill_mode = "control-group".into()
        }),
        ("when it stops", |case| of(case).has_stop_commands = true),
        ("only containerd", |case| start(case).name = "crio".into()),
        ("config.toml changed", |case| {
            start(case).changed_files = Some(vec!["/etc/containerd/config.toml".into()]);
        }),
        ("not known which files", |case| start(case).changed_files = None),
        ("will not know its containers", |case| {
            start(case).lost_files = vec!["meta.db".into()]
        }),
        ("will fail", |case| {
            start(case).bad_files = vec![BadFile::new("runc", "gone", "unit")]
        }),
        ("restart kubelet.service with it", |case| {
            of(case).dependents = vec![SERVICE.into()]
        }),
        ("lists may only be slow", |case| {
            complain(case, "container runtime network not ready")
        }),
        ("is full", |case| case.disk().available.bytes = 4 * MIB),
    ];
    assert_withheld(RUNTIME, hung_runtime, hazards);

    let mut case = hung_runtime(400);
    of(&mut case).kill_mode = "mixed".into();
    assert!(case.finds(RUNTIME, "").fix[0].starts_with("# do not restart"));

    let mut case = hung_runtime(400);
    of(&mut case).dependents = vec![SERVICE.into()];
    start(&mut case).changed_files = None;
    case.kubelet().next.seen_mut().unwrap().bad_files = vec![BadFile::new("/usr/bin/kubelet", "gone", "unit")];
    assert!(case.finds(RUNTIME, "").fix[0].starts_with("# do not restart it yet: the kubelet restarts with it"));
}

#[test]
fn a_plan_is_for_one_process() {
    let restart = Action::from(&hung_runtime(400).plan(RUNTIME).steps[0]);
    let mut case = hung_runtime(400);
    (of(&mut case).pid, of(&mut case).main_pid) = (91, 91);
    assert!(restart.guard(&case.0).is_err());

    let mut case = hung_kubelet(400);
    case.kubelet().process.as_mut().unwrap().pid += 1;
    assert_eq!(case.status(SERVICE), Status::Pass);
}

#[test]
fn a_stopped_kubelet_is_first_only_to_be_woken() {
    for (seconds, cause) in [(100, None), (400, Some(SERVICE))] {
        let mut case = hung_kubelet(seconds);
        of(&mut case).state = HangState::Stopped;
        case.0.membership = Some(Observed::Seen(Membership {
            frozen: Some("stopped by a signal".into()),
            ..Membership::default()
        }));
        assert_eq!(case.finds("kubelet.ready", "frozen").caused_by.as_deref(), cause);
    }
}

#[tokio::test]
async fn a_runtime_that_says_its_version_and_lists_nothing_hangs_on_lists() {
    let dir = tempfile::tempdir().unwrap();
    let runtime = FakeRuntime::start(&dir.path().join("cri.sock"), "containerd", "v2.1.0");
    runtime.hang_on("RuntimeService/ListContainers");
    let root = Root::new(dir.path());
    let reading = cri::observe(&root, "/cri.sock", None, Duration::from_secs(1)).await;
    assert_eq!(reading.err().unwrap().fault, Some(RuntimeFaultKind::HungOnLists));
}

#[tokio::test]
async fn the_health_endpoint_fails_by_an_error_or_by_silence() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    for (status, failure) in [("200 OK", None), ("500 No", Some("answers 500 Internal Server Error"))] {
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 999]).await.unwrap() > 0);
            let answer = format!("HTTP/1.1 {status}\r\ncontent-length: 2\r\n\r\nok");
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream
        };
        let (found, _kept_open) = tokio::join!(kubelet_health::failure(address, Duration::from_mins(1)), serve);
        assert_eq!(found.as_deref(), failure);
    }
    let silence = kubelet_health::failure(address, Duration::from_millis(50)).await;
    assert_eq!(silence.unwrap(), "gives no answer within 50 ms");
}
