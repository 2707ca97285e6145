//! Go's patterns, times and durations, and the lines of saved logs.

use std::time::Duration;

use jiff::tz::{Offset, TimeZone};
use nodetend::model::rules::{JournalFilter, Log};
use nodetend::parse::go_time::{self, Layout};
use nodetend::parse::{journal_json, re2, saved_log};
use proptest::prelude::*;

use super::at;
use crate::fixture::seeded;

#[test]
fn a_pattern_means_what_it_does_in_go() {
    let cases = [
        (r"^\w+$", "task_1", "täsk"),
        (r"^\d$", "7", "٧"),
        (r"^a\sb$", "a\tb", "a\u{a0}b"),
        (r"é\b", "éa", "é "),
        (r"^\Qa.b(\E+$", "a.b((", "axb("),
        (r"^a{,2}$", "a{,2}", "aa"),
        (r"^{x}a{2}$", "{x}aa", "{x}a"),
        (r"^[[a]$", "[", "]"),
        (r"^[a&&b]$", "&", "c"),
        (r"^[]~~]$", "~", "a"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[^\S ]$", "\t", " "),
        (r"^[[:upper:]]\101$", "BA", "bA"),
        (r"\<a\>", "<a>", " a "),
    ];
    for (pattern, matching, other) in cases {
        let compiled = re2::compile(pattern).unwrap();
        assert!(compiled.is_match(matching) && !compiled.is_match(other), "{pattern}");
    }
    for refused in [r"(a)\1", "(?=a)", "[a", "a\\"] {
        assert!(re2::compile(refused).is_err(), "{refused}");
    }
}

#[test]
fn a_pattern_for_grep_keeps_its_meaning() {
    let compiled = re2::compile(&re2::from_grep(r"closed (1+)\|PLEG.* down")).unwrap();
    assert!(compiled.is_match("Closed (1+)") && compiled.is_match("pleg is down"));
    assert!(!compiled.is_match("closed 11"));
}

#[test]
fn a_time_is_read_by_gos_layout() {
    let zone = TimeZone::fixed(Offset::constant(2));
    let cases = [
        ("Jan _2 15:04:05", "Jun  5 03:04:05", "2026-06-05T01:04:05Z"),
        ("Jan _2 15:04:05", "Dec 31 23:00:00", "2025-12-31T21:00:00Z"),
        (
            "0102 15:04:05.000000",
            "0615 10:00:00.250000",
            "2026-06-15T08:00:00.25Z",
        ),
        (
            "2006-01-02T15:04:05.999999999-07:00",
            "2026-02-01T10:00:00.5-08:00",
            "2026-02-01T18:00:00.5Z",
        ),
        (
            "2006-01-02T15:04:05Z07:00",
            "2026-02-01T10:00:00.123Z",
            "2026-02-01T10:00:00.123Z",
        ),
        (
            "Mon Jan 2 3:04:05 PM MST 2006",
            "Sun Feb 1 1:00:00 PM UTC 2026",
            "2026-02-01T13:00:00Z",
        ),
        (
            "02/Jan/2006:15:04:05 -0700",
            "01/Feb/2026:10:00:00 +0100",
            "2026-02-01T09:00:00Z",
        ),
    ];
    for (layout, text, wanted) in cases {
        assert_eq!(
            Layout::new(layout).read(text, &zone, at(0)),
            wanted.parse().ok(),
            "{text}"
        );
    }
    assert_eq!(
        Layout::new("Jan _2 15:04:05").read("2026-06-15T12:0", &zone, at(0)),
        None
    );
}

#[test]
fn a_duration_is_read_as_in_go() {
    for (text, milliseconds) in [
        ("0", 0),
        ("86400s", 86_400_000),
        ("1h30m", 5_400_000),
        ("1.5s", 1500),
        ("20ms", 20),
    ] {
        assert_eq!(
            go_time::duration(text),
            Some(Duration::from_millis(milliseconds)),
            "{text}"
        );
    }
    for refused in ["5", "-1s", "1d", "9999999h"] {
        assert_eq!(go_time::duration(refused), None, "{refused}");
    }
}

#[test]
fn a_saved_line_loses_what_dmesg_or_the_journal_has_put_before_it() {
    let entry = r#"{"__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": [88, 105, 100, 10]}"#;
    let saved = [
        "Xid",
        "[   12.345678] Xid",
        "[   12.345678] [  T123] Xid",
        "[Mon Jun 15 12:00:00 2026] Xid",
        "4,120,12345678,-;Xid",
        "Jun 15 12:00:00 n1 kernel: [   12.345678] Xid",
        "2026-06-15T12:00:00+00:00 n1 kernel: Xid",
        entry,
    ];
    for line in saved {
        assert_eq!(saved_log::message(line, &Log::Kernel).as_deref(), Some("Xid"), "{line}");
    }
    let of_sshd = "Jun 15 12:00:00 n1 sshd[7]: Xid";
    assert_eq!(saved_log::message(of_sshd, &Log::Kernel), None);
    let journal = Log::Journal(JournalFilter::default());
    assert_eq!(saved_log::message(of_sshd, &journal).as_deref(), Some("Xid"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_parser_panics_on_a_pattern_or_a_line(text in r#"[-\\\[\]{}()^:,;.*|&~" QEpxwdb0-9é€]{0,14}"#) {
        if let Err(why) = re2::compile(&text) {
            prop_assert!(why.contains("is not a valid pattern") && !why.contains('\n'));
        }
        re2::from_grep(&text);
        go_time::duration(&text);
        journal_json::entry(text.as_bytes());
        saved_log::message(&text, &Log::Kernel);
    }

    #[test]
    fn no_parser_panics_on_a_time(
        layout in "(Jan|_2|2006|15|04|05|MST|Z07:00|\\.000|,000|PM|002|%|é| ){0,7}",
        text in "(Feb|29|2026|9999|60|UTC|Z|\\+25:00|\\.5|PM|é| ){0,7}",
    ) {
        Layout::new(&layout).read(&text, &TimeZone::UTC, at(0));
    }

    #[test]
    fn quoted_text_matches_itself(text in "[ -DF-~é]{0,12}") {
        let compiled = re2::compile(&format!(r"^\Q{text}\E$")).unwrap();
        prop_assert!(compiled.is_match(&text));
    }
}
