//! What the checks conclude. This is also the JSON that `nodetend check` prints.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::config::{Scope, area_of};
use super::{Beyond, Grade, Occurrence, Plan, Progress, Silenced};
use crate::sort;
use crate::text::clean;

pub const REPORT_SCHEMA: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub fn name(self) -> &'static str {
        ["info", "warning", "critical"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pass,
    Fail,
    Unknown,
    Skipped,
    /// It would fail, but for a silence.
    Silenced,
}

impl Status {
    /// Those that a check can have without an operator's doing.
    pub const ALL: [Self; 4] = [Self::Pass, Self::Fail, Self::Unknown, Self::Skipped];

    pub fn name(self) -> &'static str {
        ["pass", "fail", "unknown", "skipped", "silenced"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    /// What it is about. Unlike the summary, this stays the same while the fault lasts.
    pub subject: String,
    pub summary: String,
    pub evidence: Map<String, Value>,
    /// Shell commands, and remarks that start with "#".
    pub fix: Vec<String>,
    /// The check whose finding explains this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced: Option<Silenced>,
    #[serde(skip)]
    pub plan: Option<Plan>,
    #[serde(skip)]
    pub beyond: Option<Beyond>,
}

/// A plan as the operator sees it, with the policy's answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub plan: String,
    pub grade: Grade,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// Commands that would let it run, any one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// The Node allows it, and `withheld` is what the agent met when it tried: a right, a budget, a slot or a halt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tried: bool,
}

impl Finding {
    pub fn new(severity: Severity, subject: impl AsRef<str>, summary: impl AsRef<str>) -> Self {
        Self {
            severity,
            subject: clean(subject.as_ref()),
            summary: clean(summary.as_ref()),
            evidence: Map::new(),
            fix: Vec::new(),
            caused_by: None,
            repair: None,
            silenced: None,
            plan: None,
            beyond: None,
        }
    }

    /// Adds evidence, unless it is `None`.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        if !value.is_null() {
            self.evidence.insert(name.to_owned(), value);
        }
        self
    }

    #[must_use]
    pub fn fix(mut self, command: impl AsRef<str>) -> Self {
        self.fix.push(clean(command.as_ref()));
        self
    }

    #[must_use]
    pub fn fixes(self, commands: impl IntoIterator<Item = String>) -> Self {
        commands.into_iter().fold(self, Self::fix)
    }

    #[must_use]
    pub fn plan(mut self, plan: impl Into<Option<Plan>>) -> Self {
        self.plan = plan.into();
        self
    }

    #[must_use]
    pub fn beyond(mut self, beyond: Beyond) -> Self {
        self.beyond = Some(beyond);
        self
    }

    pub fn is_problem(&self) -> bool {
        self.severity >= Severity::Warning && self.silenced.is_none()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub id: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub findings: Vec<Finding>,
    /// Whether the check has a repair at all.
    #[serde(skip)]
    pub repairable: bool,
}

impl CheckResult {
    pub fn area(&self) -> &str {
        area_of(&self.id)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub node: String,
    pub checks: Vec<CheckResult>,
    /// Mistakes in the Node's annotations or label. While there is one, nothing is repaired.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permission_errors: Vec<String>,
    /// What happened lately, oldest first. None of it is a problem by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub occurrences: Vec<Occurrence>,
    /// For the Node's summary.
    #[serde(skip)]
    pub last_repair: Option<Progress>,
}

impl Report {
    pub fn check(&self, id: &str) -> Option<&CheckResult> {
        self.checks.iter().find(|check| check.id == id)
    }

    /// Keeps what one of `scopes` covers. No scope means all.
    pub fn narrow_to(&mut self, scopes: &[Scope]) {
        let covered = |id: &str| scopes.is_empty() || scopes.iter().any(|scope| scope.covers(id));
        self.checks.retain(|check| covered(&check.id));
        self.occurrences.retain(|occurrence| covered(&occurrence.kind));
    }

    /// The areas of the report's checks, each once and in the checks' order.
    pub fn areas(&self) -> Vec<&str> {
        let mut areas = Vec::new();
        for check in &self.checks {
            if !areas.contains(&check.area()) {
                areas.push(check.area());
            }
        }
        areas
    }

    /// Every finding with its check's id: causes before their effects, and the worst first.
    pub fn findings(&self) -> Vec<(&str, &Finding)> {
        let mut all = Vec::new();
        for check in &self.checks {
            for finding in &check.findings {
                all.push((check.id.as_str(), finding));
            }
        }
        sort::by_key(&mut all, |(_, finding)| {
            (
                !finding.is_problem(),
                finding.caused_by.is_some(),
                std::cmp::Reverse(finding.severity),
            )
        });
        all
    }

    pub fn silenced(&self) -> Vec<(&str, &Finding)> {
        let mut findings = self.findings();
        findings.retain(|(_, finding)| finding.silenced.is_some());
        findings
    }

    /// The plans as the operator sees them, each with its check's id.
    pub fn repairs(&self) -> Vec<(&str, &Repair)> {
        let findings = self.findings().into_iter();
        findings
            .filter_map(|(id, finding)| Some((id, finding.repair.as_ref()?)))
            .collect()
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.findings()
            .into_iter()
            .filter_map(|(_, finding)| finding.plan.as_ref())
    }

    /// What identifies each warning and critical finding.
    pub fn problems(&self) -> Vec<(String, String)> {
        let problems = self.findings().into_iter().filter(|(_, finding)| finding.is_problem());
        problems
            .map(|(id, finding)| (id.to_owned(), finding.subject.clone()))
            .collect()
    }

    /// Why it is not known that the Node is Ready. Such a node is never called healthy.
    pub fn doubt_about_readiness(&self) -> Option<&str> {
        let ready = self.check("kubelet.ready")?;
        ready.reason.as_deref().filter(|_| ready.status == Status::Unknown)
    }

    pub fn has_problems(&self) -> bool {
        self.checks.iter().any(|check| check.status == Status::Fail)
    }
}
