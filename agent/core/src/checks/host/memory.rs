use crate::checks::{Check, Verdict};
use crate::facts::host::{holders, memory};
use crate::facts::kubelet::joined;
use crate::model::{Finding, Resources, Severity, Snapshot};
use crate::text::bytes;

pub const CHECK: Check = Check {
    id: "host.memory",
    title: "The node is short of memory",
    symptom: "Pods are evicted with `The node was low on resource: memory`, or the node stops answering before the kubelet \
              can evict any, and comes back with `System OOM encountered`.",
    cause: "A pod with no memory limit, a process of the node, or files on a tmpfs. It is a warning a twentieth of the memory \
            above the kubelet's threshold, and critical below that threshold or while all work stalls. A kubelet that \
            reserves nothing, as kubeadm leaves it, lets pods take what the system needs. That alone is information.",
    fix: "Give the pod a memory limit, and set `systemReserved` and `kubeReserved` in the kubelet's config.",
    repair: None,
    explained_by: &[],
    run,
};

const RESERVE: &str = "# set memory under systemReserved and kubeReserved in the kubelet's config";
const UNRESERVED: &str = "the kubelet reserves no memory for itself and the system";

fn run(snapshot: &Snapshot) -> Verdict {
    let resources = snapshot.resources.need()?;
    let settings = joined(snapshot).ok().and(snapshot.settings());
    let unreserved = settings.is_some_and(|settings| settings.reserves_memory == Some(false));
    let Some(severity) = memory::shortage(snapshot, &resources.memory) else {
        let note = Finding::new(Severity::Info, "reservation", UNRESERVED).fix(RESERVE);
        return Ok(Vec::from_iter(unreserved.then_some(note)));
    };
    let mut finding = short(snapshot, resources, severity);
    if unreserved {
        finding.summary = format!("{}; {UNRESERVED}", finding.summary);
        finding = finding.fix(RESERVE);
    }
    Ok(vec![finding])
}

fn short(snapshot: &Snapshot, resources: &Resources, severity: Severity) -> Finding {
    let memory = &resources.memory;
    let all = resources.census.seen().map_or(&[][..], |census| &census.memory);
    let most = all.first().map_or(0, |holder| holder.amount);
    let (owner, fix) = if memory.shared > most.max(memory.kernel) {
        (
            format!("; tmpfs and shared memory have the most, {}", bytes(memory.shared)),
            "df -h -t tmpfs  # an emptyDir in memory takes a sizeLimit",
        )
    } else if memory.kernel > most && !all.is_empty() {
        (
            format!("; the kernel itself has the most, {}", bytes(memory.kernel)),
            "slabtop --once --sort=c | head -20",
        )
    } else {
        let fix = match all.first() {
            Some(holder) if holder.pod_uid.is_some() => "# set or lower resources.limits.memory in that pod",
            Some(holder) if holder.unit.is_some() => "# MemoryMax limits a unit",
            _ => "ps -eo rss,pid,comm --sort=-rss | head",
        };
        (holders::largest(snapshot, all, bytes), fix)
    };
    let stall = match memory.stalled.filter(|_| memory::is_thrashing(memory)) {
        Some(percent) => format!(", and all work waits for it {percent}% of the time"),
        None => String::new(),
    };
    let (available, total) = (bytes(memory.available), bytes(memory.total));
    let summary = format!("{available} of {total} of memory is available{stall}{owner}");
    Finding::new(severity, "memory", summary)
        .with("eviction_threshold", bytes(memory::threshold(snapshot, memory)))
        .with("holders", holders::listed(snapshot, all, bytes))
        .fix(fix)
}
