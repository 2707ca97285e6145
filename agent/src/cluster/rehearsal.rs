//! Whether the API would let a plan through, asked before it starts rather than found out midway.

use serde_json::{Value, json};

use super::Api;
use super::node::fetch_pods;
use super::workloads::WorkloadReader;
use crate::actions::{self, Action, Change, Host, Nature, Review, Service};
use crate::model::Plan;

async fn require_right(api: &Api, what: &str, attributes: Value) -> Result<(), String> {
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let answer = api
        .create::<Value>("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
        .await;
    if answer.map_err(|error| error.to_string())?["status"]["allowed"] == true {
        return Ok(());
    }
    Err(format!(
        "the agent may not {what}; the drain component grants that (`nodetend install --with drain`, or Helm's `drain=true`)"
    ))
}

async fn review_eviction(
    reader: &WorkloadReader<'_, impl Host>,
    action: &Action,
    review: &mut Review,
) -> Result<(), String> {
    let WorkloadReader { api, node, .. } = reader;
    let eviction = json!({"verb": "create", "resource": "pods", "subresource": "eviction"});
    require_right(api, "evict pods", eviction).await?;
    let pods = fetch_pods(api, node).await;
    let pods = pods.map_err(|error| format!("listing this Node's pods: {error}"))?;
    let reviewed = Box::pin(review.add_eviction(reader, action, &pods)).await;
    reviewed.map_err(|error| format!("cannot check the evictions: {error}"))
}

pub async fn review_plan(api: &Api, host: &impl Host, plan: &Plan, node: &str) -> Review {
    let mut review = Review::default();
    let reader = WorkloadReader { host, api, node };
    let mut is_drained = false;
    for action in actions::steps(&plan.steps) {
        is_drained |= matches!(action, Action::Drain(_));
        let result = match action.nature() {
            Nature::Cordons => {
                let cordon = json!({"verb": "patch", "resource": "nodes", "name": node});
                require_right(api, "cordon its Node", cordon).await
            }
            Nature::Evicts => review_eviction(&reader, &action, &mut review).await,
            Nature::Restarts(Service::Kubelet) if !is_drained => {
                let reviewed = Box::pin(review.add_restart(&reader, &action)).await;
                reviewed.map_err(|error| format!("cannot check the restart's effect on pods: {error}"))
            }
            _ => Ok(()),
        };
        review.blockers.extend(result.err());
    }
    review
}
