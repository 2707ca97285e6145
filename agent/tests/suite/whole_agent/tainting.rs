//! The taint that a policy asks for, and the fleet's limits on it.

use nodetend::checks::parse_config;
use nodetend::model::Observed;

use super::*;

fn with_policy(server: &Shared, name: &str, config: &str) -> TestNode {
    let mut case = Case::healthy();
    case.0.config = parse_config(config.as_bytes()).unwrap().into();
    let node = TestNode::join(server, name, case);
    node.patch(&json!({"metadata": {"labels": {keys::POLICY: "workers"}}}));
    node
}

const TAINTS: &str = "policies: {workers: {taint: [network]}}";

fn workers(server: &Shared, count: usize, config: &str) -> Vec<TestNode> {
    let mut nodes: Vec<_> = (1..=count)
        .map(|number| with_policy(server, &format!("n{number}"), config))
        .collect();
    for node in &mut nodes {
        node.start(false);
    }
    nodes
}

fn is_tainted(node: &TestNode) -> bool {
    node.object()["spec"]["taints"].to_string().contains(keys::TAINT)
}

fn tainted(nodes: &[TestNode]) -> usize {
    nodes.iter().filter(|node| is_tainted(node)).count()
}

#[tokio::test(start_paused = true)]
async fn a_fault_on_every_node_taints_only_the_share_and_a_deleted_node_frees_its_slot() {
    with_api(async |server| {
        let mut nodes = workers(server, 7, &format!("{TAINTS}\nlimits: {{tainted: 30%}}"));
        for node in &nodes {
            node.set_forwarding("0");
        }
        for _ in 0..60 {
            seconds(1).await;
            assert!(tainted(&nodes) <= 2);
        }
        assert_eq!(tainted(&nodes), 2);
        let waiting = nodes.iter().find(|node| !is_tainted(node)).unwrap();
        assert_has(&waiting.events("TaintWithheld")[0], "on 2 nodes at once");

        let mut gone = nodes.remove(nodes.iter().position(is_tainted).unwrap());
        gone.kill().await;
        lock(server).delete(Kind::Node, &gone.name);
        drop(with_policy(server, "n8", TAINTS));
        minutes(6).await;
        assert_eq!(tainted(&nodes), 2);

        // A smaller cluster has fewer slots.
        lock(server).delete(Kind::Node, "n8");
        minutes(2).await;
        assert_eq!(tainted(&nodes), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_taint_outlasts_a_restart_and_a_blind_check_and_goes_after_the_fault() {
    with_api(async |server| {
        let mut nodes = workers(server, 2, TAINTS);
        let theirs = json!({"key": "team", "value": "db", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
        nodes[0].patch(&json!({"spec": {"taints": [theirs]}}));
        nodes[0].set_forwarding("0");
        seconds(5).await;
        let node = &mut nodes[0];
        assert!(is_tainted(node));

        node.kill().await;
        let host = std::mem::replace(
            &mut node.machine.case.borrow_mut().0.host,
            Observed::Failed("no answer".into()),
        );
        node.start(false);
        minutes(3).await;
        assert!(is_tainted(node));

        node.machine.case.borrow_mut().0.host = host;
        node.set_forwarding("1");
        seconds(20).await;
        assert!(is_tainted(node), "a fault that has only just gone may come back");
        seconds(20).await;
        assert_eq!(node.object()["spec"]["taints"], json!([theirs]));
        assert_eq!((node.events("Tainted").len(), node.events("TaintLifted").len()), (1, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_count_on_each_other_do_not_both_stay_tainted() {
    with_api(async |server| {
        let nodes = workers(server, 5, &format!("{TAINTS}\nlimits: {{tainted: 40%}}"));
        for node in &nodes[2..] {
            node.patch(&json!({"spec": {"unschedulable": true}}));
        }
        nodes[0].set_forwarding("0");
        nodes[1].set_forwarding("0");
        minutes(5).await;
        assert_eq!(tainted(&nodes), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_policy_that_names_the_check_taints() {
    with_api(async |server| {
        let _stand_in = with_policy(server, "n9", TAINTS);
        let configs = [
            "policies: {workers: {repair: [disk], taint: [disk]}}",
            "policies: {workers: {}}",
            TAINTS,
            TAINTS,
            TAINTS,
        ];
        let mut nodes: Vec<_> = configs
            .iter()
            .enumerate()
            .map(|(index, config)| with_policy(server, &format!("n{index}"), config))
            .collect();
        nodes[2].annotate(keys::REPAIR, "none");
        nodes[3].annotate(
            "silence.nodetend.io/network.forwarding",
            "{until: 2999-01-01, reason: known}",
        );
        for (index, node) in nodes.iter_mut().enumerate() {
            node.set_forwarding("0");
            node.start(index == 4);
        }
        minutes(2).await;
        assert_eq!(tainted(&nodes), 0);
        assert_has(&nodes[4].events("TaintWithheld")[0], "dry run");

        nodes[2].annotate(keys::REPAIR, "disk");
        seconds(5).await;
        assert!(is_tainted(&nodes[2]));
        nodes[2].patch(&json!({"metadata": {"labels": {keys::POLICY: null}}}));
        seconds(5).await;
        assert!(!is_tainted(&nodes[2]));
    })
    .await;
}
