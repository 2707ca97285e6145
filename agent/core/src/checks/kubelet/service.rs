use crate::checks::{Check, Verdict};
use crate::facts::certificates::{self, Validity};
use crate::facts::hang::{self, Patient};
use crate::facts::kubelet::{describe_runtime_fault, joined, runtime_may_be_restarting};
use crate::facts::wording::{quoting, read_log, restart_kubelet, unless_passing};
use crate::facts::{crashes, membership, next_start};
use crate::model::{Finding, HangState, HealthFailure, Kubelet, Severity, Snapshot, Unit};
use crate::plans::hung_restart;
use crate::text::{duration, shell};

pub const CHECK: Check = Check {
    id: "kubelet.service",
    title: "The kubelet is down, keeps dying, or hangs",
    symptom: "The Node is NotReady with `Kubelet stopped posting node status`.",
    cause: "The unit is stopped, failed, or restarts again and again. The finding quotes its last error, and says so where \
            another check knows why. Only the host service can report this on a node that has rebooted, since the DaemonSet needs a kubelet to start. \
            A kubelet that comes up each time is a warning from three deaths in half an hour. One that runs also has to answer \
            on its health endpoint.",
    fix: "Remove the cause and start the unit. Its journal has the kubelet's last words.",
    repair: Some(
        "Restarts a kubelet that has not answered for `timing.grace` while its Node is not Ready, given proof that the same \
         kubelet will come back. Safe, or disruptive if its unit runs other commands too. One that is down is never started.",
    ),
    explained_by: &[],
    run,
};

const CRASH_LOOP: u32 = 3;

struct Outage {
    /// How the kubelet is down.
    state: String,
    /// Why that may pass by itself.
    excuse: Option<&'static str>,
}

/// A fault that keeps the kubelet down, and the check that reports it.
struct Cause {
    check: &'static str,
    summary: String,
}

fn run(snapshot: &Snapshot) -> Verdict {
    let Some(Outage { state, mut excuse }) = outage(snapshot, joined(snapshot)?) else {
        return while_running(snapshot);
    };
    let cause = cause(snapshot);
    let summary = match &cause {
        Some(cause) => format!("{state}: {}", cause.summary),
        None => state,
    };
    if cause.is_none() && snapshot.starting_up() {
        excuse = excuse.or(Some("the node is still starting"));
    }
    let summary = quoting(&summary, "its last error", snapshot.symptoms.kubelet_exit.as_ref());
    let mut finding = Finding::new(Severity::Critical, "kubelet", summary);
    if let Some(unit) = snapshot.unit.seen() {
        // systemd resets it when the next run of a loop begins.
        if unit.exit_status != 0 || !is_looping(unit) {
            finding = finding.with("last_exit_status", unit.exit_status);
        }
        if !is_looping(unit) {
            finding = finding.with("for", duration(snapshot.age(unit.state_since)));
        }
        finding = finding.fix(format!("journalctl -u {} -n 50", shell(&unit.name)));
        // No proof is asked for here: a kubelet that is down has nothing to lose.
        if cause.is_some() {
            finding = finding.fix("# once the cause is removed:");
        }
        finding = finding.fix(format!("systemctl restart {}", shell(&unit.name)));
    }
    if let Some(cause) = cause
        && !snapshot.config.disables(cause.check)
    {
        finding.caused_by = Some(cause.check.to_owned());
    }
    unless_passing(snapshot, excuse, finding)
}

fn while_running(snapshot: &Snapshot) -> Verdict {
    // `kubelet.ready` says how to wake a frozen one. Only one that stays stopped is taken for hung.
    let state = Patient::Kubelet.hang(snapshot).map(|hang| hang.state);
    let is_frozen = membership::of(snapshot).is_some_and(|membership| membership.frozen.is_some());
    let is_left_to_wake = match state {
        Some(HangState::Stopped) => !Patient::Kubelet.has_hung_long(snapshot),
        _ => is_frozen,
    };
    match hang::health_failure(snapshot) {
        Some(failure) if !is_left_to_wake => unhealthy(snapshot, failure, state),
        _ => crashes::frequent(snapshot, &snapshot.daemons.kubelet).map(Vec::from_iter),
    }
}

