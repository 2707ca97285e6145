//! `nodetend fleet` for a person.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{FleetReport, NodeReport, Problem};
use crate::model::{Severity, keys};
use crate::report::style::{BOLD, DIM, GREEN, PLAIN, Page, YELLOW, paint};
use crate::text::{count, duration, list};
use crate::workstation::Invocation;
use crate::workstation::launch::Launch;

/// The JSON has the rest.
const SHOWN: usize = 5;

pub fn render(report: &FleetReport, typed: &Invocation) -> String {
    let mut page = Page::default();
    let title = paint(BOLD, format!("Cluster {}", report.api_version));
    page.line(0, format!("{title}  {}", paint(DIM, size(report))));
    for problem in &report.problems {
        page.gap();
        self::problem(&mut page, problem, &report.reports, typed);
    }
    silenced(&mut page, report);
    waiting(&mut page, report, typed);
    running(&mut page, report);
    recent(&mut page, report);
    page.gap();
    report_ages(&mut page, &report.reports);
    for part in &report.not_checked {
        page.paragraph(0, YELLOW, &format!("Not checked: {part}"));
    }
    page.line(0, verdict(report));
    page.0
}

/// "3 nodes, 2 agents reporting (0.2.0), 1 seen through a pod".
fn size(report: &FleetReport) -> String {
    let mut versions = BTreeMap::<&str, usize>::new();
    for node in report.reports.iter().filter(|node| node.current) {
        *versions
            .entry(node.agent.as_deref().unwrap_or("an early release"))
            .or_default() += 1;
    }
    let versions = match versions.len() {
        0 => String::new(),
        1 => format!(" ({})", list(versions.keys())),
        _ => format!(
            " ({})",
            list(versions.iter().map(|(version, nodes)| format!("{nodes} of {version}")))
        ),
    };
    let mut parts = vec![
        count(report.nodes, "node"),
        format!("{} reporting{versions}", count(report.agents, "agent")),
    ];
    if !report.launched.is_empty() {
        parts.push(format!(
            "{} seen through {}",
            report.launched.len(),
            count(report.launched.len(), "pod")
        ));
    }
    parts.join(", ")
}

fn section(page: &mut Page, title: &str, is_empty: bool) {
    if !is_empty {
        page.gap();
        page.line(0, paint(BOLD, title));
    }
}

fn silenced(page: &mut Page, report: &FleetReport) {
    section(page, "Silenced", report.silenced.is_empty());
    for finding in report.silenced.iter().take(SHOWN) {
        page.paragraph(
            2,
            PLAIN,
            &format!("{}  {}: {}", finding.node, finding.check, finding.summary),
        );
        page.paragraph(4, DIM, &finding.silenced.to_string());
    }
    more(page, report.silenced.len());
}

fn waiting(page: &mut Page, report: &FleetReport, typed: &Invocation) {
    section(page, "Plans waiting", report.waiting.is_empty());
    for waiting in report.waiting.iter().take(SHOWN) {
        page.line(2, paint(BOLD, format!("{}  {}", waiting.node, waiting.check)));
        let mut repair = waiting.repair.clone();
        typed.aim_all(&mut repair.allow);
        // Our command needs an agent that answers requests.
        if stores_reports(report, &waiting.node) {
            for command in repair
                .allow
                .iter_mut()
                .filter(|command| command.contains(keys::APPROVE))
            {
                *command = typed.command(&["approve", &waiting.node, &repair.plan]);
            }
        }
        page.repair(4, &repair);
    }
    more(page, report.waiting.len());
}

fn running(page: &mut Page, report: &FleetReport) {
    section(page, "Repairs running", report.running.is_empty());
    for running in &report.running {
        let elapsed = running
            .elapsed_seconds
            .map(|seconds| format!(", for {}", duration(Duration::from_secs(seconds))));
        page.paragraph(
            2,
            PLAIN,
            &format!("{}: {}{}", running.node, running.repair, elapsed.unwrap_or_default()),
        );
        if let Some(step) = &running.step {
            page.paragraph(4, DIM, step);
        }
    }
}

fn recent(page: &mut Page, report: &FleetReport) {
    section(page, "Repairs of the last day", report.recent.is_empty());
    for recent in report.recent.iter().take(SHOWN) {
        let run = &recent.progress;
        let age = duration(Duration::from_secs(recent.age_seconds));
        page.paragraph(
            2,
            PLAIN,
            &format!(
                "{}: plan {} for {}, {} {age} ago",
                recent.node, run.plan, run.check, run.outcome
            ),
        );
    }
    more(page, report.recent.len());
}

