//! How much of a matched line is published, including lines in state that 0.1.0 stored.

use std::path::Path;

use jiff::Timestamp;
use nodetend::host::Root;
use nodetend::store::timeline::{self, Stored};
use nodetend::text::digest;
use serde_json::{Value, json};

use super::redaction::SECRET_TEMPLATES;
use crate::cli::nodetend;

fn write_json(root: &Path, path: &str, value: &Value) {
    let path = root.join(path.trim_start_matches('/'));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, value.to_string()).unwrap();
}

/// Runs `command` on a node with one check for each `(pattern, line)`, whose state file has `line` as its last match.
fn run_with_matches(command: &[&str], matches: &[(&str, &str)], include_text: bool) -> String {
    let root = tempfile::tempdir().unwrap();
    let now = Timestamp::now();
    let mut checks = json!({});
    for (index, (pattern, line)) in matches.iter().enumerate() {
        let name = format!("c{index:02}");
        checks[&name] = json!({"log": "/app.log", "pattern": pattern});
        if include_text {
            checks[&name]["includeText"] = json!(true);
        }
        let hash = digest(json!(["/app.log", null, pattern, []]).to_string().as_bytes(), 8);
        let window = json!({"slices": [{"first": now, "last": now, "count": 1}], "last_line": line});
        let state = json!({"schema": 1, "state": {"since": now, "position": null, "tally": window}});
        let path = format!("/run/nodetend/rules/pod-custom-{name}-{hash}.json");
        write_json(root.path(), &path, &state);
    }
    write_json(root.path(), "config.json", &json!({"custom": checks}));
    let directory = root.path().to_str().unwrap();
    let config_path = format!("{directory}/config.json");
    let arguments = [command, &["--host-root", directory, "--config", &config_path]].concat();
    let (code, output, errors) = nodetend(&arguments, b"");
    assert!(code < 2, "{errors}");
    output
}

fn get_findings(matches: &[(&str, &str)], include_text: bool) -> Vec<Value> {
    let output = run_with_matches(&["check", "--only", "custom", "-o", "json"], matches, include_text);
    let report: Value = serde_json::from_str(&output).unwrap();
    let checks = report["checks"].as_array().unwrap();
    checks.iter().map(|check| check["findings"][0].clone()).collect()
}

#[test]
fn a_matched_line_is_in_no_report_or_snapshot() {
    let templates = SECRET_TEMPLATES.iter().chain(&["an unlabelled SECRET"]);
    let lines: Vec<_> = templates
        .map(|template| format!("error {}", template.replace("SECRET", "planted")))
        .collect();
    for pattern in ["error", "(?s)error.*"] {
        let matches: Vec<_> = lines.iter().map(|line| (pattern, line.as_str())).collect();
        let report = run_with_matches(&["check", "-o", "json"], &matches, false);
        assert_eq!(report.matches("1 line matched in /app.log").count(), lines.len());
        assert!(!report.contains("planted"), "{pattern}");
        assert!(!run_with_matches(&["snapshot"], &matches, false).contains("planted"));
    }
}

#[test]
fn a_finding_shows_only_the_text_that_its_pattern_specifies() {
    let cases = [
        ("NVRM: Xid", "gpu0 NVRM: Xid 79 planted", Some("NVRM: Xid")),
        (r"disk\s+\d+ failed", "disk 12 failed", Some("disk 12 failed")),
        ("(?i)timeout|refused", "a TimeOut", Some("TimeOut")),
        ("error.*denied", "error: planted denied", Some("error…denied")),
        (r"user (?P<name>\S+)( ok)?", "user planted ok", Some("user … ok")),
        (r"(\w+ )+end", "planted twice end", Some("…end")),
        (r"card \d+", "card 4111111111111111", Some("card …")),
        (r"login.*=\d+", "login password=1234", Some("login…=…")),
        (".*", "planted", None),
    ];
    let matches: Vec<_> = cases.iter().map(|(pattern, line, _)| (*pattern, *line)).collect();
    let findings = get_findings(&matches, false);
    let actual: Vec<_> = findings
        .iter()
        .map(|finding| finding["evidence"]["matched_text"].as_str())
        .collect();
    assert_eq!(actual, cases.map(|(_, _, expected)| expected));
    assert_eq!(
        findings[0]["summary"],
        "1 line matched in /app.log within 10 min: NVRM: Xid"
    );
    assert_eq!(
        findings[0]["fix"],
        json!(["grep -aP -e 'NVRM: Xid' /app.log | tail  # on the node: the last matching lines"])
    );
}

#[test]
fn include_text_publishes_the_line_redacted_and_escaped() {
    let findings = get_findings(&[("login", "login\tpassword=planted \u{1b}[2J")], true);
    assert_eq!(
        findings[0]["evidence"]["last_line"],
        r"login password=[redacted] \u{1b}[2J"
    );
}

#[test]
fn a_timeline_of_the_earlier_release_opens_without_its_quoted_lines() {
    let root = tempfile::tempdir().unwrap();
    let quoted = "warning: 1 line matched in /app.log within 10 min: an unlabelled planted";
    let time = "2026-06-15T12:00:00Z";
    let stored = json!({
        "schema": 1,
        "began_at": time,
        "known": {"findings": {"finding custom.app": {"shown": quoted, "identity": "warning /app.log"}}},
        "entries": [
            {"at": time, "what": "finding custom.app", "old": quoted, "new": quoted},
            {"at": time, "what": "finding kubelet.service", "old": null, "new": "critical: down: Pwd=planted"},
            {"at": time, "what": "podCIDR", "old": "10.0.0.0/24", "new": "10.0.1.0/24"},
        ],
    });
    write_json(root.path(), timeline::PATH, &stored);
    let Stored::Timeline(opened) = timeline::read(&Root::new(root.path())).unwrap() else {
        panic!("the timeline did not open");
    };
    assert!(!json!(opened).to_string().contains("planted"));
    let values: Vec<_> = opened.entries.iter().filter_map(|entry| entry.new.as_deref()).collect();
    let expected = [
        "warning: 1 line matched in /app.log within 10 min",
        "critical: down: Pwd=[redacted]",
        "10.0.1.0/24",
    ];
    assert_eq!(values, expected);
}

#[test]
fn a_config_error_quotes_no_credential() {
    for config in [
        "custom: {a: {run: [x], fix: login --password planted}}",
        "custom: {a: {run: [x], --token=planted}}",
    ] {
        let error = nodetend::checks::parse_config(config.as_bytes()).unwrap_err();
        assert!(error.contains("[redacted]") && !error.contains("planted"), "{error}");
    }
}
