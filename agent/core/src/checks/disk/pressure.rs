use serde_json::{Value, json};

use crate::checks::{Check, Verdict};
use crate::facts::disk::{
    Culprit, Gauge, SafeMeans, advice, blame, describe, find_culprits, gauges, get_severity, growth,
};
use crate::model::{Finding, Severity, Snapshot, UsageEntry};
use crate::plans::{disk_cleanup, disk_eviction};
use crate::text::{list, percent};

pub const CHECK: Check = Check {
    id: "disk.pressure",
    title: "A disk is at or near the kubelet's eviction threshold",
    symptom: "Pods are evicted with `The node was low on resource: ephemeral-storage`, or stay Pending on the \
              `node.kubernetes.io/disk-pressure` taint.",
    cause: "Free bytes or inodes on the node or image file system are under a threshold, or within `disk.margin` of it. The \
            kubelet counts the blocks reserved for root as used, so `df` looks better than this. It can only evict pods and \
            remove images, whatever really fills the disk; the finding names what grows, or else the largest use.",
    fix: "Remove what the finding names.",
    repair: Some(
        "Safe: deletes the remains of pods that are gone and unused images that their registry serves, and near the threshold \
         also rotated container logs and the rotated host logs that the config lists. It stops at its goal, and deletes nothing \
         that is in use. Disruptive, and only if that was not enough and the kubelet is about to evict: evicts the fewest \
         pods that are the cause.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let mut findings = Vec::new();
    for gauge in &gauges(snapshot)? {
        let Some(severity) = get_severity(snapshot, gauge) else {
            continue;
        };
        let means = SafeMeans::new(snapshot, gauge);
        let shortage = shortage(snapshot, gauge, &means, severity);
        let may_evict = shortage.is_problem() && disk_cleanup::exhausted(snapshot, gauge, &means);
        findings.push(shortage.plan(disk_cleanup::plan(snapshot, gauge, &means)));
        if may_evict {
            findings.extend(propose_eviction(snapshot, gauge, &find_culprits(snapshot, gauge)));
        }
    }
    Ok(findings)
}

fn summary(snapshot: &Snapshot, gauge: &Gauge) -> String {
    let threshold = gauge.show(gauge.threshold);
    let state = if gauge.rule.is_none() {
        "and the kubelet has no threshold for it".to_owned()
    } else if gauge.breached() {
        format!("under the kubelet's eviction threshold of {threshold}")
    } else if gauge.held(snapshot) {
        format!(
            "and the kubelet holds DiskPressure until {} are",
            gauge.show(gauge.release)
        )
    } else {
        format!("close to the kubelet's eviction threshold of {threshold}")
    };
    format!(
        "{} has {} ({}) free, {state}{}",
        gauge.fs.mount_point,
        gauge.show(gauge.available),
        percent(gauge.available, gauge.capacity),
        blame(snapshot, gauge)
    )
}

fn shortage(snapshot: &Snapshot, gauge: &Gauge, means: &SafeMeans, severity: Severity) -> Finding {
    let need = gauge.shortfall(snapshot);
    let mut finding = Finding::new(severity, gauge.subject(), summary(snapshot, gauge))
        .with("threshold", &gauge.rule)
        .with("to_free", gauge.show(need));
    finding = match gauge.fs.usage.need() {
        Ok(usage) => finding
            .with("usage", usage_rows(snapshot, gauge))
            .with("usage_partial", &usage.partial),
        Err(why) => finding.with("usage_unknown", why.reason()),
    };
    finding = finding.with("safe_to_free", gauge.show(means.estimate()));
    if let Some(why) = &means.images_kept {
        finding = finding.with("never_removed", why);
    }
    finding = finding.with("images_kept", &means.unavailable_images);
    if severity == Severity::Info {
        let reclaimable = gauge.show(gauge.image_cache(snapshot));
        return finding.fix(format!(
            "# no action is needed: the kubelet removes {reclaimable} of unused images before it evicts a pod"
        ));
    }
    finding = finding.with("logs_kept", disk_cleanup::explain_kept_logs(snapshot, gauge, means));
    let soon = gauge.fs.removable_soon.get(gauge.resource);
    if soon > 0 {
        finding = finding.with("safe_after_orphan_age", gauge.show(soon));
    }
    if let Some(why) = &means.incomplete {
        let caveat = format!("more may be safe to free, so no pod is evicted: {why}");
        finding = finding.with("search_incomplete", caveat);
    } else if need > means.estimate() {
        finding = finding.with("beyond_safe_cleanup", gauge.show(need - means.estimate()));
    }
    finding
        .with(
            "growing",
            growth::evidence(snapshot, gauge, growth::dominant(snapshot, gauge)),
        )
        .fixes(advice::for_shortage(snapshot, gauge, means))
}

fn usage_rows(snapshot: &Snapshot, gauge: &Gauge) -> Vec<Value> {
    let row = |entry: &UsageEntry| {
        json!({
            "what": describe(snapshot, entry),
            "category": entry.category,
            gauge.resource.name(): entry.size.get(gauge.resource),
        })
    };
    gauge.holders().into_iter().take(10).map(row).collect()
}

/// `None` if `culprits` is empty.
fn propose_eviction(snapshot: &Snapshot, gauge: &Gauge, culprits: &[Culprit]) -> Option<Finding> {
    let largest = describe(snapshot, culprits.first()?.largest);
    let pods: Vec<_> = culprits.iter().map(|culprit| culprit.pod).collect();
    let summary = format!(
        "evicting {} would free {}; the largest part is the {largest}",
        list(pods.iter().map(|pod| &pod.id)),
        gauge.show(culprits.iter().map(|culprit| culprit.size).fold(0, u64::saturating_add))
    );
    let fixes = culprits.iter().map(|culprit| {
        let effect = format!("loses the {}", describe(snapshot, culprit.largest));
        advice::delete_pod(culprit.pod, &effect)
    });
    let finding = Finding::new(Severity::Warning, format!("{} pods", gauge.subject()), summary);
    Some(finding.fixes(fixes).plan(disk_eviction::evict(snapshot, gauge, &pods)))
}
