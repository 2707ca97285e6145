//! Reads what an agent has stored of its node, and tells whether that still holds.

use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::Session;
use super::agents::{Agents, is_own_command, last_heard};
use crate::clock;
use crate::cluster::objects::NodeObject;
use crate::cluster::stored::{self, Kind};
use crate::model::{Node, age};
use crate::report::full::FullReport;
use crate::report::past::Past;
use crate::report::publish::Summary;
use crate::text::duration;

pub struct Seen {
    pub full: FullReport,
    pub age: Duration,
    /// Why it may no longer tell of the present.
    pub outdated: Option<String>,
}

impl Seen {
    pub fn judge(full: FullReport, node: &Node, agents: &Agents, now: Timestamp) -> Self {
        // The Node's summary may be from another agent than this report, such as an older one that has taken its place.
        let on_node = Summary::on(node).unwrap_or_default();
        let summary = Summary {
            in_pod: on_node.in_pod,
            stopped: on_node.stopped,
            ..Summary::of(&full.report, None, full.heartbeat)
        };
        Self {
            age: age(now, full.taken_at),
            outdated: agents.why_outdated(node, &summary, full.taken_at, now),
            full,
        }
    }

    /// Fresh from a pod that was launched for it.
    pub fn just_now(full: FullReport) -> Self {
        Self {
            full,
            age: Duration::ZERO,
            outdated: None,
        }
    }
}

pub fn why_nothing_is_stored(node: &Node) -> &'static str {
    match Summary::on(node) {
        None => "no agent has reported there",
        Some(Summary { agent: None, .. }) => "its agent is of a release that stores no full report",
        Some(_) => {
            "its agent has stored no full report; that takes this release's manifests, and a host service needs a --kubeconfig of its own"
        }
    }
}

impl Session {
    async fn find_stored<T: DeserializeOwned>(&self, kind: Kind, node: &str) -> anyhow::Result<Option<T>> {
        let context = || format!("cannot read the {} of {node}", kind.name());
        let found = stored::find(&self.api, kind, node).await.with_context(context)?;
        let found = found.filter(|stored| !stored.content.is_empty());
        found
            .map(|stored| stored.read().map_err(|why| anyhow!(why)))
            .transpose()
            .with_context(context)
    }

    pub(super) async fn find_report(&self, node: &Node) -> anyhow::Result<Option<Seen>> {
        let Some(mut full) = self.find_stored::<FullReport>(Kind::Report, &node.name).await? else {
            return Ok(None);
        };
        // What we suggest has to be about the Node that was asked for, whatever its agent says.
        full.report.node.clone_from(&node.name);
        let findings = full.report.checks.iter_mut().flat_map(|check| &mut check.findings);
        for repair in findings.filter_map(|finding| finding.repair.as_mut()) {
            repair.allow.retain(|command| is_own_command(command, &node.name));
        }
        let agents = Agents::list(&self.api, Some(&node.name)).await.unwrap_or_default();
        Ok(Some(Seen::judge(full, node, &agents, clock::now())))
    }

    pub(super) async fn report(&self, node: &Node) -> anyhow::Result<Seen> {
        self.find_report(node).await?.ok_or_else(|| {
            let launch = self
                .typed
                .command(&["node", &node.name, "--launch", "--image", "IMAGE"]);
            anyhow!(
                "nothing is known of {}: {}. To look all the same: {launch}",
                node.name,
                why_nothing_is_stored(node)
            )
        })
    }

    pub(super) async fn find_past(&self, node: &str) -> anyhow::Result<Option<Past>> {
        self.find_stored(Kind::History, node).await
    }

    /// With a warning if its agent is no longer there to add to it.
    pub(super) async fn past(&self, object: NodeObject) -> anyhow::Result<(Past, Option<String>)> {
        let heard = last_heard(&object);
        let node = Node::from(object);
        let past = self.find_past(&node.name).await?;
        let past =
            past.with_context(|| format!("nothing is known of {}: {}", node.name, why_nothing_is_stored(&node)))?;
        let outdated = self.find_report(&node).await?.and_then(|seen| seen.outdated);
        let warning = outdated.map(|why| {
            let silence = duration(age(clock::now(), heard.unwrap_or_default()));
            format!(
                "The agent on {} was last heard {silence} ago, and this ends there: {why}.",
                node.name
            )
        });
        Ok((past, warning))
    }
}
