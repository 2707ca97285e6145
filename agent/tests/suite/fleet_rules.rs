//! Slots, canaries, halts and silence, on Leases as the API holds them.

use std::collections::HashSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodetend::actions::{self, Goal, Verify};
use nodetend::cluster::leases::{decode, encode};
use nodetend::config::Config;
use nodetend::model::{FleetLease, Grade, LeaseState, Work};
use nodetend::policy::{Fleet, Withheld, Witness};
use serde_json::json;

use crate::policy::plan;

const CHECK: &str = "disk.pressure";
const SLOT: Duration = Duration::from_mins(2);

fn now() -> Timestamp {
    "2026-06-06T12:00:00Z".parse().unwrap()
}

fn work() -> Work {
    Work {
        plan: "0123abcd".into(),
        checks: vec![CHECK.into()],
        period: SLOT,
    }
}

/// It goes through the API's form, so that what is stored is tested too.
fn lease(name: &str, holder: &str, seconds_ago: i64, state: LeaseState) -> FleetLease {
    let lease = FleetLease {
        name: name.into(),
        version: format!("{name} {seconds_ago}"),
        holder: holder.into(),
        renewed_at: now() - SignedDuration::from_secs(seconds_ago),
        note: format!("safe plan 0123abcd for {CHECK}"),
        state,
        ..FleetLease::default()
    };
    assert_eq!(decode(encode(&lease)), lease);
    lease
}

fn running(name: &str, seconds_ago: i64) -> FleetLease {
    lease(name, "other", seconds_ago, LeaseState::Running(work()))
}

fn verified(grade: Grade, seconds_ago: i64) -> FleetLease {
    lease(
        "canary-disk.pressure",
        "",
        seconds_ago,
        LeaseState::Verified { grade, kubelet: None },
    )
}

fn fleet(leases: impl IntoIterator<Item = FleetLease>) -> Fleet {
    Fleet {
        namespace: "nodetend".into(),
        leases: leases.into_iter().collect(),
    }
}

fn needed(fleet: &Fleet, grade: Grade, control_plane: bool) -> Result<Vec<String>, Withheld> {
    let plan = plan(&[CHECK], grade);
    fleet.nobody_silent(&plan, &fleet.silent(now(), &HashSet::new()))?;
    fleet.not_halted(&plan)?;
    Ok(fleet
        .needed(&plan, "n1", control_plane, &Config::default().limits, now())?
        .leases)
}

#[test]
fn slots_respect_the_limits_and_never_go_to_two_control_plane_nodes() {
    let with = |leases: Vec<FleetLease>| fleet(leases.into_iter().chain([verified(Grade::Disruptive, 5)]));
    let safe = |count| with((0..count).map(|index| running(&format!("safe-{index}"), 5)).collect());
    assert!(needed(&with(vec![running("disruptive-0", 5)]), Grade::Disruptive, false).is_err());
    assert!(needed(&with(vec![running("disruptive-3", 5)]), Grade::Disruptive, false).is_err());
    assert_eq!(
        needed(&safe(9), Grade::Safe, true).unwrap(),
        ["control-plane", "safe-9"]
    );
    assert!(needed(&safe(10), Grade::Safe, false).is_err());
    assert!(needed(&with(vec![running("control-plane", 5)]), Grade::Safe, true).is_err());
}

#[test]
fn the_first_repair_of_a_check_runs_alone_and_so_does_the_first_after_a_while_or_of_a_higher_grade() {
    let alone = ["canary-disk.pressure", "safe-0"];
    assert_eq!(needed(&fleet([]), Grade::Safe, false).unwrap(), alone);
    let waiting = needed(
        &fleet([running("canary-disk.pressure", 5), running("safe-0", 5)]),
        Grade::Safe,
        false,
    );
    assert!(
        waiting
            .unwrap_err()
            .reason
            .contains("the first disk.pressure repair runs on other")
    );
    assert_eq!(
        needed(&fleet([verified(Grade::Safe, 5)]), Grade::Safe, false).unwrap(),
        ["safe-0"]
    );
    assert_eq!(
        needed(&fleet([verified(Grade::Safe, 90_000)]), Grade::Safe, false).unwrap(),
        alone
    );
    assert_eq!(
        needed(&fleet([verified(Grade::Safe, 5)]), Grade::Disruptive, false).unwrap()[0],
        alone[0]
    );
}

