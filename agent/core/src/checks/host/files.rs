use crate::checks::{Check, Verdict};
use crate::facts::host::{holders, limits, shortage};
use crate::model::{Descriptors, FILE_MAX, Finding, INOTIFY_INSTANCES, INOTIFY_WATCHES, Severity, Snapshot};
use crate::plans::host_limit;

pub const CHECK: Check = Check {
    id: "host.files",
    title: "The node is running out of file handles, or of inotify instances or watches",
    symptom: "`failed to create fsnotify watcher: too many open files`, `inotify_add_watch: no space left on device` on a disk \
              with room, or `too many open files in system`. `kubectl logs -f` ends, and new pods crash.",
    cause: "The kernel limits inotify for each user, so all pods that run as root share 128 instances with the kubelet and \
            the runtime by default. It is a warning from nine tenths, and for file handles from four fifths. Another user's \
            limit that only one pod or unit draws on is information. The kubelet's and the runtime's own limits count too.",
    fix: "Raise the sysctl that the finding names, in a file of sysctl.d too, or mend the program that leaks.",
    repair: Some(
        "Raises a live limit that is at most half of what the node's memory bears. It edits no file. An undo puts the old \
         limit back, unless more is in use by then. Safe.",
    ),
    explained_by: &[],
    run,
};

const LIMITS: [&str; 3] = [FILE_MAX, INOTIFY_INSTANCES, INOTIFY_WATCHES];

fn run(snapshot: &Snapshot) -> Verdict {
    let resources = snapshot.resources.need()?;
    let census = resources.census.seen();
    let daemons = census.into_iter().flat_map(|census| &census.descriptors);
    let of_daemons: Vec<_> = daemons.filter_map(|daemon| own_limit(snapshot, daemon)).collect();
    let all = LIMITS.map(|key| limits::gauges(resources, key));
    let short = all.iter().filter(|gauges| gauges.iter().any(limits::Gauge::is_short));
    // With a gap the check cannot pass, whatever is raised.
    let alone = short.count() == 1 && of_daemons.is_empty() && limits::whole_census(resources).is_ok();
    let mut findings = Vec::new();
    for gauges in &all {
        // All users have the one limit, so it gets one plan.
        let mut has_plan = false;
        for (rank, gauge) in gauges.iter().enumerate() {
            let Some(mut finding) = shortage::finding(snapshot, resources, gauge) else {
                continue;
            };
            if !has_plan {
                finding = finding.plan(host_limit::plan(snapshot, CHECK.id, gauge, alone && rank == 0));
                has_plan = finding.plan.is_some();
            }
            findings.push(finding);
        }
    }
    findings.extend(of_daemons);
    if !findings.iter().any(Finding::is_problem) && limits::whole_census(resources)?.inotify_watches.is_none() {
        let summary = "inotify watches are not counted: with so high a limit, that could take too much memory";
        findings.push(Finding::new(Severity::Info, "uncounted watches", summary));
    }
    Ok(findings)
}

fn own_limit(snapshot: &Snapshot, Descriptors { holder, limit }: &Descriptors) -> Option<Finding> {
    if holder.amount < limit - limit / 5 {
        return None;
    }
    let name = holders::name(snapshot, holder);
    let summary = format!(
        "{name} has {} of the {limit} open files that it may have",
        holder.amount
    );
    let finding = Finding::new(Severity::Warning, &holder.process, summary);
    Some(finding.fix("# raise LimitNOFILE in its unit; that counts from its next start"))
}
