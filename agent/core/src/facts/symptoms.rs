//! Which logs a snapshot calls for, and what they say about it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::membership;
use crate::distribution::Style;
use crate::model::{
    Pod, RuntimeFaultKind, Snapshot, StartFailure, StartStage, StuckPod, Symptoms, age, is_crio_socket,
};
use crate::parse::journal::{self, Entry};
use crate::parse::start_error::{self, Logged};

/// Most pods have their sandbox by then, so the agent reads no log for a younger one.
pub const USUAL_START: Duration = Duration::from_secs(8);
/// The kubelet gives a sandbox four minutes and backs off for five. So a stuck pod has an error at least this often.
pub const LONGEST_PAUSE: Duration = Duration::from_mins(6);
const SANDBOX_HOLDS: Duration = Duration::from_mins(1);
/// A kubelet that cannot renew its Lease says so every few seconds.
const COMPLAINT_LASTS: Duration = Duration::from_secs(30);

/// The symptoms for which a log is worth reading.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wanted {
    pub kubelet_exit: bool,
    pub kubelet_complaint: bool,
    pub sandboxes: bool,
    pub runtime_unit: Option<&'static str>,
}

impl Wanted {
    pub fn by(snapshot: &Snapshot) -> Self {
        let Ok(kubelet) = membership::joining_or_joined(snapshot) else {
            return Self::default();
        };
        let restarts = snapshot.unit.seen().is_some_and(|unit| unit.restarts > 0);
        let process = kubelet.process.as_ref();
        let node_is_current = snapshot.node.seen().is_some() && !membership::is_cut_off(snapshot);
        let has_waited =
            |pod: &Pod| snapshot.single_look || pod.bound_at.is_none_or(|bound| snapshot.age(bound) >= USUAL_START);
        Self {
            kubelet_exit: process.is_none_or(|process| restarts && snapshot.unsettled(process.started_at)),
            kubelet_complaint: process.is_some() && (!node_is_current || membership::rename(snapshot).is_some()),
            sandboxes: without_sandbox(snapshot).any(has_waited),
            runtime_unit: failed_runtime_unit(snapshot),
        }
    }

    pub fn is_only_about_pods(&self) -> bool {
        !self.kubelet_exit && !self.kubelet_complaint && self.runtime_unit.is_none()
    }
}

fn failed_runtime_unit(snapshot: &Snapshot) -> Option<&'static str> {
    let fault = snapshot.runtime_fault.as_ref()?;
    let is_supervised = snapshot
        .host
        .seen()
        .is_some_and(|host| host.distribution().style != Style::Unit);
    if is_supervised || !matches!(fault.kind, RuntimeFaultKind::Down | RuntimeFaultKind::NoCri { .. }) {
        None
    } else if is_crio_socket(&fault.socket) {
        Some("crio.service")
    } else if fault.socket.contains("cri-dockerd") {
        Some("cri-docker.service")
    } else {
        fault.socket.contains("containerd").then_some("containerd.service")
    }
}

/// Pods that should run, and have no sandbox.
pub fn without_sandbox(snapshot: &Snapshot) -> impl Iterator<Item = &Pod> {
    let pods = snapshot.known_pods().iter();
    let served: Option<HashSet<_>> = snapshot.runtime.seen().map(|runtime| {
        let ready = runtime.sandboxes.iter().filter(|sandbox| sandbox.ready);
        ready.map(|sandbox| sandbox.pod.uid.as_str()).collect()
    });
    pods.filter(move |pod| {
        let lacks_one = served.as_ref().is_some_and(|uids| !uids.contains(pod.local_uid()));
        lacks_one && !pod.finished() && !pod.terminating
    })
}

