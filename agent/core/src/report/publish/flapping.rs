//! Holds a fault that comes and goes as one steady finding.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{CheckResult, Report, Status};

/// A check is flapping once it has begun to fail this many times within one period.
const ONSETS: usize = 3;

#[derive(Default)]
pub struct Damper {
    checks: BTreeMap<String, History>,
}

#[derive(Default)]
struct History {
    failing: bool,
    changed_at: Duration,
    /// When it began to fail, within the last period.
    onsets: Vec<Duration>,
    /// While it is flapping, its latest failure.
    held: Option<CheckResult>,
}

impl Damper {
    /// Replaces the result of each flapping check with its latest failure, and returns the ids of those checks.
    pub fn damp(&mut self, report: &mut Report, period: Duration, now: Duration) -> Vec<String> {
        let mut flapping = Vec::new();
        for result in &mut report.checks {
            let history = self.checks.entry(result.id.clone()).or_default();
            history.record(result, period, now);
            let Some(held) = &history.held else { continue };
            result.clone_from(held);
            for finding in &mut result.findings {
                finding.summary.insert_str(0, "Flapping: ");
            }
            flapping.push(result.id.clone());
        }
        flapping
    }
}

impl History {
    fn record(&mut self, result: &CheckResult, period: Duration, now: Duration) {
        if now >= self.changed_at + period || result.status == Status::Silenced {
            self.held = None;
        }
        self.onsets.retain(|onset| now < *onset + period);

        let failing = result.status == Status::Fail;
        if failing != self.failing {
            self.changed_at = now;
        }
        if failing && !self.failing {
            self.onsets.push(now);
        }
        self.failing = failing;
        if failing && (self.held.is_some() || self.onsets.len() >= ONSETS) {
            self.held = Some(result.clone());
        }
    }
}
