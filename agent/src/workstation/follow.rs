//! Follows a repair or an undo through the history that its agent stores.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep};

use super::Session;
use super::console::{print, show_progress, unless_interrupted};
use super::requests::POLL;
use crate::clock;
use crate::cluster::{ApiError, leases};
use crate::model::{Node, age};
use crate::report::history::Run;
use crate::report::style::{DIM, GREEN, PLAIN, Page, YELLOW, paint};
use crate::text::duration;

/// How often to ask whether the agent still lives.
const LIFE_SIGN: Duration = Duration::from_secs(10);
/// The agent frees its slot and lifts its cordon just after the outcome.
const SETTLING: Duration = Duration::from_secs(15);

/// `None` while the API server is away, which a repair on a control-plane node can cause.
pub fn unless_away<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if error.downcast_ref().is_some_and(ApiError::may_pass) => {
            show_progress("Waiting for the API server…");
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub async fn runs(session: &Session, node: &str) -> anyhow::Result<Vec<Run>> {
    Ok(session.find_past(node).await?.unwrap_or_default().repairs)
}

/// Prints each step as it begins. Returns the run once it has an outcome.
pub async fn to_its_end(session: &Session, node: &str, run: Run) -> anyhow::Result<Run> {
    let history = session.typed.command(&["history", "--node", node]);
    let followed = unless_interrupted(follow(session, node, run)).await;
    show_progress("");
    followed.with_context(|| format!("the outcome is not known yet, and `{history}` will show it"))
}

async fn follow(session: &Session, node: &str, mut run: Run) -> anyhow::Result<Run> {
    // An undo's steps have been shown, and the journal has them all as begun.
    let mut told = Told {
        steps: if run.undoes.is_some() { run.steps.len() } else { 0 },
        notes: 0,
        waiting_reason: None,
    };
    let mut next_life_sign = Instant::now() + LIFE_SIGN;
    let mut ended_at = None;
    loop {
        told.catch_up(&run)?;
        if run.finished_at.is_some() && (run.settled || ended_at.get_or_insert_with(Instant::now).elapsed() > SETTLING)
        {
            return Ok(run);
        }
        let now = clock::now();
        show_progress(&match &run.waiting {
            Some(waiting) => format!(
                "waiting for {}; timeout in {}…",
                duration(age(now, waiting.since)),
                duration(age(waiting.timeout_at, now))
            ),
            None => format!("{}, for {}…", run.outcome, duration(age(now, run.started_at))),
        });
        sleep(POLL).await;
        let runs = unless_away(runs(session, node).await)?.unwrap_or_default();
        if let Some(newer) = runs
            .into_iter()
            .rfind(|other| other.plan == run.plan && other.started_at == run.started_at)
        {
            run = newer;
        }
        if run.finished_at.is_none() && Instant::now() >= next_life_sign {
            unless_away(still_lives(session, node).await)?;
            next_life_sign = Instant::now() + LIFE_SIGN;
        }
    }
}

/// Its pod may well restart, and its Node fall silent, during a repair of the kubelet. Its slot has the last word.
async fn still_lives(session: &Session, name: &str) -> anyhow::Result<()> {
    let node = Node::from(session.node(name).await?);
    let fleet = leases::list(&session.api, &session.namespace).await.unwrap_or_default();
    if let Some(silent) = fleet
        .silent(clock::now(), &HashSet::new())
        .iter()
        .find(|repair| repair.lease.holder == name)
    {
        bail!("{}", silent.words());
    }
    if fleet.running().all(|(lease, _)| lease.holder != name)
        && let Some(why) = session.report(&node).await?.outdated
    {
        bail!("the agent on {name} is no longer heard: {why}");
    }
    Ok(())
}

struct Told {
    steps: usize,
    notes: usize,
    waiting_reason: Option<String>,
}

impl Told {
    fn catch_up(&mut self, run: &Run) -> anyhow::Result<()> {
        let mut page = Page::default();
        for (index, step) in run.steps.iter().enumerate().take(run.steps_begun).skip(self.steps) {
            page.line(2, paint(PLAIN, format!("{} of {}: {step}", index + 1, run.steps.len())));
        }
        for note in run.notes.iter().skip(self.notes) {
            page.paragraph(2, DIM, note);
        }
        if let Some(waiting) = run
            .waiting
            .as_ref()
            .filter(|waiting| Some(&waiting.reason) != self.waiting_reason.as_ref())
        {
            let time_left = duration(age(waiting.timeout_at, clock::now()));
            page.paragraph(4, YELLOW, &format!("{}; timeout in {time_left}", waiting.reason));
            self.waiting_reason = Some(waiting.reason.clone());
        }
        self.steps = self.steps.max(run.steps_begun);
        self.notes = run.notes.len();
        if !page.0.is_empty() {
            show_progress("");
        }
        print(page.0)
    }
}

pub fn tell_outcome(run: &Run) -> anyhow::Result<()> {
    let (style, meaning) = match run.outcome.as_str() {
        "repaired" => (GREEN, "Repaired, and verified"),
        "undone" => (GREEN, "Undone"),
        "insufficient" => (YELLOW, "Every step worked, but too little space came free"),
        "abandoned" => (YELLOW, "Abandoned, for a reason that is no fault of the repair"),
        "interrupted" => (YELLOW, "The agent was stopped midway, and took the plan back"),
        "rolled_back" => (
            YELLOW,
            "It failed and was taken back. Such repairs are now halted on all nodes",
        ),
        "failed" => (
            YELLOW,
            "It failed, and cannot be taken back. Such repairs are now halted on all nodes",
        ),
        "undo_failed" => (
            YELLOW,
            "Taking it back failed. Such repairs are now halted on all nodes",
        ),
        other => (YELLOW, other),
    };
    let took = duration(age(run.finished_at.unwrap_or(run.started_at), run.started_at));
    print(paint(style, format!("{meaning} ({took}).")) + "\n")
}
