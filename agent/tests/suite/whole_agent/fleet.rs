//! Several agents on one API.

use nodetend::workstation::fleet::{Selection, diagnose};
use nodetend::workstation::resume::resume;

use super::*;

fn allowed(server: &Shared, name: &str) -> TestNode {
    let node = TestNode::started(server, name, rejoined());
    node.allow_repairs();
    node
}

#[tokio::test(start_paused = true)]
async fn the_canary_runs_alone_and_then_the_others_follow() {
    with_api(async |server| {
        let nodes = ["n1", "n2", "n3"].map(|name| allowed(server, name));
        seconds(70).await;
        let (changed, waiting): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| !node.changes().is_empty());
        assert_eq!(changed.len(), 1);
        for node in waiting {
            assert_has(&node.withheld(), &format!("repair runs on {}", changed[0].name));
        }
        minutes(5).await;
        for node in &nodes {
            assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_cut_off_by_its_repair_halts_the_others_and_fleet_says_why() {
    with_api(async |server| {
        let first = allowed(server, "n1");
        let shared = server.clone();
        *first.machine.after_change.borrow_mut() = Box::new(move || lock(&shared).cut_off.push("n1".into()));
        seconds(10).await;
        assert_eq!(first.changes(), [REMOVAL]);
        let others = ["n2", "n3"].map(|name| allowed(server, name));
        minutes(20).await;
        for node in &others {
            assert_eq!(node.changes(), [""; 0]);
            assert_has(&node.withheld(), "halted on all nodes");
            assert_has(&node.withheld(), "n1");
        }
        let report = fake_api::diagnose(&fake_api::connect(server, "laptop")).await.unwrap();
        assert_has(&fake_api::render(&report), "halted on all nodes, since n1 fell silent");

        let metadata = json!({"name": "nodetend-a", "namespace": "nodetend", "labels": {"app.kubernetes.io/name": "nodetend"},
                              "ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
        lock(server).put(Kind::Pod, json!({"metadata": metadata, "spec": {"nodeName": "n4"}}));
        let mut mistyped = fake_api::session(fake_api::connect(server, "laptop")).await.unwrap();
        mistyped.namespace = "nodetnd".into();
        diagnose(&mistyped, &Selection::default(), None).await.unwrap();
        assert!(lock(server).calls.iter().all(|call| !call.path.contains("nodetnd")));
        let refused = resume(&mistyped, FORWARDING, false).await.unwrap_err();
        assert_has(&refused.to_string(), "add --namespace nodetend");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_host_service_that_is_stopped_no_longer_counts_as_reporting() {
    with_api(async |server| {
        let api = fake_api::connect(server, "laptop");
        let agents = async || fake_api::diagnose(&api).await.unwrap().agents;
        let mut node = TestNode::started(server, "n1", Case::healthy());
        seconds(10).await;
        assert_eq!(agents().await, 1);
        node.stop().await;
        assert_eq!(agents().await, 0);
        node.start(false);
        seconds(10).await;
        assert_eq!(agents().await, 1);
    })
    .await;
}
