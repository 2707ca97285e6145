//! Compares what worked at admission with the state after a plan's last change.

use std::collections::HashSet;
use std::time::Duration;

use super::Inspection;
use super::context::{Context, Job};
use crate::actions::Change;
use crate::checks::Registry;
use crate::facts::network::costly_checks::{DNS, REACHABILITY, SERVICES};
use crate::model::{Baseline, CheckResult, Finding, IpFamily, Severity, Snapshot, Status, area_of};
use crate::text::duration;

/// The other areas fail because of workloads, hardware, storage servers or the operator's own rules.
const COMPARED_AREAS: [&str; 2] = ["network", "kubelet"];
/// Checks of `COMPARED_AREAS` that begin to fail with load, with age, or with a change that is not in effect yet.
const IGNORED_CHECKS: [&str; 8] = [
    "network.conntrack",
    "network.neighbours",
    "network.ip-leases",
    "network.leftovers",
    "kubelet.certificates",
    "kubelet.exec-start",
    "kubelet.next-start",
    "kubelet.restart-pending",
];
/// Checks that send packets. Below `Severity::Critical`, the fault can be a peer's or the cluster's.
const PROBE_CHECKS: [&str; 3] = [REACHABILITY, SERVICES, DNS];

pub fn capture_baseline(inspection: &Inspection) -> Baseline {
    let snapshot = &inspection.snapshot;
    let is_compared = |check: &&CheckResult| {
        check.status == Status::Pass
            && COMPARED_AREAS.contains(&check.area())
            && !IGNORED_CHECKS.contains(&check.id.as_str())
    };
    let passing_checks = inspection.report.checks.iter().filter(is_compared);
    let has_default_route = |family: &IpFamily| {
        let network = snapshot.network.seen();
        network.is_some_and(|network| network.has_default_route(*family))
    };
    let ready_uids = collect_ready_pod_uids(snapshot).unwrap_or_default();
    let pods = snapshot.known_pods().iter();
    let running_pods = pods.filter(|pod| pod.phase == "Running" && ready_uids.contains(pod.local_uid()));
    Baseline {
        passing_checks: passing_checks.map(|check| check.id.clone()).collect(),
        default_routes: IpFamily::ALL.into_iter().filter(has_default_route).collect(),
        running_pods: running_pods.map(|pod| pod.local_uid().to_owned()).collect(),
    }
}

pub enum Comparison {
    NoRegression,
    /// Something has stopped working, and may still recover.
    Pending,
    /// The description of a regression that has outlasted its timeout.
    Persistent(String),
}

/// The uptimes at which the current regressions were first seen.
#[derive(Debug, Clone, Default)]
pub struct RegressionTracker {
    route_lost_at: Option<Duration>,
    failing_since: Option<Duration>,
}

impl RegressionTracker {
    /// Without `is_api_reachable` only routes are compared: an API outage makes checks fail and pod statuses stale.
    pub fn compare(
        &mut self,
        context: &Context,
        job: &Job,
        inspection: &Inspection,
        is_api_reachable: bool,
    ) -> Comparison {
        let snapshot = &inspection.snapshot;
        let Some(admitted) = job.record.admitted.as_ref().filter(|_| !snapshot.shutting_down()) else {
            return Comparison::NoRegression;
        };
        let baseline = &admitted.baseline;
        let lost_route = find_lost_route(baseline, snapshot);
        let failure = is_api_reachable
            .then(|| find_failed_check(baseline, job, inspection).or_else(|| find_stopped_pod(baseline, snapshot)))
            .flatten();
        // A restarted daemon needs time to recover, and a dead peer to be marked NotReady. A route waits for neither.
        let candidates = [
            (lost_route, &mut self.route_lost_at, *context.timing().settle),
            (failure, &mut self.failing_since, *context.timing().verify),
        ];
        let mut comparison = Comparison::NoRegression;
        for (regression, first_seen_at, timeout) in candidates {
            let Some(description) = regression else {
                *first_seen_at = None;
                continue;
            };
            if context.since(*first_seen_at.get_or_insert(context.now.uptime)) >= timeout {
                return Comparison::Persistent(format!("regression for {}: {description}", duration(timeout)));
            }
            comparison = Comparison::Pending;
        }
        comparison
    }
}

