use jiff::{SignedDuration, Timestamp};
use nodetend::model::{Identity, JoinFlags, Membership, Naming, NodeClock, Severity, Status, machine_id};
use nodetend::sync::lock;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::fake_api::{self, Kind, Shared};
use crate::fixture::seeded;

const CLOCK: &str = "host.clock";
const IDENTITY: &str = "host.identity";
const ID: &str = "0123456789abcdef0123456789abcdef";
const OTHER_ID: &str = "fedcba9876543210fedcba9876543210";

fn with_clock(ahead: i64, synchronised: Option<bool>) -> Case {
    let mut case = Case::healthy();
    case.0.clock = Observed::Seen(NodeClock {
        ahead: Observed::Seen(ahead),
        synchronised,
    });
    case
}

#[test]
fn a_clock_that_is_right_passes_and_is_noted_if_nothing_keeps_it_so() {
    assert_eq!(with_clock(4, Some(true)).result(CLOCK).findings, []);
    let case = with_clock(0, Some(false));
    case.finds(CLOCK, "no time service");
    case.assert_quiet();
}

#[test]
fn a_clock_that_is_off_says_whose_is_in_doubt() {
    let behind = with_clock(-30, Some(false)).finds(CLOCK, "30 s behind");
    assert!(behind.severity == Severity::Warning && behind.fix[0].starts_with("timedatectl"));
    let ahead = with_clock(600, Some(true)).finds(CLOCK, "10 min ahead of");
    assert!(ahead.severity == Severity::Critical && ahead.fix[0].contains("API server's clock"));

    let mut case = with_clock(0, Some(true));
    case.0.clock.seen_mut().unwrap().ahead = Observed::Failed("no answer".into());
    assert_eq!(case.status(CLOCK), Status::Unknown);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_delay_makes_a_clock_seem_further_off_than_it_is(
        lead in -20_000..20_000_i64, there in 0..9000_i64, back in 0..9000_i64, start in 0..1000_i64,
    ) {
        let at = |millis: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_millis(1_000_000 + millis);
        let date = at((start + there) / 1000 * 1000);
        let seen = NodeClock::least_lead(at(start + lead), at(start + there + back + lead), date) * 1000;
        prop_assert!(seen.abs() <= lead.abs() && seen * lead >= 0);
        prop_assert!((lead - seen).abs() <= there + back + 2000);
    }
}

fn named(naming: Naming) -> Case {
    let mut case = Case::healthy();
    let name = case.0.node_name.clone();
    case.node().machine_id = machine_id(ID);
    case.kubelet().join_flags = Some(JoinFlags {
        naming,
        ..JoinFlags::default()
    });
    case.0.identity = Observed::Seen(Identity {
        host_name: name.clone(),
        first_host_name: Some(name),
        machine_id: machine_id(ID),
        ..Identity::default()
    });
    case
}

fn identity(case: &mut Case) -> &mut Identity {
    case.0.identity.seen_mut().unwrap()
}

#[test]
fn a_new_host_name_has_one_cause() {
    let mut case = named(Naming::Hostname);
    assert_eq!(case.status(IDENTITY), Status::Pass);
    identity(&mut case).host_name = "other".into();
    case.0.membership = Some(Observed::Seen(Membership {
        name_at_start: Some("other".into()),
        ..Membership::default()
    }));
    assert_eq!(case.finds("kubelet.registration", "other").caused_by, None);
    assert_eq!(
        case.finds(IDENTITY, "to other").caused_by.unwrap(),
        "kubelet.registration"
    );
}

#[test]
fn a_new_host_name_is_a_problem_only_where_it_names_the_node() {
    let mut case = named(Naming::Other);
    identity(&mut case).host_name = "other".into();
    assert_eq!(case.finds(IDENTITY, "to other").severity, Severity::Info);
    case.host().distribution = "k3s".into();
    assert_eq!(case.finds(IDENTITY, "another Node").severity, Severity::Warning);
}

#[test]
fn another_machine_id_counts_only_if_it_was_written_under_the_running_kubelet() {
    let mut case = named(Naming::Hostname);
    identity(&mut case).machine_id = machine_id(OTHER_ID);
    assert_eq!(case.status(IDENTITY), Status::Pass);
    identity(&mut case).machine_id_written_at = case.ago(60);
    case.finds(IDENTITY, "has another id");
    identity(&mut case).machine_id = machine_id("uninitialized\n");
    case.finds(IDENTITY, "has lost its id");
}

#[test]
fn a_clone_is_reported_until_it_has_kept_away() {
    let mut case = named(Naming::Hostname);
    identity(&mut case).rival_seen_at = Some(case.ago(20));
    assert_eq!(case.finds(IDENTITY, "another machine").severity, Severity::Critical);
    identity(&mut case).rival_seen_at = Some(case.ago(301));
    assert_eq!(case.status(IDENTITY), Status::Pass);
}

#[tokio::test]
async fn fleet_finds_ready_nodes_that_share_an_id_or_a_name() {
    let server = Shared::default();
    for (name, host, id, ready) in [
        ("n1", "a", ID, "True"),
        ("n2", "b", ID, "True"),
        ("n3", "b", OTHER_ID, "True"),
        ("left-behind", "a", OTHER_ID, "Unknown"),
        ("n5", "c", "", "True"),
        ("n6", "d", "", "True"),
    ] {
        let node = json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": host}},
            "status": {"conditions": [{"type": "Ready", "status": ready}], "nodeInfo": {"machineID": id}}});
        lock(&server).put(Kind::Node, node);
    }
    let report = fake_api::diagnose(&fake_api::connect(&server, "laptop")).await.unwrap();
    let affected = |cause: &str| -> Vec<_> {
        let problem = report.problems.iter().find(|problem| problem.cause == cause).unwrap();
        problem
            .affected
            .iter()
            .map(|one| format!("{} {}", one.name, one.detail))
            .collect()
    };
    assert_eq!(affected("fleet.shared-machine-id"), ["n1 with n2", "n2 with n1"]);
    assert_eq!(affected("fleet.shared-host-name"), ["n2 with n3", "n3 with n2"]);
}
