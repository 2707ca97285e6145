//! `nodetend node`: one node's whole report.

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::launch::{self, Launch};
pub use super::stored::Seen;
use super::{Invocation, Session};
use crate::model::{Node, Report, Status};
use crate::report::style::{DIM, YELLOW, paint};
use crate::report::text;
use crate::text::{count, duration};

/// With `launch`, a pod looks at the node unless its agent's report is current. Also returns whether one did.
pub async fn see(session: &Session, name: &str, launch: Option<&Launch>) -> anyhow::Result<(Seen, bool)> {
    let node = Node::from(session.node(name).await?);
    let Some(launch) = launch else {
        return Ok((session.report(&node).await?, false));
    };
    if let Ok(Some(seen)) = session.find_report(&node).await
        && seen.outdated.is_none()
    {
        return Ok((seen, false));
    }
    let looked = launch::look(session, launch, vec![node]).await?.remove(name);
    let look = looked
        .context("no pod was launched")?
        .map_err(|why| anyhow!("cannot look at {name}: {why}"))?;
    Ok((Seen::just_now(look.full), true))
}

/// The JSON of `check`, and how old it is.
pub fn json(seen: &Seen) -> Value {
    let mut json = json!(seen.full.report);
    json["agent"] = json!(seen.full.agent);
    json["reported_at"] = json!(seen.full.taken_at);
    json["age_seconds"] = json!(seen.age.as_secs());
    json["current"] = json!(seen.outdated.is_none());
    if let Some(why) = &seen.outdated {
        json["outdated"] = json!(why);
    }
    json
}

pub fn render(seen: &Seen, typed: &Invocation) -> String {
    let mut full = seen.full.clone();
    for finding in full.report.checks.iter_mut().flat_map(|check| &mut check.findings) {
        typed.aim_all(&mut finding.fix);
        if let Some(repair) = &mut finding.repair {
            typed.aim_all(&mut repair.allow);
        }
    }
    let mut page = text::body(&full);
    let age = duration(seen.age);
    let report = &seen.full.report;
    let Some(why) = &seen.outdated else {
        page.line(
            0,
            paint(DIM, format!("Reported {age} ago by nodetend {}.", seen.full.agent)),
        );
        page.line(0, text::verdict(report));
        return page.0;
    };
    let problems = count(report.problems().len(), "problem");
    let warning = format!("This last report is {age} old, and the node may have changed: {why}. It showed {problems}.");
    page.paragraph(0, YELLOW, &warning);
    page.0
}

/// The words of the command that takes an operator furthest.
pub fn next_step(seen: &Seen, typed: &Invocation) -> String {
    let report = &seen.full.report;
    let node = report.node.as_str();
    if seen.outdated.is_none()
        && let Some(plan) = first_waiting_plan(report)
    {
        return typed.command(&["approve", node, plan]);
    }
    let is_repairing = report.repairs().iter().any(|(_, repair)| repair.withheld.is_none());
    if is_repairing && seen.outdated.is_none() {
        return typed.command(&["history", "--node", node]);
    }
    if report.has_problems() || seen.outdated.is_some() {
        return typed.command(&["timeline", "--node", node]);
    }
    match report.checks.iter().find(|check| check.status == Status::Unknown) {
        Some(unknown) => format!("{} explain {}", typed.program, crate::text::shell(&unknown.id)),
        None => typed.command(&["fleet"]),
    }
}

fn first_waiting_plan(report: &Report) -> Option<&str> {
    let heard = report
        .findings()
        .into_iter()
        .filter(|(_, finding)| finding.silenced.is_none());
    let mut repairs = heard.filter_map(|(_, finding)| finding.repair.as_ref());
    repairs
        .find(|repair| repair.withheld.is_some())
        .map(|repair| repair.plan.as_str())
}
