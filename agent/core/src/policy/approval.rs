//! What to say about an approval that has not been used.

use super::{Grant, approval_expired};
use crate::model::{Report, Snapshot};
use crate::text::duration;

#[derive(Debug, Clone, PartialEq)]
pub struct UnusedApproval {
    pub plan: String,
    /// It has to be removed then: writing the same value again would not make it new.
    pub expired: bool,
    pub message: String,
}

/// `None` without an approval, and while its plan is free to run.
pub fn unused_approval(snapshot: &Snapshot, report: &Report) -> Option<UnusedApproval> {
    let node = snapshot.node.seen()?;
    let plan = Grant::read(node, &snapshot.config).ok()?.approved?;
    let limit = duration(*snapshot.config.timing.approval);
    if approval_expired(node, &snapshot.config, snapshot.taken_at) {
        let message = format!("the approval of plan {plan} could not be used within {limit}, and is removed");
        return Some(UnusedApproval {
            plan,
            expired: true,
            message,
        });
    }
    let findings = report.checks.iter().flat_map(|check| &check.findings);
    let why = match findings
        .filter_map(|finding| finding.repair.as_ref())
        .find(|repair| repair.plan == plan)
    {
        Some(repair) => repair.withheld.as_deref()?,
        None => "this node has no such plan at present",
    };
    let message = format!("plan {plan} is approved, and waits for at most {limit}: {why}");
    Some(UnusedApproval {
        plan,
        expired: false,
        message,
    })
}
