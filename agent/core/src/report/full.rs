//! A report with all that is needed to print it away from its node.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chart::{self, Chart};
use crate::facts::kubelet::joined;
use crate::model::{Observed, Report, Snapshot, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FullReport {
    /// The version of the nodetend that made it.
    pub agent: String,
    pub taken_at: Timestamp,
    /// An agent stores it anew at about this interval, even if nothing has changed.
    pub heartbeat: Duration,
    pub report: Report,
    /// The kubelet's version, the runtime, and the layout.
    pub facts: Vec<String>,
    pub charts: Vec<Chart>,
    /// Why no kubelet was read on a machine that may have one.
    pub kubelet_unseen: Option<String>,
    pub joined: bool,
}

impl FullReport {
    pub fn of(report: Report, snapshot: &Snapshot) -> Self {
        let kubelet_unseen = match &snapshot.kubelet {
            Observed::Failed(why) => Some(why.clone()),
            Observed::Absent(_) if snapshot.node.seen().is_some() => Some(
                "the cluster has its Node, but no kubelet was found; see `host` in the config, and --host-root".into(),
            ),
            Observed::Absent(_) | Observed::Seen(_) => None,
        };
        Self {
            agent: env!("CARGO_PKG_VERSION").into(),
            taken_at: snapshot.taken_at,
            heartbeat: *snapshot.config.timing.heartbeat,
            report,
            facts: facts(snapshot),
            charts: chart::disks(snapshot),
            kubelet_unseen,
            joined: joined(snapshot).is_ok(),
        }
    }

    /// Why the lack of a finding says nothing about this node. `is_whole` is false once the report has been narrowed.
    pub fn blindness(&self, is_whole: bool) -> Option<&str> {
        let checks = &self.report.checks;
        if let Some(why) = self.kubelet_unseen.as_deref().or(self.report.doubt_about_readiness()) {
            return Some(why);
        }
        if checks
            .iter()
            .any(|check| matches!(check.status, Status::Pass | Status::Silenced))
        {
            return None;
        }
        match checks.iter().find(|check| check.status == Status::Unknown) {
            Some(unknown) => unknown.reason.as_deref(),
            None => (is_whole && self.joined).then_some("every check was skipped"),
        }
    }
}

fn facts(snapshot: &Snapshot) -> Vec<String> {
    let mut facts = Vec::new();
    if let Some(node) = snapshot.node.seen() {
        facts.push(format!("kubelet {}", node.kubelet_version));
    }
    if let Some(runtime) = snapshot.runtime.seen() {
        facts.push(format!("{} {}", runtime.name, runtime.version));
    }
    if snapshot.kubelet.seen().is_some()
        && let Some(host) = snapshot.host.seen()
    {
        facts.push(format!("{} layout", host.distribution));
    }
    facts
}
