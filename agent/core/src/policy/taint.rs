//! Whether the Node is to have nodetend's taint, and the fleet's limits on that.

use std::time::Duration;

use jiff::Timestamp;

use super::Grant;
use crate::config::{Config, Percent};
use crate::model::{CheckResult, Finding, FleetLease, Node, Report, Severity, Status, Taint, age, keys};
use crate::text::float;

/// A slot's holder has this long to taint its Node. It is several times what the requests between the two can take.
const CLAIM: Duration = Duration::from_mins(2);

#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    /// This check is critical.
    Tainted(String),
    /// The check that the taint names cannot be made, so its fault has not been seen to clear.
    AsItIs,
    /// The policy asks for taints, and the fault is gone. It may come back in a moment.
    Cleared,
    /// No policy asks for it any more, or its finding is silenced.
    Withdrawn,
}

pub fn wanted(node: &Node, config: &Config, report: &Report) -> Wanted {
    let scopes = Grant::read(node, config).map_or_default(|grant| grant.taint);
    let mut checks: Vec<_> = report.checks.iter().collect();
    checks.retain(|check| scopes.iter().any(|scope| scope.covers(&check.id)));
    let named = node
        .own_taint()
        .and_then(|taint| checks.iter().find(|check| check.id == taint.value));
    let is_critical = |finding: &Finding| finding.is_problem() && finding.severity == Severity::Critical;
    let is_cause = |check: &&&CheckResult| check.findings.iter().any(|finding| finding.caused_by.is_none());
    let mut critical = named.into_iter().chain(checks.iter().filter(is_cause)).chain(&checks);
    if let Some(check) = critical.find(|check| check.findings.iter().any(is_critical)) {
        return Wanted::Tainted(check.id.clone());
    }
    match named.map(|check| check.status) {
        Some(Status::Unknown) => Wanted::AsItIs,
        Some(Status::Pass | Status::Fail | Status::Skipped) => Wanted::Cleared,
        Some(Status::Silenced) | None => Wanted::Withdrawn,
    }
}

/// How many Nodes may have the taint at once. A small cluster gets one, unless the share is 0%.
pub fn slots(nodes: usize, share: &Percent) -> usize {
    if **share == 0.0 {
        return 0;
    }
    let fits = |count: &usize| float(*count as u64) * 100.0 <= float(nodes as u64) * **share;
    (1..=nodes).take_while(fits).last().unwrap_or(1)
}

/// A slot needs no release: it is taken for as long as its holder's Node has the taint. `holder` is that Node, if it exists.
pub fn is_taken(slot: &FleetLease, holder: Option<&Node>, now: Timestamp) -> bool {
    holder.is_some_and(|node| node.own_taint().is_some() || age(now, slot.renewed_at) < CLAIM)
}

/// Whether the scheduler could put on `other` the pods that `own` takes.
pub fn can_stand_in(other: &Node, own: &Node) -> bool {
    // Kubernetes sets its own taints for a while, and no workload means to tolerate them.
    let is_shared = |taint: &Taint| {
        let is_same = |ours: &Taint| (&ours.key, &ours.value) == (&taint.key, &taint.value);
        taint.key != keys::TAINT && !taint.key.starts_with("node.kubernetes.io/") && own.taints.iter().any(is_same)
    };
    let mut repelling = other.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    other.name != own.name
        && other.is("Ready")
        && !other.unschedulable
        && other.deleted_at.is_none()
        && repelling.all(is_shared)
}
