//! `nodetend approve`: show a plan and what would block it, ask, approve it, and follow it to its outcome.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Session;
use super::console::{confirm, print, say, show_progress, suggest, unless_interrupted};
use super::follow::{self, unless_away};
use super::requests::POLL;
use crate::model::{Node, keys};
use crate::report::history::Run;
use crate::report::request::{Ask, Prospect, Reply};
use crate::report::style::{BOLD, PLAIN, Page, YELLOW, paint};
use crate::text::duration;

const KEYS: [&str; 2] = [keys::APPROVE, keys::APPROVED_BY];
/// A plan that has lost its approval or its fault may have begun all the same. Its history shows that within this time.
const LAG: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Ask,
    Given,
    /// Only show the plan.
    DryRun,
}

/// Returns whether the node was repaired or, in a dry run, whether nothing blocks the plan.
pub async fn approve(
    session: &Session,
    name: &str,
    plan: &str,
    consent: Consent,
    accepts_downtime: bool,
) -> anyhow::Result<bool> {
    let node = Node::from(session.node(name).await?);
    let Reply::Obstacles(prospect) = session.ask(&node, Ask::Obstacles { plan: plan.into() }).await? else {
        bail!("the agent's answer is not about a plan");
    };
    print(render(name, &prospect))?;
    let causes_downtime = !prospect.at_risk.is_empty();
    let with_downtime = session.typed.command(&["approve", name, plan, "--accept-downtime"]);
    let again = if accepts_downtime {
        with_downtime.clone()
    } else {
        session.typed.command(&["approve", name, plan])
    };
    if !prospect.obstacles.is_empty() {
        say("Nothing was approved.")?;
        match prospect.halted.first() {
            Some(check) => suggest(
                "Once you know why they were halted",
                &session.typed.command(&["resume", check]),
            )?,
            None => suggest("Once that is dealt with", &again)?,
        }
        return Ok(false);
    }
    if causes_downtime && !accepts_downtime {
        say("Nothing was approved.")?;
        suggest("To take those pods down", &with_downtime)?;
        return Ok(false);
    }
    if consent == Consent::DryRun {
        suggest(
            if causes_downtime {
                "Nothing else blocks it. Next"
            } else {
                "Nothing blocks it. Next"
            },
            &again,
        )?;
        return Ok(true);
    }
    if consent == Consent::Ask && !unless_interrupted(confirm(&format!("Run it on {name}?"))).await? {
        say("Nothing was approved.")?;
        return Ok(false);
    }
    let approval = if causes_downtime {
        format!("{plan},{}", keys::ACCEPT_DOWNTIME)
    } else {
        plan.into()
    };
    let begun = start(session, name, plan, &approval).await?;
    say("It has begun, and goes on if you stop this command.")?;
    let ended = follow::to_its_end(session, name, begun).await?;
    follow::tell_outcome(&ended)?;
    let is_repaired = ended.outcome == "repaired";
    if is_repaired && ended.has_undo {
        suggest(
            "To take it back",
            &session.typed.command(&["undo", plan, "--node", name]),
        )?;
    }
    suggest("Next", &session.typed.command(&["node", name]))?;
    Ok(is_repaired)
}

fn render(node: &str, prospect: &Prospect) -> String {
    let repair = &prospect.repair;
    let mut page = Page::default();
    page.line(
        0,
        paint(
            BOLD,
            format!(
                "Plan {} ({}) for {} on {node}",
                repair.plan, repair.grade, prospect.check
            ),
        ),
    );
    page.paragraph(2, PLAIN, &prospect.summary);
    for (index, step) in repair.steps.iter().enumerate() {
        page.line(4, paint(PLAIN, format!("{}. {step}", index + 1)));
    }
    if let Some(caution) = &prospect.caution {
        page.paragraph(0, YELLOW, caution);
    }
    if !prospect.at_risk.is_empty() {
        page.line(0, paint(BOLD, "It would cause downtime for these pods:"));
    }
    for pod in &prospect.at_risk {
        page.paragraph(2, YELLOW, &format!("- {pod}"));
    }
    if !prospect.obstacles.is_empty() {
        page.line(0, paint(BOLD, "It would not run, even if approved:"));
    }
    for obstacle in &prospect.obstacles {
        page.paragraph(2, YELLOW, &format!("- {obstacle}"));
    }
    if let Some(wait) = &prospect.wait {
        page.paragraph(0, YELLOW, &format!("It would have to wait: {wait}."));
    }
    page.0
}