fn stores_reports(report: &FleetReport, node: &str) -> bool {
    report
        .reports
        .iter()
        .any(|known| known.node == node && known.agent.is_some())
}

/// The command that takes an operator furthest.
pub fn next_step(report: &FleetReport, typed: &Invocation, launch: Option<&Launch>) -> String {
    let serious = report
        .problems
        .iter()
        .filter(|problem| problem.severity >= Severity::Warning);
    let mut affected = serious
        .flat_map(|problem| &problem.affected)
        .map(|affected| &affected.name);
    let is_seen = |name: &&String| stores_reports(report, name) || report.launched.contains(name);
    match (affected.find(is_seen), launch) {
        (Some(node), Some(launch)) if report.launched.contains(node) => launch.command(typed, &["node", node]),
        (Some(node), _) => typed.command(&["node", node]),
        (None, _) if !report.halted.is_empty() => {
            typed.command(&["resume", report.halted.first().map_or("", String::as_str), "--dry-run"])
        }
        (None, Some(launch)) if report.agents == 0 && !report.launched.is_empty() => {
            typed.command(&["install", "--image", &launch.image])
        }
        (None, None) if report.unseen() > 0 => typed.command(&["fleet", "--launch", "--image", "IMAGE"]),
        (None, Some(launch)) if report.unseen() > 0 => launch.command(typed, &["fleet"]),
        (None, _) => typed.command(&["preflight"]),
    }
}

fn problem(page: &mut Page, problem: &Problem, reports: &[NodeReport], typed: &Invocation) {
    let names: BTreeSet<_> = problem.affected.iter().map(|affected| &affected.name).collect();
    page.heading(problem.severity, &problem.cause, &format!("{} affected", names.len()));
    page.paragraph(2, PLAIN, &problem.title);
    if problem.affected.iter().all(|affected| affected.detail.is_empty()) {
        page.paragraph(4, PLAIN, &list(names));
    } else {
        for affected in problem.affected.iter().take(SHOWN) {
            let mut line = affected.name.clone();
            if !affected.detail.is_empty() {
                line = format!("{line}: {}", affected.detail);
            }
            let is_from_an_agent = !problem.cause.starts_with("fleet.");
            if is_from_an_agent && let Some(report) = reports.iter().find(|report| report.node == affected.name) {
                line = format!("{line} (reported {} ago)", age(report));
            }
            page.paragraph(4, PLAIN, &line);
        }
        more(page, problem.affected.len());
    }
    let fix: Vec<_> = problem.fix.iter().map(|command| typed.aim(command)).collect();
    page.commands(2, &fix);
}

fn age(report: &NodeReport) -> String {
    duration(Duration::from_secs(report.age_seconds))
}

fn report_ages(page: &mut Page, reports: &[NodeReport]) {
    if reports.is_empty() {
        return;
    }
    let shown = reports.iter().take(SHOWN);
    let mut ages: Vec<_> = shown.map(|report| format!("{} {}", report.node, age(report))).collect();
    if reports.len() > SHOWN {
        ages.push(format!("and {} younger", reports.len() - SHOWN));
    }
    page.paragraph(0, DIM, &format!("Age of the reports: {}", ages.join(", ")));
}

fn verdict(report: &FleetReport) -> String {
    let is_problem = |problem: &&Problem| problem.severity >= Severity::Warning;
    let problems = report.problems.iter().filter(is_problem).count();
    let unseen = report.unseen();
    let not_seen = format!(
        "{unseen} of {} could not be seen from inside",
        count(report.nodes, "node")
    );
    match (problems, unseen) {
        (0, 0) if !report.has_checked_node() => paint(YELLOW, "No node was checked."),
        (0, 0) if report.saw_everything() && !report.silenced.is_empty() => {
            let silenced = count(report.silenced.len(), "silenced finding");
            paint(YELLOW, format!("No problem found apart from {silenced}."))
        }
        (0, 0) if report.saw_everything() => paint(GREEN, "No problem found."),
        (0, 0) => paint(YELLOW, "No problem found in what could be checked."),
        (0, _) => paint(YELLOW, format!("{not_seen}. What could be seen shows no fault.")),
        (_, 0) => paint(BOLD, format!("{}.", count(problems, "problem"))),
        (_, _) => paint(BOLD, format!("{}, and {not_seen}.", count(problems, "problem"))),
    }
}

fn more(page: &mut Page, all: usize) {
    if all > SHOWN {
        page.line(
            4,
            paint(DIM, format!("and {} more; --output json lists all", all - SHOWN)),
        );
    }
}
