//! The answers that are the same on a node and from a workstation.

use std::time::Duration;

use anyhow::bail;

use super::arguments::Format;
use crate::clock;
use crate::config::{CustomCheck, Scope, area_of};
use crate::model::{Report, Snapshot, age};
use crate::report;
use crate::report::full::FullReport;
use crate::report::history::{self, Run};
use crate::report::timeline::{self, Changes};
use crate::workstation::console::{print, print_json};

/// The answer of `check`. Returns whether all is well.
pub fn print_report(report: Report, snapshot: &Snapshot, only: &[Scope], format: Format) -> anyhow::Result<bool> {
    let mut full = FullReport::of(report, snapshot);
    full.report.narrow_to(only);
    match format {
        Format::Json => print_json(&full.report)?,
        Format::Text => print(report::text::render(&full))?,
    }
    is_well(&full, only)
}

/// An error if there is no problem only because too little was seen.
pub fn is_well(full: &FullReport, only: &[Scope]) -> anyhow::Result<bool> {
    if full.report.has_problems() || !full.report.permission_errors.is_empty() {
        return Ok(false);
    }
    let checks = &full.report.checks;
    let is_missing =
        |scope: &&Scope| area_of(scope) == CustomCheck::AREA && !checks.iter().any(|check| scope.covers(&check.id));
    if let Some(scope) = only.iter().find(is_missing) {
        bail!("this node's config has no `{}`", **scope);
    }
    match full.blindness(only.is_empty()) {
        Some(why) => bail!("this node could not be checked: {why}"),
        None => Ok(true),
    }
}

pub fn print_history(runs: &[Run], format: Format) -> anyhow::Result<()> {
    match format {
        Format::Json => print_json(&history::json(runs)),
        Format::Text => print(history::text(runs)),
    }
}

pub fn print_timeline(mut changes: Changes, since: Option<Duration>, format: Format) -> anyhow::Result<()> {
    let all = changes.changes.len();
    changes
        .changes
        .retain(|entry| since.is_none_or(|since| age(clock::now(), entry.at) <= since));
    match format {
        Format::Json => print_json(&changes),
        Format::Text => print(timeline::text(&changes, all - changes.changes.len())),
    }
}
