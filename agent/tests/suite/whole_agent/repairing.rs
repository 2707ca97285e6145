//! Repairs on one node, and taking them back.

use nodetend::model::LeaseState;
use nodetend::report::history::undo_preview;

use super::*;

#[tokio::test(start_paused = true)]
async fn nothing_changes_without_permission_nor_in_a_dry_run() {
    with_api(async |server| {
        let unasked = TestNode::started(server, "n1", rejoined());
        let mut dry = TestNode::join(server, "n2", rejoined());
        dry.allow_repairs();
        dry.start(true);
        minutes(20).await;
        for node in [&unasked, &dry] {
            assert!(node.findings().contains(&BRIDGE.into()));
            assert!(node.changes().is_empty() && node.history().is_empty());
        }
        assert_has(&unasked.offers()[0].allow.join("\n"), "kubectl annotate");
        assert_has(&dry.withheld(), "dry");
        assert_eq!(lock(server).all(Kind::Lease), [] as [serde_json::Value; 0]);
        assert!(!dry.dir.path().join("var/lib/nodetend").exists());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rejoined_node_is_repaired_with_events_journal_metric_and_canary() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        node.allow_repairs();
        seconds(30).await;
        assert_eq!(lease(server, "safe-0").holder, "n1");
        assert_has(&node.metrics(), "nodetend_repair_running 1");
        minutes(3).await;
        assert_eq!(node.changes(), [REMOVAL]);
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        assert_eq!(node.events("RepairStarted").len(), 1);
        assert_eq!(node.events("Repaired").len(), 1);
        assert_has(
            &node.metrics(),
            r#"nodetend_repairs_total{check="network.bridge-address",outcome="repaired"} 1"#,
        );
        assert!(matches!(
            lease(server, "canary-network.bridge-address").state,
            LeaseState::Verified { .. }
        ));
        assert_eq!(lease(server, "safe-0").state, LeaseState::Free);
        assert_eq!(node.network_condition(), "False");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_was_already_down_neither_fails_a_repair_nor_proves_it() {
    with_api(async |server| {
        let node = repair_without_kubelet_until_not_ready(server).await;
        minutes(10).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        assert_eq!(lease(server, "canary-network.bridge-address").state, LeaseState::Free);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stays_not_ready_once_its_kubelet_is_back_fails_the_repair() {
    with_api(async |server| {
        let node = repair_without_kubelet_until_not_ready(server).await;
        let process = rejoined().kubelet().process.clone();
        node.machine.case.borrow_mut().kubelet().process = process;
        minutes(10).await;
        assert_eq!(node.outcomes()[0], Some(Outcome::RolledBack));
    })
    .await;
}

async fn repair_without_kubelet_until_not_ready(server: &Shared) -> TestNode {
    let mut case = rejoined();
    case.kubelet().process = None;
    let node = TestNode::started(server, "n1", case);
    node.allow_repairs();
    seconds(20).await;
    assert_eq!(node.changes(), [REMOVAL]);
    node.patch(&json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    node
}

#[tokio::test(start_paused = true)]
async fn another_tools_taint_is_named_and_holds_the_repair_until_it_goes() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        node.patch(&json!({"spec": {"taints": [{"key": "karpenter.sh/disrupted"}]}}));
        node.allow_repairs();
        minutes(5).await;
        assert_has(
            &node.withheld(),
            "Karpenter is removing this node (taint karpenter.sh/disrupted)",
        );
        assert_eq!(node.changes(), [""; 0]);
        node.patch(&json!({"spec": {"taints": []}}));
        seconds(30).await;
        assert_eq!(node.changes(), [REMOVAL]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn evictions_wait_for_rights_and_budgets_and_no_second_plan_is_offered_meanwhile() {
    with_api(async |server| {
        lock(server).denies_reviews = true;
        let node = TestNode::started(server, "n1", stranded());
        node.allow_repairs();
        node.annotate(keys::ALLOW_DISRUPTION, "true");
        minutes(2).await;
        assert_has(&node.withheld(), "may not evict pods");
        assert_eq!(node.changes(), [""; 0]);

        let plan = node.offers().remove(0).plan;
        let pods = lock(server).all(Kind::Pod).len();
        let shared = server.clone();
        *node.machine.after_change.borrow_mut() = Box::new(move || lock(&shared).budget_is_exhausted = true);
        lock(server).denies_reviews = false;
        minutes(4).await;
        assert_eq!(node.changes(), [REMOVAL, "add 10.244.2.1/24 to cni0"]);
        assert_eq!(lock(server).all(Kind::Pod).len(), pods);
        assert!(node.findings().contains(&"network.pod-address".into()));
        assert!(
            node.offers().iter().all(|offer| offer.plan == plan),
            "{:?}",
            node.offers()
        );

        lock(server).budget_is_exhausted = false;
        minutes(3).await;
        assert!(lock(server).all(Kind::Pod).len() < pods);
        assert_eq!(node.outcomes()[0], Some(Outcome::Repaired));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_has_a_preview_an_event_and_a_record_of_its_own() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        node.allow_repairs();
        minutes(3).await;
        let plan = node.history().remove(0).plan.id;
        let (_never_stopped, stopping) = watch::channel(false);
        let command = node.driver(Rc::default(), stopping).await;

        let undo = Undo {
            plan: &plan,
            ..Undo::default()
        };
        let preview = command.preview_undo(undo).await.unwrap();
        assert_has(&undo_preview(&(&preview).into()), "add 10.244.0.1/24 to cni0");
        assert_eq!(node.changes(), [REMOVAL]);
        assert_eq!(node.history().len(), 1);

        command.undo(undo).await.unwrap();
        // The agent still has its permission, and must not repeat at once what an operator took back.
        minutes(5).await;
        assert_eq!(node.changes(), [REMOVAL, "add 10.244.0.1/24 to cni0"]);
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired), Some(Outcome::Undone)]);
        assert_eq!(node.events("RepairUndone").len(), 1);
        assert_has(&node.events("RepairUndone")[0], &plan);
    })
    .await;
}
