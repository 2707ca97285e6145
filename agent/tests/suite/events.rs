//! The agent's Events and patches, as the fake API receives them.

use std::sync::Arc;
use std::time::Duration;

use nodetend::cluster::Api;
use nodetend::cluster::events::Events;
use nodetend::cluster::status::Reporter;
use nodetend::policy::assess;
use nodetend::sync::lock;
use serde_json::{Value, json};

use crate::fake_api::{self, Kind, Shared, node_object};
use crate::fixture::Case;
use crate::publishing::crash_kubelet;

fn start() -> (Shared, Arc<Api>) {
    let server = Shared::default();
    lock(&server).put(Kind::Node, node_object(Case::healthy().node()));
    let api = fake_api::connect(&server, "n1");
    (server, api)
}

async fn publish(reporter: &mut Reporter, api: &Api, events: &Events, case: &Case) {
    let node = case.0.node.seen().unwrap();
    let report = assess(&case.0);
    reporter
        .publish(api, events, node, &report, None, &case.0.config.timing)
        .await
        .unwrap();
}

fn reasons(server: &Shared) -> Vec<Value> {
    server
        .lock()
        .unwrap()
        .events
        .iter()
        .map(|event| event["reason"].clone())
        .collect()
}

#[tokio::test]
async fn a_repairs_events_outlast_an_outage_and_arrive_once_and_in_order() {
    let (server, api) = start();
    let case = Case::healthy();
    let node = case.0.node.seen().unwrap();
    let events = Events::default();

    server.lock().unwrap().loses_answers = true;
    events.inform(&api, node, "RepairStarted", "first").await;
    server.lock().unwrap().loses_answers = false;
    // An API server that is starting refuses what it will later allow.
    for code in [503, 403] {
        server.lock().unwrap().event_refusal = Some(code);
        events.warn(&api, node, "RepairUnsuccessful", "later").await;
    }
    server.lock().unwrap().event_refusal = None;
    tokio::time::pause();
    tokio::time::advance(Duration::from_hours(1)).await;
    tokio::time::resume();

    publish(&mut Reporter::new(true), &api, &events, &case).await;
    assert_eq!(
        reasons(&server),
        ["RepairStarted", "RepairUnsuccessful", "RepairUnsuccessful"]
    );
}

#[tokio::test]
async fn an_occurrence_gives_one_event_even_if_the_agent_restarts() {
    let (server, api) = start();
    let mut case = Case::healthy();
    crash_kubelet(&mut case);
    for _agent in 0..2 {
        publish(&mut Reporter::new(true), &api, &Events::default(), &case).await;
    }
    assert_eq!(reasons(&server), ["KubeletRestart"]);

    let server = server.lock().unwrap();
    let about = json!({"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "n1"});
    assert_eq!(server.events[0]["involvedObject"], about);
    // The admission policy refuses a patch that touches anything else.
    let patch = server.calls.iter().find(|call| call.method == "PATCH").unwrap();
    let keys = |part: &str| {
        patch.body[part]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    assert_eq!(keys("metadata"), ["annotations"]);
    assert_eq!(keys("status"), ["conditions"]);
}
