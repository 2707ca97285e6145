//! A workstation's commands against whole agents.

use nodetend::cluster::stored;
use nodetend::report::request::{Ask, Request};
use nodetend::store::timeline;
use nodetend::workstation::approve::{Consent, approve};
use nodetend::workstation::{Session, fleet, node, past};

use super::*;

async fn alice(server: &Shared) -> Session {
    fake_api::session(fake_api::connect(server, "alice")).await.unwrap()
}

/// With the id of its plan.
async fn repaired(server: &Shared) -> (TestNode, String) {
    let node = TestNode::started(server, "n1", rejoined());
    seconds(5).await;
    let plan = node.offers()[0].plan.clone();
    assert!(
        approve(&alice(server).await, "n1", &plan, Consent::Given, false)
            .await
            .unwrap()
    );
    (node, plan)
}

#[tokio::test(start_paused = true)]
async fn an_approval_and_an_undo_carry_their_user_and_one_by_hand_carries_none() {
    with_api(async |server| {
        let (node, plan) = repaired(server).await;
        assert!(
            past::undo(&alice(server).await, "n1", &plan, false, true)
                .await
                .unwrap()
        );
        assert_eq!(node.changes(), [REMOVAL]);
        assert!(
            past::undo(&alice(server).await, "n1", &plan, false, false)
                .await
                .unwrap()
        );
        let again = past::undo(&alice(server).await, "n1", &plan, false, false).await;
        assert_has(&again.unwrap_err().to_string(), "has been undone already");

        // A name that is left from an earlier approval is not this one's.
        node.patch(&json!({"metadata": {"annotations": {keys::APPROVED_BY: "alice"}}}));
        node.annotate(keys::APPROVE, &plan);
        minutes(3).await;
        let users: Vec<_> = node.history().into_iter().map(|record| record.by).collect();
        assert_eq!(users, [Some("alice".into()), Some("alice".into()), None]);
        assert_eq!(node.annotation(keys::APPROVED_BY), None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_nobody_waits_for_does_not_run_later() {
    with_api(async |server| {
        let (mut node, plan) = repaired(server).await;
        node.kill().await;
        let unanswered = past::undo(&alice(server).await, "n1", &plan, false, false).await;
        assert_has(&unanswered.unwrap_err().to_string(), "the request was withdrawn");
        assert_eq!(node.annotation(keys::REQUEST), None);

        // As a command that was killed leaves it.
        let ask = Ask::Undo {
            plan,
            without_drain: false,
            dry_run: false,
        };
        node.annotate(
            keys::REQUEST,
            &json!(Request {
                schema: 1,
                id: "1".into(),
                ask
            })
            .to_string(),
        );
        minutes(3).await;
        node.start(false);
        minutes(1).await;
        assert_eq!(node.annotation(keys::REQUEST), None);
        assert_eq!(node.changes(), [REMOVAL]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_in_a_dry_run_blocks_an_approval_and_refuses_an_undo() {
    with_api(async |server| {
        let mut node = TestNode::join(server, "n1", rejoined());
        node.start(true);
        seconds(5).await;
        let plan = node.offers()[0].plan.clone();
        assert!(
            !approve(&alice(server).await, "n1", &plan, Consent::Given, false)
                .await
                .unwrap()
        );
        node.stop().await;
        node.start(false);
        seconds(5).await;
        assert_eq!(node.changes(), [""; 0]);
        assert!(
            approve(&alice(server).await, "n1", &plan, Consent::Given, false)
                .await
                .unwrap()
        );
        node.stop().await;
        node.start(true);
        seconds(5).await;
        let refused = past::undo(&alice(server).await, "n1", &plan, false, false).await;
        assert_has(&refused.unwrap_err().to_string(), "--dry-run");
        assert_eq!(node.annotation(keys::APPROVE), None);
        assert_eq!(node.changes(), [REMOVAL]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_makes_no_sense_is_removed_and_holds_no_repair_back() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        for request in ["reboot", r#"{"schema": 2, "id": "7", "ask": "reboot"}"#] {
            node.annotate(keys::REQUEST, request);
            seconds(5).await;
            assert_eq!(node.annotation(keys::REQUEST), None);
        }
        assert_has(
            &lock(server).get(Kind::Report, "n1").unwrap()["answer"].to_string(),
            "too old for that request",
        );
        node.allow_repairs();
        minutes(10).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        assert!(lock(server).get(Kind::Report, "n1").unwrap()["answer"].is_null());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_report_of_a_dead_agent_is_shown_as_old_and_a_newer_one_is_refused() {
    with_api(async |server| {
        let mut agent = TestNode::started(server, "n1", Case::healthy());
        minutes(30).await;
        let session = alice(server).await;
        let see = async || {
            node::see(&session, "n1", None)
                .await
                .map(|(seen, _)| node::render(&seen, &session.typed))
        };
        assert_has(&see().await.unwrap(), "No problem found");
        agent.kill().await;
        minutes(20).await;
        let old = see().await.unwrap();
        assert!(
            old.contains("missed its heartbeats") && !old.contains("No problem found"),
            "{old}"
        );

        let mut newer = lock(server).get(Kind::Report, "n1").unwrap().clone();
        newer["schema"] = (stored::SCHEMA + 1).into();
        lock(server).put(Kind::Report, newer);
        assert_has(&format!("{:#}", see().await.unwrap_err()), "from a newer nodetend");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_suggested_command_reaches_the_cluster_that_was_asked() {
    with_api(async |server| {
        let _agent = TestNode::started(server, "n1", rejoined());
        seconds(5).await;
        let mut session = alice(server).await;
        session.typed.flags = ["--context", "my prod", "--namespace", "ops"].map(String::from).into();
        let (seen, _) = node::see(&session, "n1", None).await.unwrap();
        let report = fake_api::diagnose(&session.api).await.unwrap();
        for text in [
            node::render(&seen, &session.typed),
            fleet::render(&report, &session.typed),
        ] {
            assert_has(&text, "kubectl --context 'my prod' annotate --overwrite node n1");
            assert!(!text.contains("kubectl annotate"), "{text}");
        }
        assert!(node::next_step(&seen, &session.typed).ends_with(" --context 'my prod' --namespace ops"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_older_manifests_the_agent_works_on_and_seldom_tries_to_store() {
    with_api(async |server| {
        lock(server).lacks_our_kinds = true;
        let agent = TestNode::started(server, "n1", rejoined());
        agent.allow_repairs();
        minutes(30).await;
        assert_eq!(agent.outcomes(), [Some(Outcome::Repaired)]);
        let tries = agent
            .writes()
            .iter()
            .filter(|path| path.ends_with("/nodereports"))
            .count();
        assert!((1..=7).contains(&tries), "{tries}");
        let unknown = node::see(&alice(server).await, "n1", None).await.map(drop);
        assert_has(&unknown.unwrap_err().to_string(), "this release's manifests");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_timeline_outlasts_its_agent_and_no_file_is_overwritten_that_it_cannot_read() {
    with_api(async |server| {
        let mut node = TestNode::started(server, "n1", Case::healthy());
        minutes(2).await;
        node.kill().await;
        node.patch(&json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.1"}}}));
        node.start(false);
        minutes(2).await;
        let changes = past::timeline(&alice(server).await, "n1").await.unwrap().changes;
        let upgrade = changes.iter().find(|change| change.what == "kubelet version").unwrap();
        assert_eq!(
            (upgrade.old.as_deref(), upgrade.new.as_deref()),
            (Some("v1.33.4"), Some("v1.34.1"))
        );

        let file = |path: &str| node.dir.path().join(&path[1..]);
        let (path, damaged) = (file(timeline::PATH), file(timeline::DAMAGED_PATH));
        for (content, kept_at) in [(r#"{"schema": 2}"#, &path), ("{\"schema\": 1, \"entr", &damaged)] {
            node.kill().await;
            std::fs::write(&path, content).unwrap();
            node.start(false);
            minutes(2).await;
            assert_eq!(std::fs::read_to_string(kept_at).unwrap(), content);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_finding_alerts_again_as_soon_as_its_silence_has_ended() {
    with_api(async |server| {
        let node = TestNode::started(server, "n1", rejoined());
        let until = clock::now() + Duration::from_secs(25);
        let silence = json!({"until": until, "reason": "known"});
        node.annotate(&format!("{}{BRIDGE}", keys::SILENCE_PREFIX), &silence.to_string());
        seconds(23).await;
        assert_eq!(node.network_condition(), "False");
        seconds(4).await;
        assert_eq!(node.network_condition(), "True");
    })
    .await;
}