/// Pods that have run, and to which this kubelet has given several sandboxes lately.
pub fn with_passing_sandboxes(snapshot: &Snapshot) -> Vec<&Pod> {
    let Some(kubelet) = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref()) else {
        return Vec::new();
    };
    let mut lately = HashMap::<&str, Vec<Timestamp>>::new();
    for sandbox in snapshot
        .runtime
        .seen()
        .into_iter()
        .flat_map(|runtime| &runtime.sandboxes)
    {
        if sandbox.created_at > kubelet.started_at && snapshot.age(sandbox.created_at) < LONGEST_PAUSE {
            lately.entry(&sandbox.pod.uid).or_default().push(sandbox.created_at);
        }
    }
    let keeps_losing_it = |pod: &&Pod| {
        let made = lately.get(pod.local_uid()).map_or(&[][..], Vec::as_slice);
        // One that has lasted shows that the trouble is over.
        let is_current = made.iter().any(|at| snapshot.age(*at) < SANDBOX_HOLDS);
        made.len() >= 3 && is_current && pod.phase == "Running" && !pod.terminating
    };
    snapshot.known_pods().iter().filter(keeps_losing_it).collect()
}

/// Each list is newest first.
#[derive(Debug, Clone, Default)]
pub struct Logs {
    pub read_at: Timestamp,
    pub kubelet: Vec<Entry>,
    /// The kubelet's lines about pods, if the journal could be searched.
    pub pods: Vec<Entry>,
    pub runtime: Vec<Entry>,
    /// Why the kubelet's could not be read.
    pub unreadable: Option<String>,
}

/// The snapshot still has the symptoms of the last reading, which say since when a pod fails.
pub fn gather(snapshot: &Snapshot, logs: Option<&Logs>) -> Symptoms {
    let mut symptoms = Symptoms {
        stuck_pods: stuck_pods(snapshot, logs),
        ..Symptoms::default()
    };
    if snapshot.single_look {
        backdate_failures(snapshot, &mut symptoms);
    }
    let wanted = Wanted::by(snapshot);
    let Some(logs) = logs else {
        // While the answer is on its way, the last one stands.
        let before = snapshot.symptoms.clone();
        symptoms.kubelet_exit = before.kubelet_exit.filter(|_| wanted.kubelet_exit);
        symptoms.kubelet_complaint = before.kubelet_complaint.filter(|_| wanted.kubelet_complaint);
        symptoms.runtime_error = before.runtime_error.filter(|_| wanted.runtime_unit.is_some());
        return symptoms;
    };
    symptoms.unreadable_log.clone_from(&logs.unreadable);
    if wanted.kubelet_exit {
        symptoms.kubelet_exit = journal::last_failure(&logs.kubelet, logs.read_at);
    }
    if let Some(process) = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref())
        && wanted.kubelet_complaint
    {
        let lately = logs.read_at.checked_sub(COMPLAINT_LASTS).unwrap_or_default();
        symptoms.kubelet_complaint = journal::last_complaint(&logs.kubelet, lately.max(process.started_at));
    }
    symptoms.runtime_error = match snapshot.runtime_fault.as_ref().map(|fault| &fault.kind) {
        Some(RuntimeFaultKind::NoCri { .. }) => journal::plugin_failure(&logs.runtime),
        _ => journal::last_failure(&logs.runtime, logs.read_at),
    };
    symptoms
}

/// Dates each container failure from its pod's last progress. For a first reading, which has not seen it begin.
pub fn backdate_failures(snapshot: &Snapshot, symptoms: &mut Symptoms) {
    for stuck in &mut symptoms.stuck_pods {
        let Some(failure) = (stuck.failure.as_ref()).filter(|failure| failure.stage == StartStage::Container) else {
            continue;
        };
        let pod = snapshot.known_pods().iter().find(|pod| pod.id == stuck.pod);
        let sandboxes = snapshot.runtime.seen().into_iter().flat_map(|it| &it.sandboxes);
        let own_sandboxes = sandboxes.filter(|sandbox| pod.is_some_and(|pod| pod.local_uid() == sandbox.pod.uid));
        let progress_times = own_sandboxes
            .map(|sandbox| sandbox.created_at)
            .chain(pod.and_then(|pod| pod.bound_at))
            .chain(failure.earliest_at);
        stuck.since = progress_times.max().map_or(stuck.since, |at| at.min(stuck.since));
    }
}

