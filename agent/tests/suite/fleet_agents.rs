//! Which agents `fleet` counts as reporting, and what it says of the nodes that it cannot see.

use jiff::{SignedDuration, Timestamp};
use nodetend::sync::lock;
use nodetend::workstation::fleet::FleetReport;
use serde_json::{Value, json};

use crate::fake_api::{self, Kind, Shared};

fn ago(seconds: i64) -> Timestamp {
    nodetend::clock::now() - SignedDuration::from_secs(seconds)
}

fn bare_node() -> Value {
    json!({"metadata": {"name": "n1", "creationTimestamp": ago(9000)},
           "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.34.0"}}})
}

/// With a report that is two minutes old. `fields` are added to it.
fn node(fields: &Value) -> Value {
    let mut report = json!({"schema": 1, "heartbeat": 360, "findings": []});
    report
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let mut node = bare_node();
    node["metadata"]["annotations"] = json!({"nodetend.io/report": report.to_string()});
    let ours = json!({"type": "NodetendDiskProblem", "status": "False", "lastHeartbeatTime": ago(120)});
    node["status"]["conditions"].as_array_mut().unwrap().push(ours);
    node
}

fn pod(state: &Value) -> Value {
    json!({"metadata": {"name": "nodetend-a", "namespace": "nodetend", "labels": {"app.kubernetes.io/name": "nodetend"}},
           "spec": {"nodeName": "n1"},
           "status": {"phase": "Running", "containerStatuses": [{"name": "nodetend", "state": state}]}})
}

fn running_for(seconds: i64) -> Value {
    pod(&json!({"running": {"startedAt": ago(seconds)}}))
}

fn crash_looping() -> Value {
    pod(&json!({"waiting": {"reason": "CrashLoopBackOff"}}))
}

/// The report, and its text on one line.
async fn fleet(node: Value, pod: Option<Value>) -> (FleetReport, String) {
    let server = Shared::default();
    lock(&server).put(Kind::Node, node);
    if let Some(pod) = pod {
        lock(&server).put(Kind::Pod, pod);
    }
    let api = fake_api::connect(&server, "laptop");
    let mut report = fake_api::diagnose(&api).await.unwrap();
    // The fake API has no claims, and the machine's kubectl is not the subject.
    report.not_checked.clear();
    report.problems.retain(|problem| problem.cause != "fleet.kubectl-skew");
    let text = anstream::adapter::strip_str(&fake_api::render(&report)).to_string();
    (report, text.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[tokio::test]
async fn a_living_agent_is_counted_with_the_age_of_its_report() {
    let living = [
        (json!({"in_pod": true}), Some(running_for(600))),
        (json!({"in_pod": false}), None),
        (json!({"in_pod": false}), Some(crash_looping())),
        (json!({"in_pod": false, "stopped": true}), Some(running_for(600))),
        // The first release, as a host service.
        (json!({}), None),
    ];
    for (fields, pod) in living {
        let (report, text) = fleet(node(&fields), pod).await;
        assert_eq!(report.agents, 1, "{fields}");
        assert!(text.ends_with("No problem found."), "{text}");
        assert!(text.contains("Age of the reports: n1 2 min"), "{text}");
    }
}

#[tokio::test]
async fn a_report_does_not_outlive_its_agent() {
    let ended = [
        (json!({"in_pod": true}), None, "its pod is gone"),
        (
            json!({"in_pod": true}),
            Some(crash_looping()),
            "does not run (CrashLoopBackOff)",
        ),
        (json!({}), Some(crash_looping()), "does not run (CrashLoopBackOff)"),
        (json!({"in_pod": true}), Some(running_for(30)), "not reported yet"),
        (
            json!({"in_pod": false, "stopped": true}),
            None,
            "its host service was stopped",
        ),
        (
            json!({"heartbeat": 30}),
            Some(running_for(600)),
            "missed its heartbeats",
        ),
    ];
    for (fields, pod, why) in ended {
        let (report, text) = fleet(node(&fields), pod).await;
        assert!(
            report.agents == 0 && !report.reports[0].current && report.has_problems(),
            "{text}"
        );
        assert!(text.contains(why), "wanted `{why}` in: {text}");
        assert!(text.ends_with("1 of 1 node could not be seen from inside."), "{text}");
    }
}

#[tokio::test]
async fn on_a_silent_node_only_a_report_of_the_kubelets_fault_still_counts() {
    let finding =
        json!({"check": "kubelet.service", "severity": "critical", "subject": "kubelet", "summary": "It is stopped"});
    for (findings, agents) in [(json!([]), 0), (json!([finding]), 1)] {
        let mut node = node(&json!({"in_pod": true, "findings": findings}));
        node["status"]["conditions"][0] = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": ago(60)});
        let (report, text) = fleet(node, Some(running_for(600))).await;
        assert_eq!(report.agents, agents, "{text}");
        assert_eq!(
            text.contains("n1: It is stopped (reported 2 min ago)"),
            agents == 1,
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_node_without_an_agent_is_never_called_fine() {
    let (report, text) = fleet(bare_node(), None).await;
    assert!(!report.has_problems() && !text.contains("No problem"), "{text}");
    assert!(text.contains("1 of 1 node could not be seen from inside"), "{text}");

    let (report, text) = fleet(bare_node(), Some(crash_looping())).await;
    assert!(report.has_problems() && text.contains("CrashLoopBackOff"), "{text}");
}

#[tokio::test]
async fn checks_that_an_agent_cannot_make_are_named() {
    let mut node = node(&json!({}));
    node["status"]["conditions"][1]["status"] = "Unknown".into();
    node["status"]["conditions"][1]["message"] = "disk.pressure: no answer".into();
    let (_, text) = fleet(node, None).await;
    assert!(text.contains("n1: disk.pressure: no answer"), "{text}");
    assert!(text.ends_with("No problem found in what could be checked."), "{text}");
}

#[tokio::test]
async fn a_new_node_is_excused_only_until_it_has_been_ready() {
    for (not_ready_for, cause) in [(100, "fleet.joining"), (20, "fleet.not-ready")] {
        let mut node = node(&json!({}));
        node["metadata"]["creationTimestamp"] = json!(ago(100));
        node["status"]["conditions"][0] = json!({"type": "Ready", "status": "False", "lastTransitionTime": ago(not_ready_for), "message": "runtime is down"});
        let (report, text) = fleet(node, None).await;
        assert_eq!(report.problems[0].cause, cause);
        assert!(
            text.contains("n1: runtime is down") && !text.ends_with("No problem found."),
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_agent_with_every_check_disabled_gives_no_all_clear() {
    let mut case = crate::fixture::Case::healthy();
    case.0.config = nodetend::checks::parse_config(b"checks: {disabled: [all]}")
        .unwrap()
        .into();
    let report = nodetend::policy::assess(&case.0);
    let summary = nodetend::report::publish::Summary::of(&report, None, std::time::Duration::from_mins(5));
    let (report, text) = fleet(node(&json!(summary)), Some(running_for(600))).await;
    assert!(text.ends_with("No node was checked."), "{text}");
    assert!(
        !report.saw_everything() && text.contains("every check is disabled"),
        "{text}"
    );
}
