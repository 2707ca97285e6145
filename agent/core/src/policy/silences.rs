//! The silences that a Node's annotations put in force.

use jiff::Timestamp;

use crate::checks::Registry;
use crate::config::{Config, CustomCheck, area_of, parse_silence};
use crate::model::{CheckResult, Finding, Node, Plan, Report, Severity, Silenced, Status, keys};
use crate::text::{clean, shorten, suggestion};

/// These can have any cause, also one that nodetend does not know. So each needs a silence of its own.
const SYMPTOMS: [&str; 2] = ["kubelet.ready", "kubelet.pod-start"];
const MAX_REASON_BYTES: usize = 300;

#[derive(Default)]
pub struct Silences {
    in_force: Vec<InForce>,
    /// An annotation that cannot be read silences nothing. It may have been meant to hold a repair back.
    pub mistakes: Vec<String>,
}

struct InForce {
    shown: Silenced,
    subjects: Vec<String>,
    unless_critical: bool,
}

impl InForce {
    fn covers(&self, check: &str, finding: &Finding) -> bool {
        let is_worse = self.unless_critical && finding.severity == Severity::Critical;
        self.shown.check == check && !is_worse && (self.subjects.is_empty() || self.subjects.contains(&finding.subject))
    }
}

/// `None` for one that has no effect any more.
fn read_one(check: String, value: &str, config: &Config, now: Timestamp) -> Result<Option<InForce>, String> {
    let silence = parse_silence(value)?;
    if *silence.until <= now {
        return Ok(None);
    }
    let registry = Registry::new(config);
    if registry.get(&check).is_none() {
        // A silence can outlive a custom check. Those have no repair, so it was not meant to hold one back.
        if area_of(&check) == CustomCheck::AREA {
            return Ok(None);
        }
        return Err(format!("there is no such check{}", suggestion(&check, registry.ids())));
    }
    let brief = |text: &str| clean(&shorten(text.trim(), MAX_REASON_BYTES));
    let shown = Silenced {
        check,
        until: *silence.until,
        reason: brief(&silence.reason),
        by: silence.by.as_deref().map(brief),
    };
    Ok(Some(InForce {
        shown,
        subjects: silence.subjects,
        unless_critical: silence.unless_critical,
    }))
}

impl Silences {
    pub fn read(node: &Node, config: &Config, now: Timestamp) -> Self {
        let mut silences = Self::default();
        for (key, value) in &node.annotations {
            let Some(check) = keys::behind(keys::SILENCE_PREFIX, key) else {
                continue;
            };
            match read_one(check.to_lowercase(), value, config, now) {
                Ok(silence) => silences.in_force.extend(silence),
                Err(problem) => silences.mistakes.push(clean(&format!("annotation {key}: {problem}"))),
            }
        }
        silences
    }

    /// A plan does not say which of a check's findings it serves, so any silence of its checks holds it back.
    pub fn against(&self, plan: &Plan) -> Option<&Silenced> {
        let mut shown = self.in_force.iter().map(|silence| &silence.shown);
        shown.find(|silenced| plan.checks.contains(&silenced.check))
    }

    pub fn apply(&self, report: &mut Report) {
        let mut quiet = Vec::new();
        for check in &mut report.checks {
            for finding in &mut check.findings {
                let silence = self.in_force.iter().find(|silence| silence.covers(&check.id, finding));
                finding.silenced = silence.map(|silence| silence.shown.clone());
            }
            quiet.extend(fall_silent(check));
        }
        while let Some(cause) = quiet.pop() {
            for check in &mut report.checks {
                for finding in &mut check.findings {
                    cause.take_along(&check.id, finding);
                }
                quiet.extend(fall_silent(check));
            }
        }
    }
}

/// A check whose problems are all silenced.
struct QuietCause {
    check: String,
    severity: Severity,
    silenced: Silenced,
}

fn fall_silent(check: &mut CheckResult) -> Option<QuietCause> {
    if check.status != Status::Fail || check.findings.iter().any(Finding::is_problem) {
        return None;
    }
    check.status = Status::Silenced;
    let worst = check.findings.iter().max_by_key(|finding| finding.severity)?;
    Some(QuietCause {
        check: check.id.clone(),
        severity: worst.severity,
        silenced: worst.silenced.clone()?,
    })
}

impl QuietCause {
    /// One fault has one cause, so its effects are silent with it. One that is worse than the cause is news.
    fn take_along(&self, check: &str, finding: &mut Finding) {
        if finding.silenced.is_some() || finding.caused_by.as_ref() != Some(&self.check) {
            return;
        }
        if finding.severity <= self.severity && !SYMPTOMS.contains(&check) {
            finding.silenced = Some(self.silenced.clone());
        } else {
            // Whoever lists only causes would lose it.
            finding.caused_by = None;
        }
    }
}
