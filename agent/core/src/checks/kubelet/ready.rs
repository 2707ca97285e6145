use std::time::Duration;

use crate::checks::{Check, Verdict};
use crate::facts::kubelet::joined;
use crate::facts::membership::{self, Silence};
use crate::facts::wording::{quoting, read_log, restart_kubelet, unless_passing, with_complaint};
use crate::model::{Condition, Finding, Node, Process, Severity, Snapshot, age, unknown};
use crate::text::duration;

pub const CHECK: Check = Check {
    id: "kubelet.ready",
    title: "The Node is not Ready, or its kubelet has gone silent",
    symptom: "`kubectl get nodes` shows NotReady, with `container runtime network not ready`, `PLEG is not healthy` or `Kubelet \
              stopped posting node status`.",
    cause: "Anything. The finding quotes the kubelet, and follows from another check's if that knows the cause. A Node still says \
            Ready for most of a minute after its kubelet has frozen or lost touch, so the process and its Lease count too. The \
            agent waits for `timing.settle`, for twice that after the API server's return, or for `timing.grace` while a node \
            joins or boots. A single `check` warns at once.",
    fix: "Remove the cause that the kubelet names. Its journal has more.",
    repair: None,
    explained_by: &[
        "kubelet.runtime",
        "kubelet.service",
        "network.uplink",
        "kubelet.api-access",
        "kubelet.registration",
        "network.cni-config",
        "storage.mounts",
        "kernel.hung-tasks",
    ],
    run,
};

/// A kubelet posts its first status within this time of its start.
const FIRST_STATUS: Duration = Duration::from_secs(20);

fn run(snapshot: &Snapshot) -> Verdict {
    let process = joined(snapshot)?.process.as_ref();
    if let Some(process) = process
        && let Some(how) = membership::of(snapshot).and_then(|membership| membership.frozen.as_ref())
    {
        return Ok(vec![frozen(snapshot, process, how)]);
    }
    let node = snapshot.node.need()?;
    let ready = node.condition("Ready");
    if !node.is("Ready") {
        let excuse = excuse(snapshot, node, ready, process);
        return unless_passing(snapshot, excuse, not_ready(snapshot, node, ready));
    }
    if process.is_none() {
        return unknown("the Node says Ready, but no kubelet runs to keep that true");
    }
    match membership::silence(snapshot) {
        Some(silence) => unless_passing(
            snapshot,
            membership::awaits_reconnection(snapshot),
            silent(snapshot, silence),
        ),
        None => Ok(Vec::new()),
    }
}

fn frozen(snapshot: &Snapshot, process: &Process, how: &str) -> Finding {
    let name = snapshot.unit.seen().map_or("the kubelet", |unit| &unit.name);
    let summary = format!("{name} is frozen: its process is {how}, so it starts no pod and posts no status");
    let fix = if how.contains("signal") {
        format!("kill -CONT {}", process.pid)
    } else {
        "# thaw that cgroup; if systemd froze it, with `systemctl thaw`".into()
    };
    Finding::new(Severity::Critical, "kubelet", summary).fix(fix)
}

fn silent(snapshot: &Snapshot, silence: Silence) -> Finding {
    let severity = if silence.expired {
        Severity::Critical
    } else {
        Severity::Warning
    };
    let summary = "the Node still says Ready, but the kubelet no longer renews its Lease";
    Finding::new(severity, "kubelet", with_complaint(snapshot, summary))
        .with("for", duration(silence.lasts))
        .fix(read_log(snapshot))
        .fix(restart_kubelet(snapshot))
}

fn not_ready(snapshot: &Snapshot, node: &Node, ready: Option<&Condition>) -> Finding {
    let message = ready.and_then(|ready| ready.message.as_ref());
    let summary = match ready {
        Some(ready) if ready.status == "False" => quoting("the Node is not Ready", "the kubelet says", message),
        _ => with_complaint(snapshot, "the Node is not Ready, because its kubelet posts no status"),
    };
    let since = ready.and_then(|ready| ready.since).unwrap_or(node.created_at);
    Finding::new(Severity::Critical, "kubelet", summary)
        .with("for", duration(snapshot.age(since)))
        .fix(read_log(snapshot))
}

fn excuse(
    snapshot: &Snapshot,
    node: &Node,
    ready: Option<&Condition>,
    process: Option<&Process>,
) -> Option<&'static str> {
    let since = ready.and_then(|ready| ready.since).unwrap_or(node.created_at);
    let started_at = process.map(|process| process.started_at);
    let came_up_at = started_at.map_or(snapshot.taken_at, |start| start.max(node.created_at));
    // A node that has been Ready since it came up is no longer starting, however young it is.
    if snapshot.starting_up() && age(since, came_up_at) < FIRST_STATUS {
        return Some("the node is still starting");
    }
    // The kubelet holds a shutdown up while it ends its pods, and systemd does not show that.
    let message = ready.and_then(|ready| ready.message.as_deref()).unwrap_or_default();
    if message.contains("node is shutting down") && snapshot.age(since) < *snapshot.config.timing.grace {
        return Some("the node is shutting down");
    }
    if snapshot.unsettled(since) {
        return Some("that has only just begun");
    }
    let loops = snapshot.unit.seen().is_some_and(|unit| unit.restarts > 0);
    let has_not_posted = ready.is_none_or(|ready| ready.status != "False");
    if !has_not_posted {
        return None;
    }
    if !loops && started_at.is_some_and(|start| snapshot.unsettled(start)) {
        return Some("the kubelet has only just started");
    }
    process.and(membership::awaits_reconnection(snapshot))
}
