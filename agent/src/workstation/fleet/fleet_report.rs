//! What `nodetend fleet` finds. This is also the JSON that it prints.

use serde::Serialize;

use crate::cluster::ApiError;
use crate::model::{Finding, Progress, Repair, Severity, Silenced};
use crate::text::clean;

#[derive(Debug, Default, Serialize)]
pub struct FleetReport {
    pub schema: u32,
    pub api_version: String,
    pub nodes: usize,
    /// Nodes whose agent is reporting.
    pub agents: usize,
    /// Reporting or launched agents whose checks are all disabled or skipped.
    #[serde(skip)]
    pub idle_agent_count: usize,
    /// Nodes that a pod of `--launch` has looked at.
    pub launched: Vec<String>,
    pub problems: Vec<Problem>,
    pub silenced: Vec<SilencedFinding>,
    pub waiting: Vec<Waiting>,
    /// The checks whose repairs are halted.
    pub halted: std::collections::BTreeSet<String>,
    pub running: Vec<Running>,
    /// Each node's last repair, if that ended within a day. The newest first.
    pub recent: Vec<Recent>,
    /// What could not be read, and why.
    pub not_checked: Vec<String>,
    /// Each Node's report, the oldest first.
    pub reports: Vec<NodeReport>,
}

#[derive(Debug, Serialize)]
pub struct NodeReport {
    pub node: String,
    pub age_seconds: u64,
    /// Whether its agent still lives. If not, its findings are left out.
    pub current: bool,
    /// Its version. The first release does not say.
    pub agent: Option<String>,
}

/// One cause, with everything that it affects.
#[derive(Debug, Serialize)]
pub struct Problem {
    /// A check's id, or `fleet.` and a name for what only the cluster shows.
    pub cause: String,
    pub severity: Severity,
    pub title: String,
    pub affected: Vec<Affected>,
    pub fix: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Affected {
    /// A Node, or the "namespace/name" of a pod or claim.
    pub name: String,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Waiting {
    pub node: String,
    pub check: String,
    #[serde(flatten)]
    pub repair: Repair,
}

#[derive(Debug, Serialize)]
pub struct Running {
    pub node: String,
    pub repair: String,
    /// Such as "step 2 of 5: …", or "undoing".
    pub step: Option<String>,
    pub elapsed_seconds: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Recent {
    pub node: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub age_seconds: u64,
}

#[derive(Debug, Serialize)]
pub struct SilencedFinding {
    pub node: String,
    pub check: String,
    pub summary: String,
    pub silenced: Silenced,
}

impl FleetReport {
    pub fn has_problems(&self) -> bool {
        self.problems
            .iter()
            .any(|problem| problem.severity >= Severity::Warning)
    }

    /// How many nodes neither an agent nor a launched pod has seen from inside.
    pub fn unseen(&self) -> usize {
        self.nodes - self.agents - self.launched.len()
    }

    /// Whether at least one check ran on at least one node.
    pub fn has_checked_node(&self) -> bool {
        self.agents + self.launched.len() > self.idle_agent_count
    }

    /// Skew is judged from the Nodes themselves, and so does not come with its silence.
    pub(super) fn drop_silenced(&mut self) {
        let skew = crate::checks::kubelet::version_skew::CHECK.id;
        let silenced = self.silenced.iter().filter(|finding| finding.check == skew);
        let nodes: Vec<_> = silenced.map(|finding| finding.node.clone()).collect();
        self.withdraw(skew, &nodes);
    }

    /// Whether every node was seen from inside, and every check was made.
    pub fn saw_everything(&self) -> bool {
        let is_gap = |problem: &Problem| ["fleet.cannot-check", "fleet.joining"].contains(&problem.cause.as_str());
        self.not_checked.is_empty() && self.unseen() == 0 && !self.problems.iter().any(is_gap)
    }

    pub(super) fn stop_counting(&mut self, node: &str) {
        for report in &mut self.reports {
            if report.node == node && report.current {
                report.current = false;
                self.agents -= 1;
            }
        }
    }

    /// Files a finding under its cause. Its subject is what it affects.
    pub(super) fn add(&mut self, cause: &str, title: &str, finding: Finding) {
        let cause = clean(cause);
        let title = clean(title);
        let affected = Affected {
            name: finding.subject,
            detail: finding.summary,
        };
        for problem in &mut self.problems {
            if problem.cause == cause && problem.title == title {
                problem.severity = problem.severity.max(finding.severity);
                problem.affected.push(affected);
                return;
            }
        }
        self.problems.push(Problem {
            cause,
            severity: finding.severity,
            title,
            affected: vec![affected],
            fix: finding.fix,
        });
    }

    /// Takes these subjects out of a cause, and returns what was said of them.
    pub(super) fn withdraw(&mut self, cause: &str, names: &[String]) -> Vec<Affected> {
        let mut withdrawn = Vec::new();
        for problem in self.problems.iter_mut().filter(|problem| problem.cause == cause) {
            withdrawn.extend(problem.affected.extract_if(.., |one| names.contains(&one.name)));
        }
        self.problems.retain(|problem| !problem.affected.is_empty());
        withdrawn
    }

    /// A missing right costs only the part that needs it.
    pub(super) fn optional<T>(&mut self, what: &str, result: Result<T, ApiError>) -> Option<T> {
        if let Err(error) = &result {
            self.not_checked.push(format!("{what}: {error}"));
        }
        result.ok()
    }
}