fn stuck_pods(snapshot: &Snapshot, logs: Option<&Logs>) -> Vec<StuckPod> {
    let mut stuck: Vec<StuckPod> = without_sandbox(snapshot)
        .filter_map(|pod| stuck_before_sandbox(snapshot, pod, logs))
        .collect();
    for pod in snapshot.known_pods() {
        if let Some(failure) = &pod.start_failure
            && is_current(snapshot, failure)
            && !pod.terminating
            && !stuck.iter().any(|known| known.pod == pod.id)
        {
            stuck.push(stuck_pod(snapshot, pod, failure.clone(), failure.at));
        }
    }
    stuck
}

fn stuck_before_sandbox(snapshot: &Snapshot, pod: &Pod, logs: Option<&Logs>) -> Option<StuckPod> {
    let entries = logs.map(|logs| {
        if logs.pods.is_empty() {
            &logs.kubelet
        } else {
            &logs.pods
        }
    });
    let entries = entries.into_iter().flatten();
    let mut logged = entries.filter_map(|entry| start_error::in_log(entry, pod.local_uid()));
    match logged.next() {
        Some(Logged::Excused) => None,
        Some(Logged::Failed(last)) => {
            let alike = logged.map_while(|earlier| match earlier {
                Logged::Failed(earlier) if earlier.words == last.words => earlier.at,
                _ => None,
            });
            let first_at = alike.last().or(last.at);
            is_current(snapshot, &last).then(|| stuck_pod(snapshot, pod, last, first_at))
        }
        None => {
            // On a busy node the error can have left the part of the log that is read.
            let remembered = known(snapshot, pod).filter(|known| {
                let failure = known.failure.as_ref();
                failure.is_some_and(|failure| failure.stage == StartStage::Sandbox && is_current(snapshot, failure))
            });
            remembered.cloned().or_else(|| unexplained(snapshot, pod, logs?))
        }
    }
}

/// A new pod that waits for nothing but the node, and of which the log cannot or does not say why.
fn unexplained(snapshot: &Snapshot, pod: &Pod, logs: &Logs) -> Option<StuckPod> {
    let kubelet = snapshot.kubelet.seen()?.process.as_ref()?;
    let since = pod.bound_at?.max(kubelet.started_at);
    let is_overdue = snapshot.age(since) >= LONGEST_PAUSE;
    let waits_for_node = pod.phase == "Pending" && pod.awaited_volumes.is_empty();
    (waits_for_node && (is_overdue || logs.unreadable.is_some())).then(|| StuckPod {
        pod: pod.id.clone(),
        host_network: pod.host_network,
        failure: None,
        since,
    })
}

fn is_current(snapshot: &Snapshot, failure: &StartFailure) -> bool {
    failure.at.is_none_or(|at| age(snapshot.taken_at, at) < LONGEST_PAUSE)
}

fn known<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a StuckPod> {
    snapshot.symptoms.stuck_pods.iter().find(|known| known.pod == pod.id)
}

fn stuck_pod(snapshot: &Snapshot, pod: &Pod, failure: StartFailure, first_at: Option<Timestamp>) -> StuckPod {
    let first_at = first_at.unwrap_or(snapshot.taken_at);
    let is_alike = |known: &&StuckPod| known.failure.as_ref().is_some_and(|known| known.stage == failure.stage);
    StuckPod {
        pod: pod.id.clone(),
        host_network: pod.host_network,
        since: known(snapshot, pod)
            .filter(is_alike)
            .map_or(first_at, |known| known.since.min(first_at)),
        failure: Some(failure),
    }
}
