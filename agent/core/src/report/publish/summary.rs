//! The `nodetend.io/report` annotation, which `nodetend fleet` reads.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::facts::network::costly_checks;
use crate::model::{Beyond, Finding, Node, PathReport, Progress, Repair, Report, Severity, Silenced, Status, keys};
use crate::text::shorten;

const SCHEMA: u32 = 1;
const MAX_FINDINGS: usize = 20;
/// Of all plans together.
const MAX_STEPS: usize = 40;
const MAX_STEP_BYTES: usize = 200;
const MAX_MISTAKES: usize = 5;
const MAX_SUBJECT_BYTES: usize = 200;
pub const MAX_TEXT_BYTES: usize = 400;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub schema: u32,
    /// The version of the agent. The first release does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The repair that runs, or else the last one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_repair: Option<Progress>,
    /// At most this many seconds pass between two heartbeats.
    pub heartbeat: u64,
    pub findings: Vec<Line>,
    /// Apart from the others, so that an older `fleet` does not count them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub silenced: Vec<Line>,
    /// How many findings did not fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<usize>,
    /// Mistakes in the Node's permissions or the config.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mistakes: Vec<String>,
    /// Set while a path to a peer is lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<PathReport>,
    /// Faults that this node puts down to the cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub of_cluster: Vec<Line>,
    /// The checks whose fault comes and goes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flapping: Vec<String>,
    /// Whether the writer runs in a pod, whose state then shows if it still lives. The first release does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_pod: Option<bool>,
    /// Every check is disabled or does not apply, so the lack of findings says nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checks_nothing: bool,
    /// Set by a host service as it ends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub check: String,
    pub severity: Severity,
    pub subject: String,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced: Option<Silenced>,
}

impl Line {
    pub(super) fn of(check: &str, finding: &Finding) -> Self {
        let mut repair = finding.repair.clone();
        if let Some(repair) = &mut repair {
            for step in &mut repair.steps {
                *step = shorten(step, MAX_STEP_BYTES);
            }
            repair.withheld = repair.withheld.as_ref().map(|why| shorten(why, MAX_TEXT_BYTES));
        }
        Self {
            check: check.into(),
            severity: finding.severity,
            subject: shorten(&finding.subject, MAX_SUBJECT_BYTES),
            summary: shorten(&finding.summary, MAX_TEXT_BYTES),
            caused_by: finding.caused_by.clone(),
            repair,
            silenced: finding.silenced.clone(),
        }
    }
}

impl Summary {
    pub fn of(report: &Report, config_error: Option<&str>, heartbeat: Duration) -> Self {
        let mut heard = report.findings();
        heard.retain(|(_, finding)| finding.silenced.is_none());
        let mut findings = heard.clone();
        findings.retain(|(_, finding)| finding.is_problem() || finding.repair.is_some());
        let mut summary = Self {
            schema: SCHEMA,
            agent: Some(env!("CARGO_PKG_VERSION").into()),
            last_repair: report.last_repair.clone(),
            heartbeat: heartbeat.mul_f64(1.2).as_secs(),
            checks_nothing: report.checks.iter().all(|check| check.status == Status::Skipped),
            ..Self::default()
        };
        if findings.len() > MAX_FINDINGS {
            summary.left_out = Some(findings.len() - MAX_FINDINGS);
        }
        for (check, finding) in findings.into_iter().take(MAX_FINDINGS) {
            summary.findings.push(Line::of(check, finding));
        }
        // A plan has all of its steps or none: a part could look harmless.
        let mut room = MAX_STEPS;
        for repair in summary.findings.iter_mut().filter_map(|line| line.repair.as_mut()) {
            match room.checked_sub(repair.steps.len()) {
                Some(left) => room = left,
                None => repair.steps.clear(),
            }
        }
        for (check, finding) in report.silenced().into_iter().take(MAX_FINDINGS) {
            summary.silenced.push(Line {
                repair: None,
                ..Line::of(check, finding)
            });
        }
        for (check, finding) in heard {
            match &finding.beyond {
                Some(Beyond::Paths(paths)) => summary.paths = Some(paths.clone()),
                Some(Beyond::Cluster(severity)) => summary.of_cluster.push(Line {
                    severity: *severity,
                    ..Line::of(check, finding)
                }),
                None => {}
            }
        }
        let mistakes = report.permission_errors.iter().map(String::as_str).chain(config_error);
        for mistake in mistakes.take(MAX_MISTAKES) {
            summary.mistakes.push(shorten(mistake, MAX_TEXT_BYTES));
        }
        summary
    }

    pub fn on(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotations.get(keys::REPORT)?).ok()
    }

    /// A single `check` tries no repair. The agent may have, and then it knows why one that the Node allows does not run.
    pub fn lend_refusals(&self, report: &mut Report) {
        let findings = report.checks.iter_mut().flat_map(|check| &mut check.findings);
        for repair in findings.filter_map(|finding| finding.repair.as_mut()) {
            let mut known = self.findings.iter().filter_map(|line| line.repair.as_ref());
            if repair.withheld.is_none()
                && let Some(known) = known.find(|known| known.tried && known.plan == repair.plan)
            {
                repair.withheld.clone_from(&known.withheld);
                repair.tried = true;
            }
        }
    }

    /// The check that explains why this node's peers do not reach it.
    pub fn own_network_fault(&self) -> Option<&str> {
        // A node would have these for a fault of its peers too.
        let of_probes = [costly_checks::REACHABILITY, costly_checks::SERVICES, costly_checks::DNS];
        let lines = self.findings.iter().chain(&self.silenced);
        let critical = lines.filter(|line| line.severity == Severity::Critical);
        let mut checks = critical.map(|line| line.check.as_str());
        checks.find(|check| check.starts_with("network.") && !of_probes.contains(check))
    }

    /// Without the figures that drift while a fault lasts, which are no reason to write.
    pub(super) fn without_figures(&self) -> Self {
        let mut summary = self.clone();
        let lists = [&mut summary.findings, &mut summary.of_cluster, &mut summary.silenced];
        for line in lists.into_iter().flatten() {
            line.summary.clear();
            let Some(repair) = &mut line.repair else { continue };
            repair.steps.clear();
            if let Some(why) = &mut repair.withheld {
                why.retain(|character| !character.is_numeric());
            }
        }
        summary
    }
}
