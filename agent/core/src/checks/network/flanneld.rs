//! Whether flanneld runs, when what it once set up is still there.

use std::time::Duration;

use crate::checks::{Check, Verdict};
use crate::facts::network::cni::FLANNEL_CONTAINER;
use crate::facts::network::{flannel, restart};
use crate::facts::prerequisites::programs;
use crate::model::{Cni, Container, Finding, Flanneld, FlawKind, NoVerdict, Pod, Severity, Snapshot, skipped, unknown};
use crate::text::{count, shell};

pub const CHECK: Check = Check {
    id: "network.flanneld",
    title: "flanneld is down, keeps crashing or would not start again, while its subnet.env stays",
    symptom: "Pods start and work, but cannot reach the pods of a node that has joined or rebooted since. After this node's next \
              reboot no pod starts.",
    cause: "The tunnel, the routes and subnet.env outlast flanneld, so nothing fails at once. But nobody follows the other \
            nodes any more, and subnet.env is in /run.",
    fix: "Remove the cause that flanneld's last line names.",
    repair: None,
    explained_by: &[
        "network.uplink",
        "kubelet.runtime",
        "kubelet.service",
        "kubelet.runtime-programs",
        "kubelet.pod-files",
    ],
    run,
};

const CONSEQUENCE: &str = "this node no longer learns of other nodes";

fn run(snapshot: &Snapshot) -> Verdict {
    flannel::in_use(snapshot)?;
    let state = snapshot.cni.need()?;
    if let Some(flanneld) = &state.flanneld {
        let stopped = flanneld.stopped.map(|pid| {
            let summary = format!("flanneld (PID {pid}) is stopped by a signal, so {CONSEQUENCE}");
            Finding::new(Severity::Warning, "flanneld", summary).fix(format!("kill -CONT {pid}"))
        });
        return Ok(stopped.into_iter().chain(would_not_start(snapshot, flanneld)).collect());
    }
    let Some(env) = state.subnet_env.seen() else {
        return skipped("flanneld has left no subnet.env");
    };
    if snapshot.shutting_down() {
        return unknown("flanneld is not running, but the node is shutting down");
    }
    let finding = match flannel_pod(snapshot)? {
        Some(pod) => in_a_pod(snapshot, state, pod, &env.path)?,
        None => without_a_pod(snapshot, &env.path)?,
    };
    Ok(vec![finding])
}

fn would_not_start(snapshot: &Snapshot, flanneld: &Flanneld) -> Option<Finding> {
    // The next start of k3s is the kubelet's.
    if flanneld
        .owner
        .as_ref()
        .is_some_and(|owner| restart::is_whole_service(snapshot, owner))
    {
        return None;
    }
    let files = flanneld.files.seen()?;
    let (path, kind) = if let Some(path) = files.missing.first() {
        (path, FlawKind::Missing)
    } else if !files.executable {
        (&files.program, FlawKind::NotExecutable)
    } else {
        let flaw = files
            .flaw
            .as_ref()
            .filter(|flaw| !programs::is_being_written(snapshot, flaw))?;
        (&flaw.file, flaw.kind)
    };
    let summary = format!("flanneld runs, but would not start again: {path} {kind}");
    let advice = format!("# restore {path}, which is the path that flanneld sees; do not restart it before that");
    Some(Finding::new(Severity::Warning, path, summary).fix(advice))
}

fn flannel_pod(snapshot: &Snapshot) -> Result<Option<&Pod>, NoVerdict> {
    let pods = snapshot.pods.need()?.iter();
    let own = pods.filter(|pod| pod.containers.iter().any(|name| name == FLANNEL_CONTAINER));
    Ok(own.min_by_key(|pod| pod.terminating))
}

fn last_attempt<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Result<Option<&'a Container>, NoVerdict> {
    let runtime = snapshot.runtime.need()?;
    let is_own = |container: &&Container| {
        let sandbox = runtime.sandbox(&container.sandbox);
        container.name == FLANNEL_CONTAINER && sandbox.is_some_and(|sandbox| sandbox.pod.uid == pod.local_uid())
    };
    Ok(runtime
        .containers
        .iter()
        .filter(is_own)
        .max_by_key(|container| container.attempt))
}

/// One exit is a restart. The pod's status names the loop only some time after a second.
fn ended_early(snapshot: &Snapshot, container: &Container) -> bool {
    let limit = match container.attempt {
        0 => return false,
        1 | 2 => Duration::from_secs(30),
        _ => Duration::from_mins(10),
    };
    container
        .exited_since
        .is_some_and(|created| snapshot.age(created) < limit)
}

fn in_a_pod(snapshot: &Snapshot, state: &Cni, pod: &Pod, subnet_env: &str) -> Result<Finding, NoVerdict> {
    let attempt = last_attempt(snapshot, pod)?;
    let waiting = pod.waiting.as_deref().unwrap_or_default();
    let is_stuck = ["BackOff", "Err", "Invalid"].iter().any(|word| waiting.contains(word));
    let gone_for = state.flanneld_gone_since.map(|since| snapshot.age(since));
    let is_overdue = gone_for.is_some_and(|time| time > *snapshot.config.timing.grace);
    let crashes = attempt.is_some_and(|container| ended_early(snapshot, container));
    if !is_overdue && (pod.terminating || !(is_stuck || crashes)) {
        return unknown(format!("flanneld is not running, but {} may be starting it", pod.id));
    }
    let how = match attempt {
        Some(container) if crashes || (container.attempt > 0 && waiting.contains("CrashLoop")) => {
            format!("keeps crashing, with {}", count(container.attempt as usize, "restart"))
        }
        _ => format!("does not start ({})", pod.waiting.as_ref().unwrap_or(&pod.phase)),
    };
    let last_words = state
        .flanneld_exit
        .as_ref()
        .map(|words| format!("; its last line: {words}"));
    let summary = format!(
        "flanneld in {} {how}, and {subnet_env} is from an earlier run{}",
        pod.id,
        last_words.unwrap_or_default()
    );
    let (namespace, name) = (shell(&pod.id.namespace), shell(&pod.id.name));
    Ok(Finding::new(Severity::Warning, "flanneld", summary)
        .with("waiting", &pod.waiting)
        .fix(format!("kubectl -n {namespace} describe pod {name}"))
        .fix(format!("kubectl -n {namespace} logs {name} -c {FLANNEL_CONTAINER}")))
}

fn without_a_pod(snapshot: &Snapshot, subnet_env: &str) -> Result<Finding, NoVerdict> {
    let gone_since = snapshot.cni.need()?.flanneld_gone_since;
    if snapshot.starting_up() || gone_since.is_some_and(|since| snapshot.unsettled(since)) {
        return unknown("flanneld is not running, but may be restarting");
    }
    let summary = format!(
        "flanneld is not running and no flannel pod is bound to this Node; {subnet_env} is from an earlier run, and {CONSEQUENCE}"
    );
    let advice = "# see why flannel's DaemonSet has no pod here, or read the journal of flanneld's unit";
    Ok(Finding::new(Severity::Warning, "flanneld", summary).fix(advice))
}