/// An approval that is left on the Node could run when nobody watches, so it is withdrawn if the plan does not begin.
async fn start(session: &Session, name: &str, plan: &str, approval: &str) -> anyhow::Result<Run> {
    let earlier = follow::runs(session, name).await?;
    let approve_and_wait = async {
        place(session, name, approval).await?;
        await_start(session, name, plan, &earlier).await
    };
    let begun = unless_interrupted(approve_and_wait).await;
    show_progress("");
    let Err(error) = begun else { return begun };
    let history = session.typed.command(&["history", "--node", name]);
    match session.withdraw(name, KEYS, approval).await {
        Ok(true) => bail!("{error:#}; the approval was withdrawn"),
        Ok(false) => bail!("{error:#}; `{history}` shows whether the plan has begun"),
        Err(second) => bail!("{error:#}; the approval may still be on the Node ({second:#})"),
    }
}

async fn place(session: &Session, name: &str, value: &str) -> anyhow::Result<()> {
    // Writing a value that is there already would neither renew it nor make it this user's.
    let present = session.node(name).await?.metadata.annotations;
    if let Some(other) = present
        .get(keys::APPROVE)
        .filter(|other| !other.trim().is_empty() && *other != value)
    {
        say(&format!("This replaces the approval of plan {other}."))?;
    }
    if KEYS.iter().any(|key| present.contains_key(*key)) {
        let removal = json!({keys::APPROVE: null, keys::APPROVED_BY: null});
        session
            .annotate(name, "approve", None, removal)
            .await
            .context("cannot approve")?;
    }
    let approval = json!({keys::APPROVE: value, keys::APPROVED_BY: session.user().await});
    session
        .annotate(name, "approve", None, approval)
        .await
        .context("cannot approve")
}

async fn await_start(session: &Session, name: &str, plan: &str, earlier: &[Run]) -> anyhow::Result<Run> {
    let is_new = |run: &Run| run.plan == plan && earlier.iter().all(|old| old.started_at != run.started_at);
    let approved_at = Instant::now();
    let mut told = String::new();
    let mut hopeless_since = None;
    loop {
        show_progress(&format!(
            "Approved {} ago; waiting for it to begin…",
            duration(approved_at.elapsed())
        ));
        sleep(POLL).await;
        let runs = unless_away(follow::runs(session, name).await)?.unwrap_or_default();
        if let Some(run) = runs.into_iter().rfind(is_new) {
            return Ok(run);
        }
        match unless_away(standing(session, name, plan).await)? {
            Some(Standing::Hopeless(why)) if hopeless_since.get_or_insert_with(Instant::now).elapsed() > LAG => {
                bail!(why)
            }
            Some(Standing::Hopeless(_)) | None => {}
            Some(Standing::Waiting(why)) => {
                hopeless_since = None;
                if let Some(why) = why.filter(|why| *why != told) {
                    show_progress("");
                    say(&format!("It waits: {why}. Ctrl-C withdraws the approval."))?;
                    told = why;
                }
            }
        }
    }
}

enum Standing {
    /// With what the agent met when it tried.
    Waiting(Option<String>),
    Hopeless(String),
}

async fn standing(session: &Session, name: &str, plan: &str) -> anyhow::Result<Standing> {
    let node = Node::from(session.node(name).await?);
    let seen = session.report(&node).await?;
    let repairs = seen.full.report.repairs();
    let repair = repairs
        .iter()
        .map(|(_, repair)| repair)
        .find(|repair| repair.plan == plan);
    let is_approved = node
        .annotations
        .get(keys::APPROVE)
        .is_some_and(|approved| approved.starts_with(plan));
    Ok(match (&seen.outdated, repair) {
        (Some(why), _) => Standing::Hopeless(format!("the agent on {name} is no longer heard: {why}")),
        _ if !is_approved => Standing::Hopeless("the approval has expired, or someone has removed it".into()),
        (None, None) => Standing::Hopeless(format!("{name} has changed, and no longer has this plan")),
        (None, Some(repair)) => match &repair.withheld {
            Some(why) if !repair.tried => Standing::Hopeless(format!("the plan is withheld: {why}")),
            why => Standing::Waiting(why.clone()),
        },
    })
}