fn find_lost_route(baseline: &Baseline, snapshot: &Snapshot) -> Option<String> {
    baseline.default_routes.iter().find_map(|family| {
        let state = match snapshot.network.need() {
            Ok(network) if network.has_default_route(*family) => return None,
            Ok(_) => "is gone".into(),
            Err(error) => format!("cannot be read: {}", error.reason()),
        };
        Some(format!(
            "the {family} default route existed before the repair, and {state}"
        ))
    })
}

fn find_failed_check(baseline: &Baseline, job: &Job, inspection: &Inspection) -> Option<String> {
    let checks = inspection.report.checks.iter();
    let mut passed_before = checks.filter(|check| baseline.passing_checks.contains(&check.id));
    passed_before.find_map(|check| {
        let min_severity = if PROBE_CHECKS.contains(&check.id.as_str()) {
            Severity::Critical
        } else {
            Severity::Warning
        };
        // A finding with `caused_by` is represented by its cause, which is compared itself.
        let is_root_cause = |finding: &&Finding| finding.severity >= min_severity && finding.caused_by.is_none();
        let finding = check.findings.iter().find(is_root_cause)?;
        is_attributable(job, &check.id).then(|| {
            format!(
                "{} passed before the repair, and now fails: {}",
                check.id, finding.summary
            )
        })
    })
}

/// Whether a new failure of `check_id` can be a side effect of the plan.
fn is_attributable(job: &Job, check_id: &str) -> bool {
    let repaired_checks = &job.record.plan.checks;
    let changes_configuration = job.actions.iter().any(|action| {
        let nature = action.nature();
        nature.is_change() && nature.failure_is_the_repairs()
    });
    // Deleting logs or evicting a pod to free disk space does not change the network.
    let repairs_network = repaired_checks.iter().any(|id| area_of(id) == "network");
    if area_of(check_id) == "network" && !changes_configuration && !repairs_network {
        return false;
    }
    // A check that depends on a repaired one was evaluated on wrong inputs before, such as a stray CNI config or the pod
    // statuses of a hung kubelet. Its failure is an older fault that the repair has exposed. A probe has no such inputs.
    let registry = Registry::built_in();
    let mut causes = registry.get(check_id).into_iter().flat_map(|entry| &entry.explained_by);
    PROBE_CHECKS.contains(&check_id) || !causes.any(|cause| repaired_checks.iter().any(|id| id == cause))
}

/// An evicted, deleted or completed pod is no regression, nor is a container's crash, which leaves its sandbox ready.
fn find_stopped_pod(baseline: &Baseline, snapshot: &Snapshot) -> Option<String> {
    let ready_uids = collect_ready_pod_uids(snapshot)?;
    let pods = baseline.running_pods.iter().filter_map(|uid| snapshot.pod(uid));
    pods.filter(|pod| !pod.terminating).find_map(|pod| {
        let state = match &pod.rejection_reason {
            Some(reason) => format!("the kubelet has rejected it with {reason}"),
            None if pod.finished() || ready_uids.contains(pod.local_uid()) => return None,
            None => "now has no ready sandbox".into(),
        };
        Some(format!("pod {} ran before the repair, and {state}", pod.id))
    })
}

/// `None` if the runtime could not be read.
fn collect_ready_pod_uids(snapshot: &Snapshot) -> Option<HashSet<&str>> {
    let sandboxes = snapshot.runtime.seen()?.sandboxes.iter();
    let ready = sandboxes.filter(|sandbox| sandbox.ready);
    Some(ready.map(|sandbox| sandbox.pod.uid.as_str()).collect())
}
