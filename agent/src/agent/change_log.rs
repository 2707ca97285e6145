//! Logs each status and each withheld plan once. This works without the API, unlike Events.

use std::collections::HashSet;

use crate::model::{Report, Status};

#[derive(Default)]
pub struct ChangeLog {
    /// A key for each thing that the last report said.
    logged: HashSet<String>,
}

impl ChangeLog {
    pub fn write(&mut self, report: &Report) {
        let before = std::mem::take(&mut self.logged);
        let mut is_new = |key: String| self.logged.insert(key.clone()) && !before.contains(&key);
        for check in &report.checks {
            let id: &str = &check.id;
            // At the start, only what needs attention is worth a line.
            let worth_a_line = !before.is_empty() || matches!(check.status, Status::Fail | Status::Unknown);
            if is_new(format!("{id} {}", check.status.name())) && worth_a_line {
                let summary = check.findings.first().map(|finding| finding.summary.as_str());
                let detail = check.reason.as_deref().or(summary);
                tracing::info!(check = id, status = check.status.name(), detail);
            }
            for repair in check.findings.iter().filter_map(|finding| finding.repair.as_ref()) {
                if let Some(why) = &repair.withheld
                    && is_new(format!("{} {why}", repair.plan))
                {
                    let steps = repair.steps.join("; ");
                    tracing::info!(check = id, plan = repair.plan, steps, "repair withheld: {why}");
                }
            }
        }
    }
}
