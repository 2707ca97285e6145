//! Writes the agent's conditions and report to its Node. When to write is the [`Publisher`]'s decision.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, NodeCondition, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde_json::json;
use tokio::time::Instant;

use super::events::Events;
use super::{Api, ApiError};
use crate::clock;
use crate::model::config::Timing;
use crate::model::{Node, Report, keys};
use crate::report::publish::{AreaCondition, Publisher, Summary};

/// It goes with the last custom check. Any other condition that this agent lacks may be a newer agent's.
const CUSTOM: &str = "NodetendCustomProblem";

pub struct Reporter {
    started: Instant,
    publisher: Publisher,
    in_pod: bool,
    /// The Node's name, and the report that it holds.
    last_written: Option<(String, Summary)>,
}

impl Reporter {
    pub fn new(in_pod: bool) -> Self {
        Self {
            started: Instant::now(),
            publisher: Publisher::default(),
            in_pod,
            last_written: None,
        }
    }

    /// To be called after every evaluation: it also sends the Events that are waiting.
    pub async fn publish(
        &mut self,
        api: &Api,
        events: &Events,
        node: &Node,
        report: &Report,
        config_error: Option<&str>,
        timing: &Timing,
    ) -> Result<(), ApiError> {
        let now = self.started.elapsed();
        let decision = self.publisher.decide(node, report, config_error, timing, now);
        for notice in decision.notices {
            events.queue(notice);
        }
        let mut result = Ok(());
        if let Some(update) = decision.update {
            let summary = Summary {
                in_pod: Some(self.in_pod),
                ..update.summary.clone()
            };
            let mut patch = json!(status_patch(node, &update.conditions, &summary, clock::now()));
            if node.condition(CUSTOM).is_some()
                && update.conditions.iter().all(|condition| condition.kind != CUSTOM)
                && let Some(conditions) = patch["status"]["conditions"].as_array_mut()
            {
                conditions.push(json!({"type": CUSTOM, "$patch": "delete"}));
            }
            result = api.patch(&status_path(&node.name), &patch).await;
            if result.is_ok() {
                self.last_written = Some((node.name.clone(), summary));
                // The jitter keeps a fleet's heartbeats apart.
                let heartbeat = timing.heartbeat.mul_f64(1.0 + fastrand::f64() / 5.0);
                self.publisher.written(update, heartbeat, now);
            }
        }
        events.send_when_due(api, node).await;
        result
    }

    pub fn until_heartbeat(&self) -> Duration {
        self.publisher.until_heartbeat(self.started.elapsed())
    }

    /// Marks the report of a host service as its last. That a pod has ended, the pod itself shows.
    pub async fn sign_off(self, api: &Api) -> Result<(), ApiError> {
        let Some((node, mut summary)) = self.last_written else {
            return Ok(());
        };
        if self.in_pod {
            return Ok(());
        }
        summary.stopped = true;
        let patch = json!({"metadata": annotated_with(&summary)});
        api.patch(&status_path(&node), &patch).await
    }
}

fn status_path(node: &str) -> String {
    format!("/api/v1/nodes/{node}/status")
}

fn annotated_with(summary: &Summary) -> ObjectMeta {
    ObjectMeta {
        annotations: Some(BTreeMap::from([(keys::REPORT.into(), json!(summary).to_string())])),
        ..ObjectMeta::default()
    }
}

fn status_patch(node: &Node, conditions: &[AreaCondition], summary: &Summary, now: Timestamp) -> v1::Node {
    let conditions = conditions.iter().map(|condition| node_condition(node, condition, now));
    v1::Node {
        metadata: annotated_with(summary),
        spec: None,
        status: Some(NodeStatus {
            conditions: Some(conditions.collect()),
            ..NodeStatus::default()
        }),
    }
}

fn node_condition(node: &Node, condition: &AreaCondition, now: Timestamp) -> NodeCondition {
    let since = match node.condition(&condition.kind) {
        Some(known) if known.status == condition.status => known.since.unwrap_or(now),
        _ => now,
    };
    NodeCondition {
        type_: condition.kind.clone(),
        status: condition.status.into(),
        reason: Some(condition.reason.clone()),
        message: Some(condition.message.clone()),
        last_heartbeat_time: Some(Time(super::time::to_api(now))),
        last_transition_time: Some(Time(super::time::to_api(since))),
    }
}
