//! The kernel keeps killing processes for want of memory.

use crate::checks::{Check, Verdict};
use crate::facts::kernel::ledger::{self, Run};
use crate::facts::kernel::words;
use crate::model::{Culprit, Fault, Finding, Happening, Severity, Snapshot};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: words::OOM_KILLS,
    title: "The kernel keeps killing processes for want of memory",
    symptom: "Containers end with `OOMKilled` or exit code 137, or lose a child process without a trace. The kernel logs \
              `Out of memory: Killed process` or `Memory cgroup out of memory`.",
    cause: "A container reached its own limit, or the node ran out before the kubelet could evict a pod. Each kill is an \
            Event that says which. Three within `timing.kernelQuiet` are a finding, which is a warning \
            only if the node ran out.",
    fix: "For a container's own limit, raise it or mend the leak. For the node, give pods requests that match their use, and \
          reserve memory with the kubelet's `systemReserved` and `kubeReserved`.",
    repair: None,
    explained_by: &[],
    run,
};

const REPEATED: u64 = 3;
const NODE: &str = "the node's memory";

fn run(snapshot: &Snapshot) -> Verdict {
    let runs = ledger::runs(snapshot, &snapshot.kernel.need()?.log, &subject);
    Ok(runs.iter().filter(|run| run.seconds >= REPEATED).map(finding).collect())
}

fn subject(happening: &Happening) -> Option<String> {
    match happening.report.fault {
        Fault::OomKill(limit) if limit.is_the_nodes() => Some(NODE.into()),
        Fault::OomKill(_) => words::group(happening.owner.as_ref()?),
        _ => None,
    }
}

fn finding(run: &Run) -> Finding {
    let summary = format!("{} OOM kills lately; {}", run.count, words::sentence(run.latest));
    if run.subject == NODE {
        return Finding::new(Severity::Warning, NODE, summary)
            .fix("ps -eo rss,pid,comm,cgroup --sort=-rss | head")
            .fix("# give pods memory requests that match their use, and set the kubelet's systemReserved");
    }
    let look = match &run.latest.owner {
        Some(Culprit::Pod { pod, .. }) if !pod.name.is_empty() => Some(format!(
            "kubectl describe pod -n {} {}",
            shell(&pod.namespace),
            shell(&pod.name)
        )),
        Some(Culprit::Unit(unit)) => Some(format!("systemctl show -p MemoryMax -- {}", shell(unit))),
        _ => None,
    };
    Finding::new(Severity::Info, &run.subject, summary)
        .fixes(look)
        .fix("# raise its memory limit, or find out why it needs more")
}
