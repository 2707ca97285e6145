//! What a custom check makes of its reading.

use std::time::Duration;

use nodetend::checks::parse_config;
use nodetend::facts::rules::Window;
use nodetend::model::rules::{CustomReading, LineTotals};
use nodetend::model::{Observed, Severity, Status, keys};
use nodetend::policy::assess;
use nodetend::report::publish::conditions;
use proptest::prelude::*;

use super::at;
use crate::fixture::{Case, seeded};

const CONFIG: &str = "custom:
  raid: {run: [/bin/check-raid], failures: 2, severity: critical, fix: [mdadm --detail /dev/md0]}
  xid: {log: kernel, pattern: Xid, count: 3, summary: The GPU driver reports errors.}
";
const WITHIN: Duration = Duration::from_secs(1000);

/// The other check passes.
fn reading(name: &str, count: u64, said: &str) -> Case {
    let mut case = Case::healthy();
    case.0.config = parse_config(CONFIG.as_bytes()).unwrap().into();
    for name in ["raid", "xid"] {
        let healthy = Observed::Seen(CustomReading::default());
        case.0.custom.insert(name.into(), healthy);
    }
    let reading = case.0.custom.get_mut(name).unwrap().seen_mut().unwrap();
    reading.count = count;
    reading.said = said.into();
    case
}

fn condition(case: &Case) -> Option<(&'static str, String)> {
    let mut all = conditions(&assess(&case.0)).into_iter();
    let found = all.find(|condition| condition.kind == "NodetendCustomProblem")?;
    Some((found.status, found.reason))
}

#[test]
fn a_program_fails_after_enough_runs_in_a_row() {
    assert_eq!(
        reading("raid", 1, "md0 is degraded").status("custom.raid"),
        Status::Pass
    );
    let case = reading("raid", 2, "md0 is degraded");
    let finding = case.finds("custom.raid", "/bin/check-raid fails");
    assert!(!format!("{finding:?}").contains("md0 is degraded"), "{finding:?}");
    assert_eq!(finding.severity, Severity::Critical);
    assert_eq!(finding.fix[0], "mdadm --detail /dev/md0");
    assert_eq!(condition(&case), Some(("True", "CustomRaid".into())));
}

#[test]
fn a_single_look_takes_one_failure() {
    let mut case = reading("raid", 1, "");
    case.0.single_look = true;
    assert_eq!(case.status("custom.raid"), Status::Fail);
}

#[test]
fn a_pattern_fails_from_its_count_on() {
    assert_eq!(reading("xid", 2, "Xid 79").status("custom.xid"), Status::Pass);
    let mut case = reading("xid", 3, "Xid 79");
    case.0.custom.get_mut("xid").unwrap().seen_mut().unwrap().excerpt = Some("Xid".into());
    assert_eq!(
        case.finds("custom.xid", "").summary,
        "The GPU driver reports errors: Xid"
    );
}

#[test]
fn after_lost_lines_too_few_matches_are_no_pass() {
    let lost = |seconds_ago| {
        let mut case = reading("xid", 0, "");
        let totals = LineTotals {
            matched: 0,
            lost: 7,
            last_loss_at: Some(case.ago(seconds_ago)),
        };
        case.0.custom.get_mut("xid").unwrap().seen_mut().unwrap().lines = Some(totals);
        case.result("custom.xid")
    };
    assert_eq!(lost(60).status, Status::Unknown);
    assert!(lost(60).reason.unwrap().contains("dropped 7 lines"));
    assert_eq!(lost(601).status, Status::Pass);
}

#[test]
fn a_check_without_a_reading_is_unknown() {
    let mut case = reading("raid", 0, "");
    assert_eq!(condition(&case), Some(("False", "NoProblem".into())));
    case.0
        .custom
        .insert("raid".into(), Observed::Failed("cannot run it".into()));
    case.0.custom.remove("xid");
    assert_eq!(case.status("custom.raid"), Status::Unknown);
    assert_eq!(case.status("custom.xid"), Status::Unknown);
    assert_eq!(condition(&case), Some(("Unknown", "CannotCheck".into())));
    assert_eq!(condition(&Case::healthy()), None);
}

#[test]
fn a_silence_covers_a_custom_check_and_is_no_mistake_once_that_is_removed() {
    let silence = |mut case: Case| {
        let key = format!("{}custom.raid", keys::SILENCE_PREFIX);
        case.node()
            .annotations
            .insert(key, "{until: 2999-01-31, reason: known}".into());
        case
    };
    assert_eq!(silence(reading("raid", 2, "")).status("custom.raid"), Status::Silenced);
    assert_eq!(assess(&silence(Case::healthy()).0).permission_errors, [""; 0]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_window_never_counts_too_many_and_misses_only_lines_about_to_run_out(
        gaps in prop::collection::vec(0..40_i64, 0..200),
        later in 0..1200_i64,
    ) {
        let mut window = Window::default();
        let mut times = Vec::new();
        let mut now = 0;
        for gap in gaps {
            now += gap;
            times.push(now);
            window.add(at(now), "line", WITHIN);
        }
        now += later;
        let younger_than = |age| times.iter().filter(|time| now - **time < age).count() as u64;
        let count = window.count(at(now), WITHIN);
        prop_assert!((younger_than(990)..=younger_than(1000)).contains(&count));
        prop_assert_eq!(count > 0, younger_than(1000) > 0);
    }
}
