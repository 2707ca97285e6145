//! One Node condition for each area.

use crate::model::{Report, Status, area_of};
use crate::text::{list, pascal_case, shorten};

const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub struct AreaCondition {
    /// Such as `NodetendNetworkProblem`.
    pub kind: String,
    /// `True` means a problem.
    pub status: &'static str,
    pub reason: String,
    pub message: String,
}

pub fn conditions(report: &Report) -> Vec<AreaCondition> {
    report.areas().into_iter().map(|area| condition(report, area)).collect()
}

fn condition(report: &Report, area: &str) -> AreaCondition {
    let kind = format!("Nodetend{}Problem", pascal_case(area));

    let mut problems = report.findings();
    problems.retain(|(id, finding)| area_of(id) == area && finding.is_problem());
    if let Some((id, _)) = problems.first() {
        let summaries: Vec<_> = problems.iter().map(|(_, finding)| finding.summary.as_str()).collect();
        return AreaCondition {
            kind,
            status: "True",
            reason: pascal_case(id),
            message: shorten(&summaries.join(". "), MAX_MESSAGE_BYTES),
        };
    }

    let mut unknown: Vec<_> = report.checks.iter().collect();
    unknown.retain(|check| check.area() == area && check.status == Status::Unknown);
    if let Some(first) = unknown.first() {
        let ids = list(unknown.iter().map(|check| &check.id));
        let why = first.reason.as_deref().unwrap_or_default();
        return AreaCondition {
            kind,
            status: "Unknown",
            reason: "CannotCheck".into(),
            message: shorten(&format!("{ids}: {why}"), MAX_MESSAGE_BYTES),
        };
    }

    let mut silenced = report.checks.iter().filter(|check| check.status == Status::Silenced);
    if let Some(check) = silenced.find(|check| check.area() == area)
        && let Some(silence) = check.findings.iter().find_map(|finding| finding.silenced.as_ref())
    {
        return AreaCondition {
            kind,
            status: "False",
            reason: "Silenced".into(),
            message: shorten(&format!("{} is {silence}", check.id), MAX_MESSAGE_BYTES),
        };
    }

    AreaCondition {
        kind,
        status: "False",
        reason: "NoProblem".into(),
        message: format!("nodetend finds no {area} problem"),
    }
}
