//! `nodetend silence`.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{Timestamp, Unit};
use serde_json::{Map, Value};

use super::Session;
use super::console::{print, say, suggest};
use crate::clock;
use crate::config::{MAX_SILENCE_BYTES, Moment, parse_silence};
use crate::model::{Finding, Node, SILENCE_SCHEMA, Severity, WrittenSilence, keys};
use crate::report::publish::Summary;
use crate::report::style::{PLAIN, Page};
use crate::text::{clean, list, suggestion};

pub struct Wish<'a> {
    pub length: Duration,
    pub reason: &'a str,
    pub extent: Extent<'a>,
}

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// What the check finds now. All of the check if it finds nothing.
    Present,
    Subject(&'a str),
    WholeCheck,
}

pub async fn set(session: &Session, name: &str, check: &str, wish: &Wish<'_>) -> anyhow::Result<()> {
    let node = Node::from(session.node(name).await?);
    // Such an agent would go on alerting and repairing. A stored report may be from a newer one before it.
    ensure!(
        Summary::on(&node).is_none_or(|summary| summary.agent.is_some()),
        "the agent on {name} is of a release that knows no silences"
    );
    let report = session
        .report(&node)
        .await
        .context("its agent would not heed a silence")?
        .full
        .report;
    let Some(result) = report.check(check) else {
        let hint = suggestion(check, report.checks.iter().map(|known| known.id.as_str()));
        bail!("{name} has no check `{check}`{hint}");
    };
    let until: Timestamp = clock::now().checked_add(wish.length)?.round(Unit::Second)?;
    let subjects = choose(&result.findings, check, wish.extent)?;
    let mut chosen = result
        .findings
        .iter()
        .filter(|finding| subjects.contains(&finding.subject));
    let silence = WrittenSilence {
        unless_critical: !subjects.is_empty() && chosen.all(|finding| finding.severity < Severity::Critical),
        schema: SILENCE_SCHEMA,
        until: Moment(until),
        reason: clean(wish.reason),
        by: session.user().await,
        subjects,
    };
    let value = serde_json::to_string(&silence)?;
    ensure!(
        value.len() <= MAX_SILENCE_BYTES,
        "there are too many findings to list; add --whole-check or --subject"
    );

    // One that the agent cannot read would hold all of the node's repairs back.
    parse_silence(&value).map_err(|why| anyhow!("this silence cannot be written: {why}"))?;

    let mut annotations = removal_of(&node, |key, value| key.eq_ignore_ascii_case(check) || has_ended(value));
    annotations.insert(format!("{}{check}", keys::SILENCE_PREFIX), value.into());
    session
        .annotate(name, "silence", None, annotations.into())
        .await
        .context("cannot silence")?;

    let until = until.strftime("%F %RZ");
    if silence.subjects.is_empty() {
        say(&format!("Whatever {check} finds on {name} is silenced until {until}."))?;
    } else {
        say(&format!(
            "Silenced on {name} until {until}, with what follows from it. Any other finding of {check} alerts as usual."
        ))?;
        print(describe(&result.findings, &silence.subjects))?;
    }
    if silence.unless_critical {
        say("It alerts again if it becomes critical.")?;
    }
    suggest(
        "To end it",
        &session.typed.command(&["silence", name, check, "--clear"]),
    )
}

/// Empty for the whole check.
fn choose(findings: &[Finding], check: &str, extent: Extent) -> anyhow::Result<Vec<String>> {
    let subjects = |is_chosen: &dyn Fn(&Finding) -> bool| -> Vec<String> {
        let chosen = findings.iter().filter(|finding| is_chosen(finding));
        chosen.map(|finding| finding.subject.clone()).collect()
    };
    match extent {
        Extent::WholeCheck => Ok(Vec::new()),
        Extent::Present => Ok(subjects(&|finding| finding.severity >= Severity::Warning)),
        Extent::Subject(subject) => {
            ensure!(
                findings.iter().any(|finding| finding.subject == subject),
                "{check} has no finding about `{subject}`; its subjects are: {}",
                list(findings.iter().map(|finding| format!("`{}`", finding.subject)))
            );
            // The annotation is replaced, and what it has silenced is to stay silent.
            let was_chosen = |finding: &Finding| {
                finding
                    .silenced
                    .as_ref()
                    .is_some_and(|silenced| silenced.check == check)
            };
            Ok(subjects(&|finding| finding.subject == subject || was_chosen(finding)))
        }
    }
}

fn describe(findings: &[Finding], subjects: &[String]) -> String {
    let mut page = Page::default();
    for finding in findings.iter().filter(|finding| subjects.contains(&finding.subject)) {
        page.paragraph(2, PLAIN, &finding.summary);
    }
    page.0
}

fn has_ended(value: &str) -> bool {
    parse_silence(value).is_ok_and(|silence| *silence.until <= clock::now())
}

/// The patch that removes the silences which `goes` picks by their check and value.
fn removal_of(node: &Node, goes: impl Fn(&str, &str) -> bool) -> Map<String, Value> {
    let mut removal = Map::new();
    for (key, value) in &node.annotations {
        if keys::behind(keys::SILENCE_PREFIX, key).is_some_and(|check| goes(check, value)) {
            removal.insert(key.clone(), Value::Null);
        }
    }
    removal
}

pub async fn clear(session: &Session, name: &str, check: &str) -> anyhow::Result<()> {
    let node = Node::from(session.node(name).await?);
    let removal = removal_of(&node, |key, _| key.eq_ignore_ascii_case(check));
    if removal.is_empty() {
        let others = list(
            node.annotations
                .keys()
                .filter_map(|key| keys::behind(keys::SILENCE_PREFIX, key)),
        );
        let others = if others.is_empty() { "none" } else { &others };
        bail!("{name} has no silence of `{check}`; those that it has: {others}");
    }
    session
        .annotate(name, "silence", None, removal.into())
        .await
        .context("cannot end the silence")?;
    say(&format!("{check} is no longer silenced on {name}."))?;
    suggest("Next", &session.typed.command(&["node", name]))
}
