//! Measures what works on the subject, without asking nodetend. An `Err` says what does not.

use std::fs::File;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sched::{CloneFlags, setns};
use serde_json::Value;

use super::rig::{RESIDENT, Subject, workload};

const API_SERVICE: ([u8; 4], u16) = ([10, 96, 0, 1], 443);
const LEASE_SECONDS: i64 = 8;

/// How long something may take while nothing says that it has failed. Several nodes share the machine.
const PATIENCE: Duration = Duration::from_secs(50);
/// How long a failure has to last. The kubelet tries a pod again after 10 to 15 s.
const FAILING: Duration = Duration::from_secs(20);

pub(super) type Truth = Result<(), String>;

enum Progress {
    Done,
    Waiting(String),
    Failing(String),
}

fn wait(mut look: impl FnMut() -> Progress) -> Truth {
    let began = Instant::now();
    let mut failing_since = None;
    loop {
        let what = match look() {
            Progress::Done => return Ok(()),
            Progress::Waiting(what) => {
                failing_since = None;
                what
            }
            Progress::Failing(what) => {
                failing_since.get_or_insert_with(Instant::now);
                what
            }
        };
        if began.elapsed() > PATIENCE || failing_since.is_some_and(|since| since.elapsed() > FAILING) {
            return Err(what);
        }
        sleep(Duration::from_secs(1));
    }
}

/// The Node is Ready, and its kubelet has renewed its Lease lately, and after `since`.
fn readiness(subject: &Subject, since: Timestamp) -> Truth {
    let lease = subject.node.lab.get(&subject.lease());
    let renewed: Timestamp = match lease["spec"]["renewTime"].as_str() {
        Some(time) => time.parse().expect("a time"),
        None => return Err("the Node has no Lease".into()),
    };
    if renewed < since || Timestamp::now().duration_since(renewed).as_secs() >= LEASE_SECONDS {
        return Err("the kubelet does not renew its Lease".into());
    }
    if !subject.node.is("Ready") {
        return Err("the Node is not Ready".into());
    }
    Ok(())
}

fn runs(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["status"]["containerStatuses"][0]["ready"] == true
}

/// The Node is Ready, and the pod that it had is running and reached from another node's.
pub(super) fn keeps_running(subject: &Subject, since: Timestamp) -> Truth {
    wait(|| {
        if let Err(what) = readiness(subject, since) {
            return Progress::Failing(what);
        }
        if !runs(&subject.pod(RESIDENT)) || !subject.peer_reaches(RESIDENT) {
            return Progress::Failing("its pod is not reached from another node".into());
        }
        Progress::Done
    })
}

/// One of the node's pods reaches the `kubernetes` Service. Where their namespaces have gone, other measurements decide.
pub(super) fn reaches_the_api(subject: &Subject) -> Truth {
    let connect = || {
        let namespace = subject
            .node
            .file("/run/netns")
            .read_dir()
            .ok()?
            .flatten()
            .next()?
            .path();
        setns(File::open(namespace).ok()?, CloneFlags::CLONE_NEWNET).ok()?;
        Some(TcpStream::connect_timeout(&API_SERVICE.into(), Duration::from_secs(5)))
    };
    // A thread of its own, since it stays in that namespace.
    match std::thread::scope(|scope| scope.spawn(connect).join().expect("connecting")) {
        Some(Err(error)) => Err(format!("its pod does not reach the API server: {error}")),
        _ => Ok(()),
    }
}

/// A new pod starts, with an address of its own, and is reached from another node's.
pub(super) fn starts_pod(subject: &Subject, name: &str) -> Truth {
    let lab = subject.node.lab;
    lab.create(&workload(&subject.node, name, "fresh"));
    let uid = subject.pod(name)["metadata"]["uid"].clone();
    let uid = uid.as_str().expect("a UID");
    let warnings = format!("/api/v1/namespaces/default/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{uid}");
    wait(|| {
        let pod = subject.pod(name);
        if runs(&pod) {
            return reached_alone(subject, name, &pod);
        }
        if let Err(what) = readiness(subject, Timestamp::MIN) {
            return Progress::Failing(what);
        }
        match lab.list(&warnings).last().and_then(|event| event["message"].as_str()) {
            Some(message) => Progress::Failing(format!("a new pod does not start: {message}")),
            None => Progress::Waiting("a new pod does not start".into()),
        }
    })
}

fn reached_alone(subject: &Subject, name: &str, pod: &Value) -> Progress {
    let has_its_address = |other: &&Value| runs(other) && other["status"]["podIP"] == pod["status"]["podIP"];
    if subject.pods().iter().filter(has_its_address).count() > 1 {
        return Progress::Failing("two pods have one address".into());
    }
    if !subject.peer_reaches(name) {
        return Progress::Failing("a new pod is not reached from another node".into());
    }
    Progress::Done
}

/// As an upgrade does. Whether they come back is measured afterwards.
pub(super) fn restart_services(subject: &Subject) {
    let restart =
        "systemctl daemon-reload; timeout 30 systemctl restart containerd; timeout 30 systemctl restart kubelet";
    subject.node.output(&format!("set +e; {restart}"));
    let is_flannel = |pod: &&Value| pod["metadata"]["labels"]["app"] == "flannel";
    subject
        .pods()
        .iter()
        .filter(is_flannel)
        .for_each(|pod| subject.delete_now(pod));
    let _shows_in_what_follows = wait(|| {
        if subject.pods().iter().filter(is_flannel).any(runs) {
            Progress::Done
        } else {
            Progress::Failing("flanneld does not run".into())
        }
    });
}

/// After a reboot, flanneld writes its file anew. A pod that is tried before that waits for the kubelet's next round.
pub(super) fn network_returns(subject: &Subject) -> Truth {
    wait(|| {
        if subject.node.file("/run/flannel/subnet.env").exists() {
            Progress::Done
        } else {
            Progress::Waiting("flanneld does not start".into())
        }
    })
}
