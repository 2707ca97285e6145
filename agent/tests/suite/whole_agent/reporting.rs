//! What the agent says about a node.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_healthy_node_is_quiet_and_writes_once_per_heartbeat() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", Case::healthy());
        node.allow_repairs();
        minutes(61).await;
        assert_eq!(node.network_condition(), "False");
        assert_eq!(node.summary().findings, []);
        assert_eq!(node.changes(), [""; 0]);
        let writes = node.writes();
        let count = |end: &str| writes.iter().filter(|path| path.ends_with(end)).count();
        let counts = [
            "nodes/n1/status",
            "nodereports/n1",
            "nodehistories/n1",
            "nodereports",
            "nodehistories",
        ]
        .map(count);
        assert!(matches!(counts, [9..=13, 9..=13, 1..=3, 1, 1]), "{writes:?}");
        assert_eq!(counts.iter().sum::<usize>(), writes.len(), "{writes:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fault_reaches_condition_metrics_report_and_one_event_and_clears() {
    with_api(async |server| {
        let failing = r#"nodetend_check_status{check="network.forwarding",status="fail"}"#;
        let node = TestNode::started(server, "n1", Case::healthy());
        minutes(2).await;
        node.set_forwarding("0");
        seconds(5).await;
        assert_eq!(node.network_condition(), "True");
        assert_eq!(node.findings(), [FORWARDING]);
        assert_has(&node.metrics(), &format!("{failing} 1"));
        minutes(12).await;
        node.set_forwarding("1");
        seconds(5).await;
        assert_eq!(node.network_condition(), "False");
        assert_eq!(node.findings(), [""; 0]);
        assert_has(&node.metrics(), &format!("{failing} 0"));
        minutes(5).await;
        assert_eq!(node.events("NetworkForwarding").len(), 1);
        assert_eq!(node.events("Cleared").len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_flapping_fault_makes_few_patches_and_a_later_repair_keeps_its_events() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", Case::healthy());
        for value in ["1", "0"].repeat(150) {
            node.set_forwarding(value);
            seconds(1).await;
        }
        let writes = node.writes();
        assert!(
            writes.iter().filter(|path| path.ends_with("/status")).count() <= 15,
            "{writes:?}"
        );
        assert_eq!(node.events("Flapping").len(), 1);
        node.allow_repairs();
        minutes(3).await;
        assert_eq!(node.events("RepairStarted").len(), 1);
        assert_eq!(node.events("Repaired").len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_truncated_journal_is_a_finding_and_stops_repairs_until_it_is_moved_aside() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        seconds(5).await;
        let path = node.dir.path().join("var/lib/nodetend/journal");
        std::fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(20)
            .unwrap();
        node.allow_repairs();
        minutes(3).await;
        assert!(node.findings().contains(&"repair.journal".into()));
        assert_has(&node.withheld(), "the journal cannot be read");
        assert_eq!(node.changes(), [""; 0]);
        std::fs::rename(&path, path.with_extension("unusable")).unwrap();
        minutes(3).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        assert_eq!(node.findings(), [""; 0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_cordon_is_a_finding_and_is_not_lifted() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", Case::healthy());
        node.allow_repairs();
        node.patch(&json!({"spec": {"unschedulable": true}}));
        minutes(2).await;
        assert!(node.findings().is_empty(), "an operator's cordon is no fault");
        node.annotate(keys::CORDONED, "7cb44e6c");
        minutes(5).await;
        assert_eq!(node.findings(), ["repair.cordon"]);
        assert_eq!(node.object()["spec"]["unschedulable"], true);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn agents_that_start_together_do_not_send_their_heartbeats_together() {
    with_api(async |server| {
        fastrand::seed(1);
        let start = |number| TestNode::started(server, &format!("n{number}"), Case::healthy());
        let nodes: Vec<_> = (0..20).map(start).collect();
        let written = || nodes.iter().map(|node| node.writes().len()).sum::<usize>();
        seconds(290).await;
        let mut in_each_second = Vec::new();
        for _ in 0..80 {
            let before = written();
            seconds(1).await;
            in_each_second.push(written() - before);
        }
        assert_eq!(in_each_second.iter().sum::<usize>(), 40, "a status and a report each");
        assert!(in_each_second.iter().all(|count| *count <= 6), "{in_each_second:?}");
    })
    .await;
}
