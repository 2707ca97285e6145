//! One fault is one problem in `fleet`, however many nodes meet it.

use nodetend::clock;
use nodetend::sync::lock;
use serde_json::{Value, json};

use crate::fake_api::{self, Kind, Shared};

const REACHABILITY: &str = "network.reachability";

fn report(checks: &[&str], reached: &[&str], lost: &[&str]) -> Value {
    let line = |check| json!({"check": check, "severity": "critical", "subject": "tunnel", "summary": "its own words"});
    let lost: Vec<_> = lost
        .iter()
        .map(|peer| json!({"peer": peer, "loss": "pod_network"}))
        .collect();
    json!({"schema": 1, "heartbeat": 360, "in_pod": false, "findings": checks.iter().map(line).collect::<Vec<_>>(),
           "paths": {"reached": reached, "lost": lost}})
}

/// The reports are those of n1, n2 and so on; one without paths has no verdict yet.
/// Returns "cause: subject" for each problem of the network.
async fn problems(reports: &[Value]) -> Vec<String> {
    let server = Shared::default();
    for (number, report) in (1..).zip(reports) {
        let status = if report["paths"].is_null() { "Unknown" } else { "False" };
        let ours = json!({"type": "NodetendNetworkProblem", "status": status, "lastHeartbeatTime": clock::now()});
        let node = json!({
            "metadata": {"name": format!("n{number}"), "annotations": {"nodetend.io/report": report.to_string()}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}, ours], "nodeInfo": {"kubeletVersion": "v1.34.0"}}});
        lock(&server).put(Kind::Node, node);
    }
    let api = fake_api::connect(&server, "laptop");
    let mut all = Vec::new();
    for problem in fake_api::diagnose(&api).await.unwrap().problems {
        let of_network = problem
            .affected
            .iter()
            .filter(|_| problem.cause != "fleet.kubectl-skew");
        all.extend(of_network.map(|one| format!("{}: {}", problem.cause, one.name)));
    }
    all
}

#[tokio::test]
async fn a_node_is_cut_off_unless_it_names_the_cause_itself() {
    for (check, expected) in [
        (REACHABILITY, "fleet.cut-off: n3"),
        ("network.firewall", "network.firewall: n3"),
    ] {
        let reports = [
            report(&[], &["n2"], &["n3"]),
            report(&[], &["n1"], &["n3"]),
            report(&[check], &[], &["n1", "n2"]),
        ];
        assert_eq!(problems(&reports).await, [expected]);
    }
}

#[tokio::test]
async fn a_partition_takes_the_place_of_its_nodes_findings() {
    let reports = [
        report(&[REACHABILITY], &["n2"], &["n3", "n4"]),
        report(&[REACHABILITY], &["n1"], &["n3", "n4"]),
        report(&[REACHABILITY], &["n4"], &["n1", "n2"]),
        report(&[REACHABILITY], &["n3"], &["n1", "n2"]),
    ];
    assert_eq!(problems(&reports).await, ["fleet.partition: n1, n2"]);
}

#[tokio::test]
async fn a_node_that_is_still_starting_is_not_called_cut_off() {
    let starting = json!({"schema": 1, "heartbeat": 360, "in_pod": false, "findings": []});
    let reports = [report(&[], &["n2"], &["n3"]), report(&[], &["n1"], &["n3"]), starting];
    assert_eq!(problems(&reports).await, ["fleet.cannot-check: n3"]);
}
