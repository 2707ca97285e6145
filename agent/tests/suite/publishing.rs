//! What the agent decides to write to its Node, and which Events it raises.

use std::time::Duration;

use jiff::Timestamp;
use nodetend::agent::metrics::Metrics;
use nodetend::config::Timing;
use nodetend::model::{CheckResult, Finding, Node, Occurrence, Report, Severity, Status, keys};
use nodetend::policy::assess;
use nodetend::report::publish::{Notice, NoticeKind, Outbox, Publisher, Update};

use crate::fixture::Case;

/// A publisher whose writes all succeed.
#[derive(Default)]
struct Agent {
    publisher: Publisher,
    node: Node,
    updates: Vec<Update>,
    notices: Vec<Notice>,
}

impl Agent {
    /// Returns whether the Node was written.
    fn sees(&mut self, second: u64, report: &Report) -> bool {
        let now = Duration::from_secs(second);
        let timing = Timing::default();
        let decision = self.publisher.decide(&self.node, report, None, &timing, now);
        self.notices.extend(decision.notices);
        let Some(update) = decision.update else { return false };
        let annotation = serde_json::to_string(&update.summary).unwrap();
        self.node.annotations.insert(keys::REPORT.into(), annotation);
        self.updates.push(update.clone());
        self.publisher.written(update, *timing.heartbeat, now);
        true
    }

    fn last(&self) -> &Update {
        self.updates.last().unwrap()
    }

    fn status(&self) -> &str {
        self.last().conditions[0].status
    }

    fn raised(&self, reason: &str) -> usize {
        self.notices.iter().filter(|notice| notice.reason == reason).count()
    }
}

/// A report in which `network.mtu` has one warning for each of `links`.
pub fn mtu(links: impl IntoIterator<Item = u64>) -> Report {
    let finding = |link| {
        Finding::new(
            Severity::Warning,
            format!("veth{link}"),
            format!("veth{link} is too large"),
        )
    };
    let findings: Vec<_> = links.into_iter().map(finding).collect();
    let status = if findings.is_empty() {
        Status::Pass
    } else {
        Status::Fail
    };
    Report {
        last_repair: None,
        schema: 1,
        node: "n1".into(),
        checks: vec![CheckResult {
            id: "network.mtu".into(),
            status,
            reason: None,
            findings,
            repairable: false,
        }],
        permission_errors: Vec::new(),
        occurrences: Vec::new(),
    }
}

fn mtu_unknown() -> Report {
    let mut report = mtu([]);
    report.checks[0].status = Status::Unknown;
    report
}

#[test]
fn a_fault_and_its_end_are_written_at_once_and_a_steady_state_only_at_the_heartbeat() {
    let mut agent = Agent::default();
    assert!(agent.sees(0, &mtu([])) && agent.status() == "False");
    assert!(agent.sees(1, &mtu([1])) && agent.status() == "True");
    let mut drifted = mtu([1]);
    drifted.checks[0].findings[0].summary = "another figure".into();
    assert!(!agent.sees(2, &drifted));
    assert!(agent.sees(3, &mtu([])) && agent.status() == "False");
    assert!(!agent.sees(302, &mtu([])));
    assert!(agent.sees(303, &mtu([])));
    let reasons: Vec<_> = agent.notices.iter().map(|notice| notice.reason.as_str()).collect();
    assert_eq!(reasons, ["NetworkMtu", "Cleared"]);
}

#[test]
fn a_finding_pushed_out_of_the_annotation_is_counted_and_not_called_cleared() {
    let mut agent = Agent::default();
    agent.sees(0, &mtu(1..=20));
    assert_eq!(agent.last().summary.left_out, None);
    agent.sees(1, &mtu(0..=20));
    assert_eq!(agent.last().summary.findings.len(), 20);
    assert_eq!(agent.last().summary.left_out, Some(1));
    assert_eq!(agent.raised("Cleared"), 0);
    agent.sees(2, &mtu(0..20));
    assert_eq!(agent.raised("Cleared"), 1);
    assert_eq!(agent.raised("NetworkMtu"), 21);
}

