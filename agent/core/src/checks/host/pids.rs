use crate::checks::{Check, Verdict};
use crate::facts::host::{holders, limits, shortage};
use crate::model::{Finding, Holder, PID_MAX, Severity, Snapshot, THREADS_MAX, unknown};
use crate::plans::host_limit;

pub const CHECK: Check = Check {
    id: "host.pids",
    title: "The node is running out of PIDs or threads",
    symptom: "Programs fail with `fork: Resource temporarily unavailable`, `pthread_create failed` or `runtime: failed to \
              create new OS thread`, in every pod and on the node.",
    cause: "Every thread and every zombie takes a PID, up to the lower of `kernel.pid_max` and `kernel.threads-max`. A pod \
            leaks threads, or its first process does not wait for its children, or the limit is low. It is a warning from \
            four fifths. Many zombies alone are information.",
    fix: "Mend the program, and set `podPidsLimit` in the kubelet's config, so that no pod can take them all.",
    repair: Some(
        "Raises a live limit that is at most half of what the node's memory bears. It edits no file. An undo puts the old \
         limit back, unless more is in use by then. Safe.",
    ),
    explained_by: &[],
    run,
};

/// One parent with this many is worth a word.
const MANY_ZOMBIES: u64 = 100;

fn run(snapshot: &Snapshot) -> Verdict {
    let resources = snapshot.resources.need()?;
    let gauges = [PID_MAX, THREADS_MAX]
        .map(|key| limits::gauges(resources, key))
        .concat();
    let Some(lowest) = gauges.iter().min_by_key(|gauge| gauge.limit) else {
        return unknown(format!("cannot read {PID_MAX}"));
    };
    let mut findings = Vec::new();
    if let Some(finding) = shortage::finding(snapshot, resources, lowest) {
        let is_a_pods = lowest.holders.first().is_some_and(|holder| holder.pod_uid.is_some());
        let advice = is_a_pods.then_some("# podPidsLimit in the kubelet's config limits each pod".to_owned());
        let alone = gauges.iter().filter(|gauge| gauge.is_short()).count() == 1;
        findings.push(
            finding
                .fixes(advice)
                .plan(host_limit::plan(snapshot, CHECK.id, lowest, alone)),
        );
    }
    let parent = resources.census.seen().and_then(|census| census.zombies.first());
    let parent = parent.filter(|parent| parent.amount >= MANY_ZOMBIES);
    findings.extend(parent.map(|parent| zombies(snapshot, parent)));
    Ok(findings)
}

fn zombies(snapshot: &Snapshot, parent: &Holder) -> Finding {
    let name = holders::name(snapshot, parent);
    let summary = format!("{name} has left {} zombies, and each keeps a PID", parent.amount);
    Finding::new(Severity::Info, "zombies", summary).fix(if parent.pod_uid.is_some() {
        "# give that container an init process, or set shareProcessNamespace: true in the pod"
    } else {
        "# they go when that process waits for them, or ends"
    })
}