#[test]
fn a_canary_that_installed_one_kubelet_says_nothing_about_another() {
    let needs_canary = |version: &str| {
        let goal = Goal::KubeletRuns {
            binary: "/usr/bin/kubelet".into(),
            version: Some(version.into()),
        };
        let plan = actions::plan("n1", &[CHECK], Grade::Safe, vec![Verify(goal).into()]);
        let state = LeaseState::Verified {
            grade: Grade::Safe,
            kubelet: Some("v1.33.5".into()),
        };
        let fleet = fleet([lease("canary-disk.pressure", "", 5, state)]);
        fleet
            .needed(&plan, "n1", false, &Config::default().limits, now())
            .unwrap()
            .canary
    };
    assert!(!needs_canary("v1.33.5"));
    assert!(needs_canary("v1.33.6"));
}

#[test]
fn a_claim_lapses_but_a_repair_that_has_begun_halts_the_fleet_when_its_node_falls_silent() {
    let claimed = lease("disruptive-0", "other", 500, LeaseState::Claimed(work()));
    assert_eq!(
        needed(&fleet([claimed]), Grade::Disruptive, false).unwrap()[1],
        "disruptive-0"
    );
    let halted = needed(
        &fleet([verified(Grade::Safe, 900), running("safe-3", 500)]),
        Grade::Safe,
        false,
    )
    .unwrap_err();
    assert!(
        halted
            .reason
            .contains("halted on all nodes since other fell silent during safe plan 0123abcd")
    );
    assert_eq!(
        halted.allow,
        ["kubectl -n nodetend delete lease canary-disk.pressure safe-3"]
    );
}

#[test]
fn the_first_releases_leases_are_understood_and_it_never_sees_ours_expire() {
    let released = |name: &str, holder: &str, note: &str| {
        let object = json!({
            "metadata": {"name": name, "annotations": {"nodetend.io/note": note}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": 120, "renewTime": "2026-06-06T11:00:00.000000Z"},
        });
        needed(
            &fleet([decode(serde_json::from_value(object).unwrap())]),
            Grade::Safe,
            false,
        )
    };
    assert!(released("safe-0", "", "").is_ok());
    assert!(released("safe-0", "n2", "safe plan 0123abcd for network.mtu").is_ok());
    assert!(
        released("safe-0", "n2", "safe plan 0123abcd for disk.pressure")
            .unwrap_err()
            .reason
            .contains("n2 fell silent")
    );
    assert!(
        released("safe-0", "n2", "")
            .unwrap_err()
            .reason
            .contains("n2 fell silent during a repair")
    );
    let halted = released("halt-disk.pressure", "n2", "why").unwrap_err();
    assert_eq!(halted.allow, ["kubectl -n nodetend delete lease halt-disk.pressure"]);
    assert!(encode(&running("safe-0", 5)).spec.unwrap().lease_duration_seconds > Some(365 * 86_400));
}

#[test]
fn a_silence_is_confirmed_only_if_the_api_was_there_to_hear_the_holder() {
    // Its clock is a day ahead, so that its time stamp says nothing.
    let fleet = fleet([running("safe-0", -86_400)]);
    let version = &fleet.leases[0].version;
    let mut witness = Witness::default();
    witness.saw(&fleet, Duration::ZERO);
    witness.saw(&fleet, SLOT * 10);
    assert_eq!(fleet.silent(now(), &witness.stalled()).len(), 1);
    assert!(!witness.confirms(version), "the API may have only just come back");

    let mut after_an_outage = witness.clone();
    after_an_outage.lost_the_api();
    after_an_outage.saw(&fleet, SLOT * 11);
    assert!(!after_an_outage.confirms(version));
    witness.saw(&fleet, SLOT * 11);
    assert!(witness.confirms(version));
}