#[test]
fn a_fault_that_cannot_be_seen_or_outlasts_a_restart_is_announced_once() {
    let mut agent = Agent::default();
    agent.sees(0, &mtu([1]));
    agent.sees(1, &mtu_unknown());
    assert_eq!(agent.status(), "Unknown");
    agent.sees(2, &mtu([1]));
    agent.publisher = Publisher::default();
    agent.sees(0, &mtu([1]));
    assert_eq!(agent.notices.len(), 1);
}

#[test]
fn a_fault_that_comes_and_goes_every_second_is_held_as_flapping() {
    let mut agent = Agent::default();
    for second in 0..240 {
        agent.sees(second, &mtu(0..second % 2));
    }
    // Healthy, two faults with their ends, and then the third, which stays.
    assert_eq!(agent.updates.len(), 6);
    assert_eq!(agent.status(), "True");
    assert_eq!(agent.last().conditions[0].message, "Flapping: veth0 is too large");
    assert_eq!(agent.last().summary.flapping, ["network.mtu"]);
    assert_eq!(agent.raised("Flapping"), 1);
    assert_eq!(agent.notices.len(), 6);

    assert!(!agent.sees(240, &mtu([])));
    assert!(agent.sees(300, &mtu([])) && agent.status() == "False");
    assert!(agent.sees(301, &mtu([0])) && agent.last().summary.flapping.is_empty());
    assert!(agent.sees(302, &mtu([])) && agent.status() == "False");
}

#[test]
fn a_flapping_fault_that_stays_becomes_an_ordinary_one() {
    let mut agent = Agent::default();
    for second in 0..10 {
        agent.sees(second, &mtu(0..second % 2));
    }
    assert!(agent.sees(70, &mtu([0])));
    assert_eq!(agent.last().conditions[0].message, "veth0 is too large");
    assert!(agent.sees(71, &mtu([])));
}

#[test]
fn details_that_keep_changing_are_written_four_times_a_minute_and_delay_no_fault() {
    let mut agent = Agent::default();
    let restless = |second| if second % 2 == 0 { mtu([]) } else { mtu_unknown() };
    for second in 0..60 {
        agent.sees(second, &restless(second));
    }
    let first_minute = agent.updates.len();
    for second in 60..120 {
        agent.sees(second, &restless(second));
    }
    assert_eq!(agent.updates.len() - first_minute, 4);
    assert!(agent.sees(119, &mtu([1])) && agent.status() == "True");
    assert!(agent.sees(119, &mtu([])) && agent.status() == "False");
}

fn add(outbox: &mut Outbox, reason: &str, times: usize) {
    for _ in 0..times {
        let notice = Notice::new(NoticeKind::Warning, reason, "text");
        outbox.add(notice, Timestamp::UNIX_EPOCH, Duration::ZERO);
    }
}

fn drain(outbox: &mut Outbox, second: u64) -> Vec<Notice> {
    let mut sent = Vec::new();
    while let Some(queued) = outbox.peek(Timestamp::UNIX_EPOCH, Duration::from_secs(second)) {
        sent.push(queued.notice);
        outbox.sent();
    }
    sent
}

#[test]
fn a_flood_of_one_reason_costs_no_other_and_what_was_dropped_is_said() {
    let mut outbox = Outbox::default();
    add(&mut outbox, "Cleared", 100);
    add(&mut outbox, "DiskForecast", 1);
    let sent = drain(&mut outbox, 0);
    assert_eq!(sent.len(), 27);
    assert_eq!(sent[25].reason, "DiskForecast");
    assert_eq!(sent[26].reason, "EventsDropped");
    assert!(sent[26].message.contains("75 Cleared"));

    add(&mut outbox, "Cleared", 3);
    assert_eq!(drain(&mut outbox, 299), []);
    assert!(drain(&mut outbox, 300)[0].message.contains("3 Cleared"));
}

