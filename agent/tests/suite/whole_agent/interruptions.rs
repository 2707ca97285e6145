//! The API or the agent goes away in the middle of a repair.

use nodetend::model::LeaseState;

use super::*;
use crate::fake_api::Health;

async fn in_mid_verification(server: &Shared) -> TestNode {
    let node = TestNode::started(server, "n1", rejoined());
    node.allow_repairs();
    seconds(20).await;
    assert_eq!(node.changes(), [REMOVAL]);
    assert_eq!(node.outcomes(), [None]);
    node
}

#[tokio::test(start_paused = true)]
async fn an_outage_longer_than_the_verification_only_pauses_it() {
    for outage in [Health::Stopped, Health::Frozen] {
        with_api(async |server| {
            let node = in_mid_verification(server).await;
            lock(server).stop();
            lock(server).health = outage;
            minutes(8).await;
            assert_eq!(node.outcomes(), [None]);
            lock(server).health = Health::Up;
            minutes(4).await;
            assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
            assert_eq!(node.changes(), [REMOVAL]);
            assert_eq!(node.events("Repaired").len(), 1);
            assert_eq!(lease(server, "safe-0").state, LeaseState::Free);
        })
        .await;
    }
}

async fn assert_next_start_verifies(node: &mut TestNode) {
    assert_eq!(node.outcomes(), [None]);
    assert_eq!(lease(&node.server, "safe-0").holder, "n1");
    node.start(false);
    minutes(3).await;
    assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
    assert_eq!(node.changes(), [REMOVAL]);
    assert!(node.history()[0].settled());
    assert_eq!(node.events("Repaired").len(), 1);
    assert_eq!(lease(&node.server, "safe-0").state, LeaseState::Free);
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_in_mid_verification_the_next_start_verifies_again() {
    with_api(async |server| {
        let mut node = in_mid_verification(server).await;
        node.kill().await;
        seconds(30).await;
        assert_next_start_verifies(&mut node).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_stop_in_mid_verification_the_next_start_verifies_again() {
    with_api(async |server| {
        let mut node = in_mid_verification(server).await;
        node.stop().await;
        assert_next_start_verifies(&mut node).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_with_steps_left_the_next_start_undoes_the_plan() {
    with_api(async |server| {
        let mut node = TestNode::started(server, "n1", stranded());
        let shared = server.clone();
        *node.machine.after_change.borrow_mut() = Box::new(move || lock(&shared).budget_is_exhausted = true);
        node.allow_repairs();
        node.annotate(keys::ALLOW_DISRUPTION, "true");
        minutes(1).await;
        node.kill().await;
        seconds(30).await;
        assert_eq!(node.outcomes(), [None]);
        node.start(false);
        minutes(2).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Interrupted)]);
        assert_eq!(node.changes().last().unwrap(), "add 10.244.0.1/24 to cni0");
        assert_eq!(node.events("RepairUnsuccessful").len(), 1);
        assert_eq!(lease(server, "disruptive-0").state, LeaseState::Free);
    })
    .await;
}
