//! Writes the conditions of node-problem-detector's monitors to the Node, and removes those of rules that are gone.
//!
//! An annotation lists the types that the agent has set. So it removes no other, and neither does `nodetend uninstall`.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Api, ApiError};
use crate::clock;
use crate::facts::rules::Standing;
use crate::model::monitor::conditions_in;
use crate::model::{Node, keys};

/// Before a write is repeated that has failed, or that someone else has changed.
const PAUSE: Duration = Duration::from_secs(10);

pub struct MonitorConditions {
    /// The types that the monitors have.
    configured: Vec<String>,
    heartbeat: Duration,
    tidies: bool,
    /// The UID of the Node on which the types that are no longer configured have been removed.
    tidied: Option<String>,
    /// Those types. The Node that the caller has may be from before that.
    removed: BTreeSet<String>,
    written: Option<(Instant, Vec<Standing>)>,
    failed_at: Option<Instant>,
    /// Types that the admission policy does not allow. They are tried again with each heartbeat.
    refused: BTreeSet<String>,
}

impl MonitorConditions {
    pub fn new(configured: Vec<String>, heartbeat: Duration) -> Self {
        Self {
            configured,
            heartbeat,
            tidies: true,
            tidied: None,
            removed: BTreeSet::new(),
            written: None,
            failed_at: None,
            refused: BTreeSet::new(),
        }
    }

    /// For a dry run, which may stand beside an agent that has other monitors.
    pub fn remove_none(&mut self) {
        self.tidies = false;
    }

    /// Writes what is due. Returns the types that have just been refused.
    pub async fn update(&mut self, api: &Api, node: &Node, conditions: Vec<Standing>) -> Result<Vec<String>, ApiError> {
        if self.failed_at.is_some_and(|at| at.elapsed() < PAUSE) {
            return Ok(Vec::new());
        }
        let result = self.write_if_due(api, node, conditions).await;
        self.failed_at = result.is_err().then(Instant::now);
        result
    }

    async fn write_if_due(
        &mut self,
        api: &Api,
        node: &Node,
        conditions: Vec<Standing>,
    ) -> Result<Vec<String>, ApiError> {
        let annotation = node.annotations.get(keys::CONDITIONS).map_or("", String::as_str);
        let mut listed: BTreeSet<&str> = conditions_in(annotation).collect();
        // Only once, since a second agent on the node may have other monitors.
        if self.tidies && self.tidied.as_ref() != Some(&node.uid) {
            let gone = listed.extract_if(.., |kind| !self.configured.iter().any(|own| own == kind));
            self.removed = gone.map(String::from).collect();
            let removal = |kind| json!({"type": kind, "$patch": "delete"});
            let removals: Vec<_> = self.removed.iter().map(removal).collect();
            if !removals.is_empty() {
                patch(api, node, &listed, &removals).await?;
            }
            self.tidied = Some(node.uid.clone());
            self.written = None;
        }
        listed.retain(|kind| !self.removed.contains(*kind));
        if conditions.is_empty() || !self.is_due(node, &listed, &conditions) {
            return Ok(Vec::new());
        }
        let before = std::mem::take(&mut self.refused);
        match write(api, node, &listed, &conditions).await {
            // One type that is not allowed must not keep the others from the Node.
            Err(error) if error.code() == Some(422) => {
                for standing in &conditions {
                    match write(api, node, &listed, std::slice::from_ref(standing)).await {
                        Ok(()) => listed.insert(&standing.kind),
                        Err(error) if error.code() == Some(422) => self.refused.insert(standing.kind.clone()),
                        Err(error) => return Err(error),
                    };
                }
            }
            result => result?,
        }
        self.written = Some((Instant::now(), conditions));
        Ok(self.refused.difference(&before).cloned().collect())
    }

    fn is_due(&self, node: &Node, listed: &BTreeSet<&str>, conditions: &[Standing]) -> bool {
        let Some((at, written)) = &self.written else {
            return true;
        };
        let is_there = |standing: &Standing| {
            let found = node.condition(&standing.kind);
            listed.contains(standing.kind.as_str()) && found.is_some_and(|found| found.status == standing.status)
        };
        let mut allowed = conditions
            .iter()
            .filter(|standing| !self.refused.contains(&standing.kind));
        written != conditions || at.elapsed() >= self.heartbeat || at.elapsed() >= PAUSE && !allowed.all(is_there)
    }
}

async fn write(api: &Api, node: &Node, listed: &BTreeSet<&str>, conditions: &[Standing]) -> Result<(), ApiError> {
    let mut listed = listed.clone();
    listed.extend(conditions.iter().map(|standing| standing.kind.as_str()));
    let now = clock::now();
    let conditions: Vec<_> = conditions
        .iter()
        .map(|standing| condition(node, standing, now))
        .collect();
    patch(api, node, &listed, &conditions).await
}

fn condition(node: &Node, standing: &Standing, now: Timestamp) -> Value {
    let since = match node.condition(&standing.kind) {
        Some(known) if known.status == standing.status => known.since.unwrap_or(standing.transition),
        _ if standing.is_true() => standing.transition,
        _ => now,
    };
    let in_seconds = |time: Timestamp| format!("{time:.0}");
    json!({
        "type": standing.kind,
        "status": standing.status,
        "reason": standing.reason,
        "message": standing.message,
        "lastHeartbeatTime": in_seconds(now),
        "lastTransitionTime": in_seconds(since),
    })
}

async fn patch(api: &Api, node: &Node, listed: &BTreeSet<&str>, conditions: &[Value]) -> Result<(), ApiError> {
    let list = Some(listed.iter().copied().collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
    let change = json!({"metadata": {"annotations": {keys::CONDITIONS: list}}, "status": {"conditions": conditions}});
    api.patch(&format!("/api/v1/nodes/{}/status", node.name), &change).await
}
