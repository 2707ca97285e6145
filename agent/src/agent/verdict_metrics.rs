//! The series of every check's verdict. They are most of all series and seldom change, so only their text is kept.

use prometheus::{IntGaugeVec, Opts, Registry, TextEncoder};

use super::metric_names::{Definition, VERDICTS};
use crate::model::{CheckResult, Report, Severity, Status};

#[derive(Default)]
pub struct VerdictMetrics {
    verdicts: Vec<Verdict>,
    text: String,
}

#[derive(PartialEq)]
struct Verdict {
    check: String,
    status: Status,
    /// Of each finding that is not silenced.
    severities: Vec<Severity>,
}

impl Verdict {
    fn of(check: &CheckResult) -> Self {
        let heard = check.findings.iter().filter(|finding| finding.silenced.is_none());
        Self {
            check: check.id.clone(),
            status: check.status,
            severities: heard.map(|finding| finding.severity).collect(),
        }
    }
}

impl VerdictMetrics {
    pub fn text(&mut self, report: &Report) -> &str {
        let verdicts: Vec<_> = report.checks.iter().map(Verdict::of).collect();
        if verdicts != self.verdicts {
            self.text = render(&verdicts).unwrap_or_default();
            self.verdicts = verdicts;
        }
        &self.text
    }
}

fn render(verdicts: &[Verdict]) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("nodetend".into()), None)?;
    let register = |(name, labels, help): Definition| {
        let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let (statuses, findings) = (register(VERDICTS[0])?, register(VERDICTS[1])?);
    for verdict in verdicts {
        for status in Status::ALL {
            let series = statuses.with_label_values(&[&verdict.check, status.name()]);
            series.set((status == verdict.status).into());
        }
        for severity in Severity::ALL {
            let series = findings.with_label_values(&[&verdict.check, severity.name()]);
            for _ in verdict.severities.iter().filter(|found| **found == severity) {
                series.inc();
            }
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
