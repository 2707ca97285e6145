//! A drain waits for replacements, reports what blocks it, and stops when a replacement does not run.

use super::*;

type CreateReplacement = fn(&Shared);

/// Starts a drain of these pods, for which n2 has room.
async fn start_drain(server: &Shared, pods: &[&str]) -> TestNode {
    add_node(server, "n2", &json!({}));
    for name in pods {
        add_pod(server, name, "n1", &json!({}));
    }
    let node = start_upgradable_node(server).await;
    allow_drain(&node).await;
    node
}

#[track_caller]
fn assert_stopped(node: &TestNode, outcome: Outcome, reason: &str) {
    let record = node.history().remove(0);
    assert_eq!(record.outcome, Some(outcome));
    assert_has(&record.notes.concat(), reason);
    assert!(!is_cordoned(node) && node.changes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn waves_double_and_take_one_pod_of_a_small_controller_at_a_time() {
    with_api(async |server| {
        add_replica_set(server, "api", &json!({"spec": {"replicas": 1}}));
        let _node = start_drain(server, &["api-1", "db-1", "web-1", "web-2"]).await;
        add_starting_pod(server, "db-2", "ContainerCreating");
        minutes(5).await;
        assert_eq!(list_evicted(server), ["db-1"]);
        add_pod(server, "db-2", "n2", &json!({}));
        seconds(35).await;
        assert_eq!(list_evicted(server), ["db-1", "web-1", "api-1"]);
        add_pod(server, "web-3", "n2", &json!({}));
        add_pod(server, "api-2", "n2", &json!({}));
        seconds(35).await;
        assert_eq!(list_evicted(server), ["db-1", "web-1", "api-1", "web-2"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_does_not_run_stops_the_drain_and_halts_the_fleet() {
    let unschedulable = |server: &Shared| {
        let conditions = json!([{"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available"}]);
        add_pod(
            server,
            "web-3",
            "",
            &json!({"status": {"phase": "Pending", "conditions": conditions}}),
        );
    };
    let cases: [(CreateReplacement, &str); 3] = [
        (
            unschedulable,
            "shop/web-3, which replaces shop/web-1, stays Pending: 0/2 nodes are available",
        ),
        (
            |server| add_starting_pod(server, "web-3", "ImagePullBackOff"),
            "fails on n2 with ImagePullBackOff",
        ),
        (|_| {}, "ReplicaSet web has not replaced shop/web-1"),
    ];
    for (replace, reason) in cases {
        with_api(async |server| {
            let node = start_drain(server, &["web-1", "web-2"]).await;
            replace(server);
            seconds(15).await;
            assert_eq!(list_evicted(server), ["web-1"]);
            assert_stopped(&node, Outcome::RolledBack, reason);
            assert_has(&lease(server, "halt-kubelet.exec-start").note, reason);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_is_lost_midway_stops_the_drain() {
    with_api(async |server| {
        let node = start_drain(server, &["web-1", "web-2"]).await;
        add_node(server, "n2", &json!({"spec": {"unschedulable": true}}));
        add_pod(server, "web-3", "n2", &json!({}));
        seconds(40).await;
        assert_eq!(list_evicted(server), ["web-1"]);
        assert_stopped(
            &node,
            Outcome::Abandoned,
            "shop/web-2 has no destination: n2 is cordoned",
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_reports_the_pod_the_budget_and_the_timeout() {
    with_api(async |server| {
        let node = start_drain(server, &["web-1", "web-2"]).await;
        add_budget(server, "web", 2, 2);
        lock(server).budget_is_exhausted = true;
        add_pod(server, "web-3", "n2", &json!({}));
        minutes(2).await;
        let blocker = "evicting shop/web-2 is blocked by PodDisruptionBudget web (2 healthy, 2 required)";
        let step = node.summary().last_repair.unwrap().step.unwrap();
        for part in ["step 2 of 7", blocker, " since ", "; timeout at "] {
            assert_has(&step, part);
        }
        minutes(10).await;
        assert_stopped(
            &node,
            Outcome::Abandoned,
            &format!("gave up after 10 min without progress: {blocker}"),
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_the_pods_of_a_terminating_namespace() {
    with_api(async |server| {
        let message = "pods \"web-1\" is forbidden: unable to create new content in namespace shop because it is being terminated";
        lock(server).eviction_refusal = Some((403, message));
        let node = start_drain(server, &["web-1"]).await;
        minutes(1).await;
        assert_eq!(node.outcomes(), [None]);
        lock(server).responses.clear();
        lock(server).delete(Kind::Pod, "web-1");
        seconds(30).await;
        let record = node.history().remove(0);
        assert!(record.outcome.is_some() && !record.notes.concat().contains("could not drain"), "{record:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_was_refused_is_abandoned_when_its_disk_has_recovered() {
    with_api(async |server| {
        lock(server).eviction_refusal = Some((429, "the disruption budget is exhausted"));
        let node = TestNode::started(server, "n1", crate::disk_eviction::full_of_empty_dirs(&[60]));
        node.annotate(keys::REPAIR, "disk");
        node.annotate(keys::ALLOW_DISRUPTION, "true");
        minutes(1).await;
        assert_eq!(node.history()[0].begun, 2);

        node.machine.case.borrow_mut().disk().available.bytes = 30 << 30;
        lock(server).eviction_refusal = None;
        minutes(1).await;
        assert_eq!(list_evicted(server), [""; 0]);
        assert_eq!(node.outcomes(), [Some(Outcome::Abandoned)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_replacement_has_to_stay_ready_without_a_restart_before_the_next_eviction() {
    with_api(async |server| {
        add_replica_set(server, "web", &json!({"spec": {"minReadySeconds": 60}}));
        let _node = start_drain(server, &["web-1", "web-2"]).await;
        add_pod(server, "web-3", "n2", &json!({}));
        seconds(50).await;
        add_pod(
            server,
            "web-3",
            "n2",
            &json!({"status": {"containerStatuses": [{"restartCount": 1}]}}),
        );
        seconds(50).await;
        assert_eq!(list_evicted(server), ["web-1"]);
        seconds(20).await;
        assert_eq!(list_evicted(server), ["web-1", "web-2"]);
    })
    .await;
}
