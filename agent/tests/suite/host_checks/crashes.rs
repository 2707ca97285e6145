use std::fmt::Write;
use std::time::Duration;

use nodetend::model::{Crashes, Status};
use nodetend::parse::{crashes, journal};
use proptest::prelude::*;

use super::*;
use crate::fixture::seeded;

/// systemd's lines for runs of these lengths, which it restarts after 10 s. A run of 0 never starts.
fn log(runs: &[u64]) -> Vec<journal::Entry> {
    let mut text = String::new();
    let mut now = 1000;
    for run in runs {
        if *run > 0 {
            writeln!(text, "{now}.000001 n1 systemd[1]: Started kubelet.service.").unwrap();
            writeln!(text, "{now}.000002 n1 kubelet[7]: Scheduled restart of nothing").unwrap();
        }
        now += run;
        let unit = "n1 systemd[1]: kubelet.service:";
        writeln!(text, "{now}.000003 {unit} Main process exited, code=exited, status=2").unwrap();
        now += 10;
        writeln!(
            text,
            "{now}.000000 {unit} Scheduled restart job, restart counter is at 1."
        )
        .unwrap();
    }
    journal::entries(&text)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_runs_that_lasted_count_and_only_since_the_last_start_by_hand(
        mut runs in proptest::collection::vec(0..60_u64, 0..12), count in 0..15_usize,
    ) {
        runs.insert(0, 100);
        let lasted = runs.iter().rev().take(count).filter(|run| **run >= 30).count();
        prop_assert_eq!(crashes::restarts(&log(&runs), count, Duration::from_secs(30)).len(), lasted);
    }
}

fn with_crashes(case: &Case, unit: &str, ages: &[i64]) -> Crashes {
    Crashes {
        unit: unit.into(),
        at: ages.iter().map(|age| case.ago(*age)).collect(),
        died_of: Some("panic: nil map".into()),
        unreadable: None,
    }
}

#[test]
fn three_deaths_in_half_an_hour_are_told_with_the_last_line() {
    let mut case = Case::healthy();
    case.0.daemons.kubelet.crashes = Some(with_crashes(&case, "kubelet.service", &[1700, 900, 100]));
    case.0.daemons.runtime.crashes = Some(with_crashes(&case, "containerd.service", &[1700, 900, 100]));
    for check in ["kubelet.service", "kubelet.runtime"] {
        let finding = case.finds(check, "3 times in 30 min; it last died of: `panic: nil map`");
        assert_eq!(finding.plan, None);
    }
    case.0.taken_at = case.ago(-200);
    case.assert_quiet();
}

#[test]
fn deaths_while_the_node_boots_do_not_count() {
    let mut case = Case::healthy();
    case.host().booted_at = Some(case.ago(1000));
    case.0.daemons.kubelet.crashes = Some(with_crashes(&case, "kubelet.service", &[950, 900, 850]));
    assert_eq!(case.status("kubelet.service"), Status::Pass);
}

#[test]
fn restarts_with_no_log_give_no_all_clear() {
    let mut case = Case::healthy();
    case.0.daemons.runtime.crashes = Some(Crashes {
        unreadable: Some("this node has no journalctl".into()),
        ..Crashes::default()
    });
    assert_eq!(case.status("kubelet.runtime"), Status::Unknown);
}
