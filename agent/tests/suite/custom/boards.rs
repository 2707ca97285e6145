//! How lines and answers change a monitor's conditions and counters.

use jiff::tz::TimeZone;
use nodetend::facts::rules::{Board, Happening, Matcher};
use nodetend::model::monitor::Input;
use nodetend::model::rules::{Answer, Health};
use serde_json::{Value, json};

use super::{at, load, log_monitor, plugin_monitor, with};

fn fed(file: &Value, lines: &[&str]) -> (Board, Vec<Happening>) {
    let monitor = load(file).unwrap();
    let Input::Lines(rules) = &monitor.input else {
        panic!("no log monitor");
    };
    let mut matcher = Matcher::new(rules, TimeZone::UTC, at(-300)).unwrap();
    let mut board = Board::new(&monitor, at(0));
    let mut happenings = Vec::new();
    for line in lines {
        matcher.feed(at(0), line, &mut |found| {
            happenings.extend(board.matched(&monitor, &found))
        });
    }
    (board, happenings)
}

fn standing(board: &Board) -> [&str; 3] {
    let condition = &board.conditions[0];
    [&condition.status, &condition.reason, &condition.message].map(String::as_str)
}

#[test]
fn other_lines_leave_a_monitor_healthy() {
    let (board, happenings) = fed(&log_monitor(), &["eth0: link up", "NVRM: Xid 79, and more behind it"]);
    assert_eq!(standing(&board), ["False", "GpuIsThere", "the GPU answers"]);
    assert!(happenings.is_empty() && board.counts.values().all(|count| *count == 0));
}

#[test]
fn a_temporary_rule_counts_each_line_once() {
    let (board, happenings) = fed(&log_monitor(), &["gpu0 NVRM: Xid 79", "other", "NVRM: Xid 13"]);
    assert_eq!(board.counts["Xid"], 2);
    assert_eq!(happenings[0].message, "gpu0 NVRM: Xid 79; see the runbook");
    assert_eq!(standing(&board)[0], "False");
}

#[test]
fn a_permanent_rule_tells_only_of_a_change() {
    let off = "GPU has fallen off the bus";
    let (board, happenings) = fed(&log_monitor(), &[off, off, "resetting GPU", "reset failed"]);
    assert_eq!(standing(&board), ["True", "NoReset", r"resetting GPU\nreset failed"]);
    assert_eq!((happenings.len(), board.counts["OffTheBus"]), (2, 1));
    let monitor = load(&log_monitor()).unwrap();
    assert_eq!(
        board.gauges(&monitor),
        [("GpuLost", "OffTheBus", false), ("GpuLost", "NoReset", true)]
    );
}

#[test]
fn a_pattern_spans_no_more_lines_than_the_buffer_has() {
    let file = with(log_monitor(), "/bufferSize", json!(1));
    assert_eq!(fed(&file, &["resetting GPU", "reset failed"]).1, []);
}

#[test]
fn a_files_line_counts_by_its_own_time_and_message() {
    let form = json!({"timestamp": "^.{15}", "timestampFormat": "Jan _2 15:04:05", "message": "kernel: (.*)"});
    let file = with(with(log_monitor(), "/plugin", json!("filelog")), "/pluginConfig", form);
    let lines = [
        "Jun 15 11:00:00 n1 kernel: NVRM: Xid 1",
        "Jun 15 11:59:00 n1 kernel: NVRM: Xid 2",
        "Jun 15 11:59:00 n1 sshd: NVRM: Xid 3",
        "Jun 15 11:59:00 test kernel: NVRM: Xid 4",
        "kernel: NVRM: Xid 5",
    ];
    let (_, happenings) = fed(&with(file, "/skipList", json!([" test "])), &lines);
    assert_eq!(
        happenings,
        [Happening::warning(
            "Xid",
            "NVRM: Xid 2; see the runbook".into(),
            at(-60)
        )]
    );
}

#[test]
fn a_plugins_condition_follows_its_exit_code() {
    let monitor = load(&plugin_monitor()).unwrap();
    let mut board = Board::new(&monitor, at(0));
    let steps = [
        (Health::Well, "fine", None, ["False", "RaidIsWhole", "all disks work"]),
        (
            Health::Faulty,
            "sdb is missing from md0",
            Some(true),
            ["True", "DiskMissing", "sdb is missing f"],
        ),
        (
            Health::Faulty,
            "sdc too",
            None,
            ["True", "DiskMissing", "sdb is missing f"],
        ),
        (
            Health::Unclear,
            "no mdadm",
            Some(false),
            ["Unknown", "RaidIsWhole", "no mdadm"],
        ),
        (
            Health::Well,
            "fine",
            Some(false),
            ["False", "RaidIsWhole", "all disks work"],
        ),
    ];
    for (health, message, is_warning, wanted) in steps {
        let happening = board.answered(&monitor, 0, &Answer::new(health, message), at(1));
        assert_eq!(happening.map(|happening| happening.is_warning), is_warning, "{message}");
        assert_eq!(standing(&board), wanted);
    }
    assert_eq!(board.counts["DiskMissing"], 1);
}

#[test]
fn a_plugin_that_cannot_run_is_not_reported_as_its_problem() {
    let monitor = load(&plugin_monitor()).unwrap();
    let mut board = Board::new(&monitor, at(0));
    let mut reason = |health| {
        let happening = board.answered(&monitor, 1, &Answer::new(health, "words"), at(1));
        happening.map(|happening| happening.reason)
    };
    assert_eq!(reason(Health::Well), None);
    assert_eq!(reason(Health::NotRun).unwrap(), "CannotCheck");
    assert_eq!(reason(Health::Faulty).unwrap(), "Rebuilding");
    assert_eq!(board.counts["Rebuilding"], 1);
}

#[test]
fn a_monitors_message_is_kept_without_credentials() {
    let off = r#"{"auth":"planted"} GPU has fallen off the bus"#;
    let (board, events) = fed(&log_monitor(), &[off]);
    assert_eq!(
        standing(&board)[2],
        r#"{"auth":"[redacted]"} GPU has fallen off the bus"#
    );
    assert!(!events[0].message.contains("planted"));

    let monitor = load(&plugin_monitor()).unwrap();
    let mut board = Board::new(&monitor, at(0));
    let output = "bad key\n-----BEGIN PRIVATE KEY-----\nplanted\n-----END PRIVATE KEY-----";
    board.answered(&monitor, 0, &Answer::new(Health::Unclear, output), at(1));
    assert_eq!(standing(&board)[2], r"bad key\n[redacted]");
}
