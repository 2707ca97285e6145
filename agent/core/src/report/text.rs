//! `nodetend check` for a person: causes first, then what could not be seen.

use jiff::Timestamp;
use serde_json::Value;

use super::full::FullReport;
use super::style::{BOLD, DIM, GREEN, PLAIN, Page, YELLOW, paint};
use crate::model::{Finding, Report, Severity, Status, age};
use crate::text::{count, duration};

const OCCURRENCES_SHOWN: usize = 5;

pub fn render(full: &FullReport) -> String {
    let mut page = body(full);
    page.line(0, verdict(&full.report));
    page.0
}

/// All but the last line.
pub fn body(full: &FullReport) -> Page {
    let report = &full.report;
    let mut page = Page::default();
    let name = paint(BOLD, format!("Node {}", report.node));
    page.line(0, format!("{name}  {}", paint(DIM, full.facts.join(", "))));
    for (id, finding) in report.findings() {
        page.gap();
        self::finding(&mut page, id, finding);
    }
    for error in &report.permission_errors {
        page.gap();
        page.heading(
            Severity::Warning,
            "permission",
            "nothing is repaired until this is corrected",
        );
        page.paragraph(2, PLAIN, error);
    }
    occurrences(&mut page, report, full.taken_at);
    if report.areas().contains(&"disk") {
        for chart in &full.charts {
            chart.draw(&mut page);
        }
    }
    page.gap();
    for area in report.areas() {
        self::area(&mut page, report, area);
    }
    page.gap();
    page
}

pub fn verdict(report: &Report) -> String {
    let problems = report.problems();
    if let Some((id, _)) = problems.first() {
        let problems = count(problems.len(), "problem");
        return paint(BOLD, format!("{problems}. For background: nodetend explain {id}"));
    }
    if !report.permission_errors.is_empty() {
        let settings = count(report.permission_errors.len(), "invalid setting");
        return paint(BOLD, format!("{settings} on the Node, so nothing is repaired."));
    }
    let apart = match report.silenced().len() {
        0 => String::new(),
        silenced => format!(" apart from {}", count(silenced, "silenced finding")),
    };
    let unknown = report
        .checks
        .iter()
        .filter(|check| check.status == Status::Unknown)
        .count();
    if unknown > 0 {
        let checks = count(unknown, "check");
        if report.doubt_about_readiness().is_some() {
            return paint(
                YELLOW,
                format!("The Node is not known to be Ready, and {checks} could not be made."),
            );
        }
        return paint(
            YELLOW,
            format!("No problem found{apart}, but {checks} could not be made."),
        );
    }
    if report.checks.iter().all(|check| check.status == Status::Skipped) {
        return paint(PLAIN, "No check applies to this machine.");
    }
    let style = if apart.is_empty() { GREEN } else { YELLOW };
    paint(style, format!("No problem found{apart}."))
}

fn finding(page: &mut Page, id: &str, finding: &Finding) {
    let cause = finding.caused_by.as_ref().map(|cause| format!("follows from {cause}"));
    page.heading(finding.severity, id, cause.as_deref().unwrap_or_default());
    page.paragraph(2, PLAIN, &finding.summary);
    if let Some(silence) = &finding.silenced {
        page.paragraph(2, YELLOW, &format!("It is {silence}"));
    }

    let mut evidence: Vec<_> = finding.evidence.iter().collect();
    // The chart shows the usage.
    evidence.retain(|(name, value)| *name != "usage" && !value.as_array().is_some_and(Vec::is_empty));
    let width = evidence.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    for (name, value) in evidence {
        let name = name.replace('_', " ");
        page.line(4, paint(DIM, format!("{name:width$}  {}", plain(value))));
    }

    let condition = if cause.is_some() {
        ", once the cause is gone"
    } else {
        ""
    };
    page.advice(2, condition, &finding.fix);
    if let Some(repair) = finding.repair.as_ref().filter(|_| finding.silenced.is_none()) {
        page.repair(2, repair);
    }
}

fn occurrences(page: &mut Page, report: &Report, now: Timestamp) {
    if report.occurrences.is_empty() {
        return;
    }
    page.gap();
    page.line(0, paint(BOLD, "Happened lately"));
    for occurrence in report.occurrences.iter().rev().take(OCCURRENCES_SHOWN) {
        let age = duration(age(now, occurrence.at));
        page.paragraph(
            2,
            PLAIN,
            &format!("{age} ago, {}: {}", occurrence.kind, occurrence.summary),
        );
    }
    if report.occurrences.len() > OCCURRENCES_SHOWN {
        let more = report.occurrences.len() - OCCURRENCES_SHOWN;
        page.line(2, paint(DIM, format!("and {more} more; --output json lists all")));
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => crate::text::list(items.iter().map(plain)),
        other => other.to_string(),
    }
}

/// The area's tally, and why some of its checks have no verdict.
fn area(page: &mut Page, report: &Report, area: &str) {
    let results: Vec<_> = report.checks.iter().filter(|check| check.area() == area).collect();
    let mut tallies = Vec::new();
    for status in [
        Status::Fail,
        Status::Silenced,
        Status::Unknown,
        Status::Pass,
        Status::Skipped,
    ] {
        let number = results.iter().filter(|check| check.status == status).count();
        if number > 0 {
            tallies.push(format!("{number} {}", status.name()));
        }
    }
    page.line(
        0,
        format!("{} {}", paint(BOLD, format!("{area:9}")), tallies.join(", ")),
    );

    let mut explained = Vec::new();
    for result in &results {
        let Some(reason) = &result.reason else { continue };
        if explained.contains(&&result.id) {
            continue;
        }
        let mut names = Vec::new();
        for other in &results {
            if other.status == result.status && other.reason == result.reason {
                explained.push(&other.id);
                names.push(other.id.get(area.len() + 1..).unwrap_or_default());
            }
        }
        let which = if names.len() == results.len() {
            String::new()
        } else {
            format!(" ({})", names.join(", "))
        };
        let style = if result.status == Status::Unknown { YELLOW } else { DIM };
        page.paragraph(10, style, &format!("{}{which}: {reason}", result.status.name()));
    }
}
