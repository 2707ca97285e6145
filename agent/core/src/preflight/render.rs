//! The text of `nodetend preflight`.

use super::concern::Effect;
use super::verdict::{Basis, Cause, Outcome, Preflight};
use crate::model::Severity;
use crate::report::style::{BOLD, DIM, GREEN, PLAIN, Page, YELLOW, paint};
use crate::text::count;

/// The JSON has all of them.
const MAX_CASES: usize = 10;
const MAX_NODES: usize = 30;

pub fn render(preflight: &Preflight) -> String {
    let to = preflight.to.as_ref().map_or_default(ToString::to_string);
    let mut page = Page::default();
    for cause in &preflight.causes {
        heading(&mut page, cause, &to);
        cases(&mut page, cause);
        page.gap();
    }
    if preflight.table == Some(Basis::Source) {
        let remark = format!("What kubelet {to} accepts is known from upstream's source, not from a run of it.");
        page.paragraph(0, DIM, &remark);
    }
    page.line(0, verdict(preflight, &to));
    page.0
}

fn heading(page: &mut Page, cause: &Cause, to: &str) {
    let (severity, effect) = match cause.effect {
        Effect::FailsRestart => (Severity::Critical, "Will not survive a restart".into()),
        Effect::FailsReboot => (Severity::Critical, "Will not survive a reboot".into()),
        Effect::FailsUpgrade => (Severity::Critical, format!("Kubelet {to} will not start")),
        Effect::Unhealthy => (Severity::Critical, "Is unhealthy now".into()),
        Effect::Unsupported => (Severity::Warning, "Not supported".into()),
        Effect::Note => (Severity::Info, "Does not stop the start".into()),
        Effect::Unknown => {
            let title = paint(BOLD, format!("Not known: {}", cause.name));
            return page.line(0, format!("{}  {title}", paint(YELLOW.bold(), "? unknown")));
        }
    };
    page.heading(severity, &format!("{effect}: {}", cause.name), "");
}

fn cases(page: &mut Page, cause: &Cause) {
    for case in cause.cases.iter().take(MAX_CASES) {
        let nodes = match case.nodes.split_at_checked(MAX_NODES) {
            Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
            _ => case.nodes.join(", "),
        };
        page.paragraph(2, BOLD, &nodes);
        page.paragraph(4, PLAIN, &case.detail);
        page.advice(4, "", &case.fix);
    }
    if let Some(rest) = cause.cases.get(MAX_CASES..).filter(|rest| !rest.is_empty()) {
        let more = count(rest.len(), "further case");
        page.paragraph(2, DIM, &format!("and {more}, which --output json lists"));
    }
}

fn verdict(preflight: &Preflight, to: &str) -> String {
    let with = |status| preflight.nodes.iter().filter(|node| node.status == status).count();
    let (failing, unknown) = (with(Outcome::Fail), with(Outcome::Unknown));
    let all = count(preflight.nodes.len(), "node");
    let occasions = match to {
        "" => "a restart and a reboot".into(),
        _ => format!("a restart, a reboot and kubelet {to}"),
    };
    match (failing, unknown) {
        _ if preflight.nodes.is_empty() => paint(YELLOW, "There is no node to judge."),
        (0, 0) => paint(GREEN, format!("Ready for {occasions}: {all}.")),
        (0, _) => paint(
            YELLOW,
            format!("Not known to be ready for {occasions}: {unknown} of {all}."),
        ),
        (_, 0) => paint(BOLD, format!("Not ready for {occasions}: {failing} of {all}.")),
        _ => paint(
            BOLD,
            format!("Not ready for {occasions}: {failing} of {all}. Not known: {unknown} more."),
        ),
    }
}