fn unhealthy(snapshot: &Snapshot, failure: &HealthFailure, state: Option<HangState>) -> Verdict {
    let HealthFailure { pid, url, answer, .. } = failure;
    let (how, first_aid) = match state {
        Some(HangState::Stopped) => (
            "is stopped by a signal, and",
            vec![format!("kill -CONT {pid}"), "# if it still does not respond:".into()],
        ),
        _ => ("runs, and", vec![read_log(snapshot)]),
    };
    let severity = if snapshot.node.seen().is_some_and(|node| node.is("Ready")) {
        Severity::Warning
    } else {
        Severity::Critical
    };
    let finding = Finding::new(severity, "health", format!("the kubelet {how} {url} {answer}"))
        .with("for", failure.since.map(|since| duration(snapshot.age(since))))
        .fixes(first_aid)
        .fix(hung_restart::by_hand(
            snapshot,
            Patient::Kubelet,
            restart_kubelet(snapshot),
        ))
        .plan(hung_restart::plan(snapshot, CHECK.id, Patient::Kubelet));
    let is_new = failure.since.is_none_or(|since| snapshot.unsettled(since));
    unless_passing(snapshot, is_new.then_some("it may only be slow"), finding)
}

fn is_looping(unit: &Unit) -> bool {
    unit.restarts >= CRASH_LOOP
}

fn outage(snapshot: &Snapshot, kubelet: &Kubelet) -> Option<Outage> {
    let unit = snapshot.unit.seen();
    if let Some(process) = &kubelet.process {
        let between_crashes = snapshot.unsettled(process.started_at) && unit.is_some_and(is_looping);
        if !between_crashes {
            return None;
        }
    }
    let Some(unit) = unit else {
        // Only systemd knows since when, and it stops answering late in a shutdown. The Node shows an outage within a minute.
        let is_ready = snapshot.node.seen().is_some_and(|node| node.is("Ready"));
        return Some(Outage {
            state: "no kubelet is running".into(),
            excuse: is_ready.then_some("the Node is still Ready, so it may only just have stopped"),
        });
    };
    if is_looping(unit) && unit.active_state != "inactive" {
        return Some(Outage {
            state: format!("{} is crash-looping, with {} restarts", unit.name, unit.restarts),
            excuse: None,
        });
    }
    let state = match unit.active_state.as_str() {
        "active" => format!("{} is active, but no kubelet runs", unit.name),
        state => format!("{} is {state}", unit.name),
    };
    Some(Outage {
        state,
        excuse: snapshot
            .unsettled(unit.state_since)
            .then_some("that has only just begun"),
    })
}

fn cause(snapshot: &Snapshot) -> Option<Cause> {
    if let Some(fault) = &snapshot.runtime_fault
        && !runtime_may_be_restarting(snapshot, fault)
    {
        return Some(Cause {
            check: "kubelet.runtime",
            summary: describe_runtime_fault(fault),
        });
    }
    for fault in next_start::faults(snapshot).unwrap_or_default() {
        if fault.stops_restart() {
            return Some(Cause {
                check: "kubelet.next-start",
                summary: fault.to_string(),
            });
        }
    }
    for state in certificates::states(snapshot).unwrap_or_default() {
        if state.stops_start() && matches!(state.validity, Validity::Expired { .. }) {
            return Some(Cause {
                check: "kubelet.certificates",
                summary: state.to_string(),
            });
        }
    }
    let membership = membership::of(snapshot).filter(|membership| !membership.bootstrapping)?;
    membership.unusable.as_ref().map(|file| Cause {
        check: "kubelet.api-access",
        summary: format!("{} {}", file.path, file.problem),
    })
}