#[test]
fn no_limit_drops_an_event_about_a_repair() {
    let mut outbox = Outbox::default();
    for reason in 0..1000 {
        add(&mut outbox, &format!("Other{reason}"), 1);
    }
    for reason in ["Repaired", "ApprovalExpired", "UndoFailed"] {
        add(&mut outbox, reason, 300);
    }
    let sent = drain(&mut outbox, 0);
    assert_eq!(sent.iter().filter(|notice| notice.is_never_dropped()).count(), 900);
    assert_eq!(sent.len(), 200 + 900 + 1);
}

/// systemd started the kubelet again a moment ago.
pub fn crash_kubelet(case: &mut Case) {
    case.0.taken_at += Duration::from_secs(10);
    let at = case.ago(1);
    let unit = case.0.unit.seen_mut().unwrap();
    unit.restarts += 1;
    unit.state_since = at;
}

#[test]
fn a_kubelet_restart_is_listed_raised_and_counted_once() {
    let mut case = Case::healthy();
    let mut agent = Agent::default();
    let metrics = Metrics::new().unwrap();
    for restarts in 0..3 {
        for _evaluation in 0..2 {
            let report = assess(&case.0);
            agent.sees(0, &report);
            let counter = format!("nodetend_occurrences_total{{kind=\"kubelet.restart\"}} {restarts}\n");
            assert!(metrics.render(&case.0, &report, true).contains(&counter));
            assert_eq!(agent.raised("KubeletRestart"), restarts);
        }
        crash_kubelet(&mut case);
    }
    let snapshot = serde_json::to_vec(&case.0).unwrap();
    let page = crate::cli::nodetend(&["check", "--from", "-"], &snapshot).1;
    assert!(
        page.contains("1 s ago, kubelet.restart: kubelet.service exited"),
        "{page}"
    );

    case.0.taken_at += Duration::from_hours(1);
    assert_eq!(assess(&case.0).occurrences, []);
}

#[test]
fn a_restart_on_purpose_or_before_the_join_is_no_occurrence() {
    let mut case = Case::healthy();
    crash_kubelet(&mut case);
    case.kubelet().joined = false;
    assert_eq!(assess(&case.0).occurrences, []);
    case.kubelet().joined = true;
    case.0.unit.seen_mut().unwrap().restarts = 0;
    assert_eq!(assess(&case.0).occurrences, []);
}

#[test]
fn a_kubelet_that_started_before_its_runtime_at_boot_is_no_occurrence() {
    let mut case = Case::healthy();
    crash_kubelet(&mut case);
    case.host().booted_at = Some(case.ago(15));
    assert_eq!(assess(&case.0).occurrences, []);
    case.0.taken_at += Duration::from_mins(10);
    assert_eq!(assess(&case.0).occurrences, []);
    crash_kubelet(&mut case);
    assert_eq!(assess(&case.0).occurrences.len(), 1);
}

#[test]
fn a_flood_of_occurrences_is_counted_in_full_and_raises_few_events() {
    let mut case = Case::healthy();
    for pid in 0..3000 {
        case.0.occurrences.push(Occurrence {
            kind: "kernel.oom-kill".into(),
            at: case.0.taken_at,
            subject: pid.to_string(),
            summary: format!("process {pid} was killed"),
        });
    }
    let snapshot = serde_json::from_str(&serde_json::to_string(&case.0).unwrap()).unwrap();
    let report = assess(&snapshot);
    let mut agent = Agent::default();
    let metrics = Metrics::new().unwrap();
    for second in 0..2 {
        agent.sees(second, &report);
        assert!(
            metrics
                .render(&snapshot, &report, true)
                .contains("{kind=\"kernel.oom-kill\"} 3000\n")
        );
    }
    let mut outbox = Outbox::default();
    for notice in agent.notices {
        outbox.add(notice, snapshot.taken_at, Duration::ZERO);
    }
    let sent = drain(&mut outbox, 0);
    assert_eq!(sent.len(), 26);
    assert!(sent[25].message.contains("2975 KernelOomKill"));
}
