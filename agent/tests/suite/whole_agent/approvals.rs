//! The approval of a single plan.

use super::*;

#[tokio::test(start_paused = true)]
async fn an_approval_runs_its_plan_and_is_spent() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        seconds(5).await;
        node.annotate(keys::APPROVE, &node.offers()[0].plan);
        minutes(3).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        assert_eq!(node.annotation(keys::APPROVE), None);
        assert_eq!(node.events("ApprovalWaiting"), Vec::<String>::new());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_cannot_run_says_why_then_expires_and_does_not_fire_later() {
    with_api(async |server| {
        lock(server).put(
            Kind::Lease,
            json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": "halt-network.bridge-address"},
                "spec": {"holderIdentity": "n9"},
            }),
        );
        let node = TestNode::started(server, "n1", rejoined());
        seconds(5).await;
        node.annotate(keys::APPROVE, &node.offers()[0].plan);
        minutes(58).await;
        let waiting = node.events("ApprovalWaiting");
        assert_eq!(waiting.len(), 1, "{waiting:?}");
        assert_has(&waiting[0], "halted on all nodes since one failed on n9");
        assert!(node.annotation(keys::APPROVE).is_some());
        minutes(4).await;
        assert_eq!(node.annotation(keys::APPROVE), None);
        assert_eq!(node.events("ApprovalExpired").len(), 1);
        lock(server).delete(Kind::Lease, "halt-network.bridge-address");
        minutes(10).await;
        assert_eq!(node.changes(), [""; 0]);
    })
    .await;
}
