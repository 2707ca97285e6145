//! `-l` and `--only`: the nodes and the checks that `fleet` is asked about.

use super::FleetReport;
use crate::config::Scope;
use crate::workstation::paging::labelled;

/// What only the cluster shows, and the check that each is closest to.
const NEAREST_CHECKS: [(&str, &str); 13] = [
    ("fleet.claims", "storage.provisioner"),
    ("fleet.cut-off", "network.reachability"),
    ("fleet.disk-taint", "disk.taint"),
    ("fleet.dns", "network.dns"),
    ("fleet.joining", "kubelet.ready"),
    ("fleet.kubectl-skew", "kubelet.version-skew"),
    ("fleet.kubelet-lag", "kubelet.version-skew"),
    ("fleet.not-ready", "kubelet.ready"),
    ("fleet.partition", "network.reachability"),
    ("fleet.path", "network.reachability"),
    ("fleet.pod-limit", "capacity.pods"),
    ("fleet.services", "network.services"),
    ("fleet.unschedulable", "capacity.pods"),
];

#[derive(Default)]
pub struct Selection {
    /// A label selector.
    pub labels: Option<String>,
    /// Empty means all.
    pub only: Vec<Scope>,
}

impl Selection {
    pub fn nodes_path(&self) -> String {
        match &self.labels {
            Some(selector) => format!("/api/v1/nodes?{}", labelled(selector)),
            None => "/api/v1/nodes".into(),
        }
    }

    pub fn covers(&self, check: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|scope| scope.covers(check))
    }

    /// What hides a node or halts its repairs stays, since it bears on every check.
    pub(super) fn narrow(&self, report: &mut FleetReport) {
        report.problems.retain(|problem| {
            let cause = problem.cause.as_str();
            match NEAREST_CHECKS.iter().find(|(known, _)| *known == cause) {
                Some((_, check)) => self.covers(check),
                None if cause == "fleet.sandbox" => {
                    self.covers("network.cni-config") || self.covers("kubelet.pod-start")
                }
                None => cause.starts_with("fleet.") || self.covers(cause),
            }
        });
        report.waiting.retain(|waiting| self.covers(&waiting.check));
        report.silenced.retain(|finding| self.covers(&finding.check));
        report.recent.retain(|recent| self.covers(&recent.progress.check));
    }
}
