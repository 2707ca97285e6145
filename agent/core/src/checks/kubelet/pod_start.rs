use jiff::Timestamp;

use crate::checks::{Check, Verdict};
use crate::facts::kubelet::joined;
use crate::facts::symptoms::{self, LONGEST_PAUSE};
use crate::facts::wording::{read_log, unless_passing};
use crate::model::{Finding, PodId, Severity, Snapshot, StartFailure, StartStage, StuckPod, unknown};
use crate::sort;
use crate::text::{count, duration, list, shell};

pub const CHECK: Check = Check {
    id: "kubelet.pod-start",
    title: "Pods cannot get a sandbox or a container on this node",
    symptom: "Pods stay in ContainerCreating with `FailedCreatePodSandBox`, or show `CreateContainerError`, `RunContainerError` or \
              `StartError`, or restart with `SandboxChanged`, while the Node may well be Ready.",
    cause: "Anything that the kubelet, the runtime or the CNI plugins need for a new pod. The finding quotes the error, from the \
            pod's status or the kubelet's journal. A pod's own image, spec, command or volume does not count, and neither does \
            an error after which another pod has started. MemoryPressure and PIDPressure count too. Otherwise it \
            takes a pod that tries: on an idle node this check sees nothing.",
    fix: "Restore what the error names. The kubelet tries again by itself.",
    repair: None,
    explained_by: &[
        "kubelet.runtime",
        "kubelet.service",
        "kubelet.runtime-programs",
        "kubelet.pod-files",
        "network.cni-config",
        "network.cni-plugins",
        "network.cni-agent",
        "network.subnet-env",
        "network.bridge-address",
        "network.bridge",
        "network.pod-leases",
        "network.ip-leases",
        "network.cni-cache",
        "storage.mounts",
        "kubelet.ready",
    ],
    run,
};

const MAX_QUOTED_ERRORS: usize = 3;

/// A condition, its eviction signal, and a command that shows who takes the most. `disk.pressure` has the third condition.
const PRESSURES: [(&str, &str, &str); 2] = [
    (
        "MemoryPressure",
        "memory.available",
        "ps -eo rss,pid,comm --sort=-rss | head",
    ),
    (
        "PIDPressure",
        "pid.available",
        "ps -eo nlwp,pid,comm --sort=-nlwp | head",
    ),
];

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    snapshot.pods.need()?;
    let mut findings = Vec::new();
    let mut undecided = None;
    let verdicts = [
        of_stage(snapshot, StartStage::Sandbox),
        of_stage(snapshot, StartStage::Container),
        without_words(snapshot),
    ];
    for verdict in verdicts {
        match verdict {
            Ok(found) => findings.extend(found),
            Err(why) => undecided = undecided.or(Some(why)),
        }
    }
    if findings.is_empty() && undecided.is_none() {
        findings.extend(lost_sandboxes(snapshot));
    }
    findings.extend(
        PRESSURES
            .into_iter()
            .filter_map(|pressure| under_pressure(snapshot, pressure)),
    );
    if findings.is_empty() {
        undecided.map_or(Ok(()), Err)?;
        snapshot.runtime.need()?;
    }
    Ok(findings)
}

fn of_stage(snapshot: &Snapshot, stage: StartStage) -> Verdict {
    let mut stuck = Vec::new();
    for pod in &snapshot.symptoms.stuck_pods {
        if let Some(failure) = &pod.failure
            && failure.stage == stage
            && !is_disproved(snapshot, pod, failure)
        {
            stuck.push((pod, failure));
        }
    }
    sort::by_key(&mut stuck, |(pod, failure)| (!failure.surely_the_nodes, pod.since));
    let Some((first, failure)) = stuck.first() else {
        return Ok(Vec::new());
    };
    let what = match stage {
        StartStage::Sandbox => "sandbox",
        StartStage::Container => "container",
    };
    // The same words can come of one pod's second network, address pool or volume.
    let is_alone =
        stuck.len() == 1 && last_success(snapshot, first, stage).is_some_and(|success| success > first.since);
    let severity = if failure.surely_the_nodes && !is_alone {
        Severity::Critical
    } else {
        Severity::Warning
    };
    let summary = format!(
        "{} cannot get a {what}: {}",
        count(stuck.len(), "pod"),
        format_errors(&stuck)
    );
    let names: Vec<_> = stuck.iter().take(10).map(|(pod, _)| pod.pod.to_string()).collect();
    let since = stuck.iter().map(|(pod, _)| pod.since).min().unwrap_or(first.since);
    let finding = Finding::new(severity, what, summary)
        .with("pods", names)
        .with("for", duration(snapshot.age(since)))
        .fix("# restore what the error names; the kubelet tries again by itself")
        .fix(read_log(snapshot));
    // Pods come before the pod network's daemon does.
    let excuse = if snapshot.starting_up() && failure.words.contains("network") {
        Some("the node is still starting")
    } else {
        snapshot.unsettled(since).then_some("that has only just begun")
    };
    unless_passing(snapshot, excuse, finding)
}

