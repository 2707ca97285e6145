//! Turns the difference between two reports into Events.

use super::novelty::Novelty;
use super::outbox::{Notice, NoticeKind};
use super::summary::{Line, MAX_TEXT_BYTES, Summary};
use crate::model::{Finding, Report, Severity, Status};
use crate::text::{pascal_case, shorten};

/// What has been announced, and has not ended since.
pub struct Announcer {
    problems: Vec<Line>,
    mistakes: Vec<String>,
    flapping: Vec<String>,
    occurrences: Novelty,
}

impl Announcer {
    /// The Node's annotation remembers what was said before a restart of the agent.
    pub fn resume(mut before: Summary) -> Self {
        before.findings.retain(|line| line.severity >= Severity::Warning);
        Self {
            problems: before.findings,
            mistakes: before.mistakes,
            flapping: before.flapping,
            occurrences: Novelty::default(),
        }
    }

    /// Problems come from `report`, since `summary` holds only the first few.
    pub fn announce(&mut self, report: &Report, summary: &Summary) -> Vec<Notice> {
        let mut notices = self.changed_problems(report);
        for check in &summary.flapping {
            if !self.flapping.contains(check) {
                let message = format!("{check} keeps failing and passing; it counts as failing until it settles");
                notices.push(Notice::new(NoticeKind::Warning, "Flapping", &message));
            }
        }
        self.flapping.clone_from(&summary.flapping);

        for mistake in &summary.mistakes {
            if !self.mistakes.contains(mistake) {
                notices.push(Notice::new(
                    NoticeKind::Warning,
                    mistake_reason(report, mistake),
                    mistake,
                ));
            }
        }
        self.mistakes.clone_from(&summary.mistakes);

        for occurrence in self.occurrences.new_among(&report.occurrences) {
            let mut notice = Notice::new(NoticeKind::Warning, &pascal_case(&occurrence.kind), &occurrence.summary);
            notice.happened = Some((occurrence.at, occurrence.subject.clone()));
            notices.push(notice);
        }
        notices
    }

    fn changed_problems(&mut self, report: &Report) -> Vec<Notice> {
        let mut notices = Vec::new();
        let mut present = Vec::new();
        for (check, finding) in report.findings() {
            if !finding.is_problem() {
                continue;
            }
            let line = Line::of(check, finding);
            if !has_same_problem(&self.problems, &line) {
                notices.push(Notice::new(NoticeKind::Warning, &event_reason(check), &line.summary));
            }
            present.push(line);
        }
        for line in std::mem::take(&mut self.problems) {
            if has_same_problem(&present, &line) {
                continue;
            }
            let is_it = |(check, finding): &(&str, &Finding)| *check == line.check && finding.subject == line.subject;
            if let Some((check, finding)) = report.silenced().into_iter().find(is_it)
                && let Some(silence) = &finding.silenced
            {
                notices.push(Notice::new(
                    NoticeKind::Normal,
                    "Silenced",
                    &format!("{check} is {silence}"),
                ));
                continue;
            }
            let ending = match report.check(&line.check).map(|check| check.status) {
                // A fault that cannot be seen has not cleared.
                Some(Status::Unknown) => {
                    present.push(line);
                    continue;
                }
                Some(Status::Pass | Status::Fail | Status::Silenced) => "no longer finds",
                Some(Status::Skipped) | None => "no longer applies to this node; it had found",
            };
            let message = format!("{} {ending}: {}", line.check, line.summary);
            notices.push(Notice::new(NoticeKind::Normal, "Cleared", &message));
        }
        self.problems = present;
        notices
    }
}

fn event_reason(check: &str) -> String {
    match check {
        // "DiskPressure" would read as the kubelet's own word that it evicts.
        "disk.pressure" => "DiskNearlyFull".into(),
        _ => pascal_case(check),
    }
}

fn has_same_problem(lines: &[Line], line: &Line) -> bool {
    lines
        .iter()
        .any(|other| other.check == line.check && other.subject == line.subject)
}

fn mistake_reason(report: &Report, mistake: &str) -> &'static str {
    let mut errors = report.permission_errors.iter();
    if errors.any(|error| shorten(error, MAX_TEXT_BYTES) == mistake) {
        "InvalidPermission"
    } else {
        "InvalidConfig"
    }
}