/// Quotes each distinct error, with its pods if there are several. Errors that differ only in the pod's identity are one.
fn format_errors(stuck: &[(&StuckPod, &StartFailure)]) -> String {
    let mut groups: Vec<(String, &str, Vec<&PodId>)> = Vec::new();
    for (StuckPod { pod, .. }, failure) in stuck {
        let words = failure.words.replace(&pod.uid, "");
        let mut template: Vec<_> = words.split(|it: char| !it.is_alphanumeric() && it != '-').collect();
        template.retain(|word| *word != pod.name && *word != pod.namespace);
        let template = template.join(" ");
        match groups.iter_mut().find(|(other, ..)| *other == template) {
            Some((_, _, pods)) => pods.push(pod),
            None => groups.push((template, &failure.words, vec![pod])),
        }
    }
    if let [(_, error, _)] = &groups[..] {
        return format!("`{error}`");
    }
    let (quoted, omitted) = groups.split_at(groups.len().min(MAX_QUOTED_ERRORS));
    let quoted = quoted
        .iter()
        .map(|(_, error, pods)| format!("`{error}` ({})", list(pods)));
    let omitted_pods = list(omitted.iter().flat_map(|(_, _, pods)| pods));
    let remainder = (!omitted.is_empty()).then(|| format!("other errors ({omitted_pods})"));
    quoted.chain(remainder).collect::<Vec<_>>().join("; ")
}

/// Whether another pod has got through since. Then the node has recovered, or the fault is this pod's after all.
fn is_disproved(snapshot: &Snapshot, stuck: &StuckPod, failure: &StartFailure) -> bool {
    let failed_at = match failure.at {
        Some(last) if failure.surely_the_nodes => last,
        _ => stuck.since,
    };
    // A status that shows such an error is current, whatever else has started.
    if failure.surely_the_nodes && failure.at.is_none() {
        return false;
    }
    last_success(snapshot, stuck, failure.stage).is_some_and(|success| success > failed_at)
}

fn last_success(snapshot: &Snapshot, stuck: &StuckPod, stage: StartStage) -> Option<Timestamp> {
    match stage {
        StartStage::Sandbox => {
            let sandboxes = snapshot.runtime.seen()?.sandboxes.iter();
            let alike = sandboxes.filter(|other| other.ready && other.addresses.is_empty() == stuck.host_network);
            alike.map(|sandbox| sandbox.created_at).max()
        }
        StartStage::Container => snapshot.pods.seen()?.iter().filter_map(|pod| pod.last_start).max(),
    }
}

fn under_pressure(snapshot: &Snapshot, (condition, signal, look): (&str, &str, &str)) -> Option<Finding> {
    snapshot.node.seen().filter(|node| node.is(condition))?;
    let summary = format!("the kubelet reports {condition}, so it evicts pods and turns new ones away");
    let origin = snapshot
        .settings()
        .map_or("its config", |settings| settings.origin("evictionHard"));
    let finding = Finding::new(Severity::Warning, condition, summary)
        .fix(format!("{look}  # shows who takes the most"))
        .fix(format!("# or the threshold for {signal} is too high; see {origin}"));
    Some(finding)
}

/// Pods that get a sandbox and lose it again. The kubelet logs no error for that.
fn lost_sandboxes(snapshot: &Snapshot) -> Option<Finding> {
    let pods = symptoms::with_passing_sandboxes(snapshot);
    let first = pods.first()?;
    let summary = format!(
        "the kubelet keeps replacing the sandbox of {}, such as {}",
        count(pods.len(), "pod"),
        first.id
    );
    let (namespace, name) = (shell(&first.id.namespace), shell(&first.id.name));
    let finding = Finding::new(Severity::Warning, "sandbox changed", summary)
        .fix(format!("kubectl -n {namespace} describe pod {name}"))
        .fix("# it does so when a pod's cgroup or address goes missing, or its pause process is killed");
    Some(finding)
}

/// For pods that wait for a sandbox while the log cannot be read, or does not say why.
fn without_words(snapshot: &Snapshot) -> Verdict {
    let symptoms = &snapshot.symptoms;
    let waiting = symptoms.stuck_pods.iter().filter(|pod| pod.failure.is_none());
    let Some(stuck) = waiting.min_by_key(|pod| pod.since) else {
        return Ok(Vec::new());
    };
    let why = match &symptoms.unreadable_log {
        Some(why) => format!("cannot be read: {why}"),
        None => "does not say why".into(),
    };
    let summary = format!("{} has no sandbox, and the kubelet's log {why}", stuck.pod);
    let waited = snapshot.age(stuck.since);
    // A library that journalctl lacks is one that runc may lack too.
    let is_damaged = why.contains("error while loading shared libraries");
    let others_start = last_success(snapshot, stuck, StartStage::Sandbox).is_some_and(|success| success > stuck.since);
    if others_start {
        return Ok(Vec::new());
    }
    if !is_damaged && waited < LONGEST_PAUSE {
        return unknown(summary);
    }
    let (namespace, name) = (shell(&stuck.pod.namespace), shell(&stuck.pod.name));
    let finding = Finding::new(Severity::Warning, "no sandbox", summary)
        .with("for", duration(waited))
        .fix(format!("kubectl -n {namespace} describe pod {name}"));
    let excuse = snapshot.unsettled(stuck.since).then_some("that has only just begun");
    unless_passing(snapshot, excuse, finding)
}
