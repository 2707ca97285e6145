//! A monitor's JSON file.

use std::time::Duration;

use nodetend::model::monitor::{Component, Input, Plugin, Task};
use nodetend::parse::monitor;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{load, log_monitor, plugin_monitor, with};
use crate::fixture::seeded;

fn first_plugin(file: &Value) -> Plugin {
    let Input::Plugins(mut plugins) = load(file).unwrap().input else {
        panic!("no plugin monitor");
    };
    plugins.each.remove(0)
}

fn calling(helper: &str, arguments: &[&str]) -> Value {
    let file = with(
        plugin_monitor(),
        "/rules/0/path",
        json!(format!("/home/kubernetes/bin/{helper}")),
    );
    with(file, "/rules/0/args", json!(arguments))
}

#[test]
fn a_file_is_read_as_go_reads_it() {
    let clean = log_monitor().to_string();
    let other = clean
        .replace("\"lookback\"", "\"lookback\": \"1h\", \"delay\": null,\r\n\"LookBack\"")
        .replace("\"rules\"", "\"Rules\"");
    assert_eq!(monitor::parse(other.as_bytes()), monitor::parse(clean.as_bytes()));
    assert_eq!(load(&log_monitor()).unwrap().notes, [""; 0]);
    let with_mark = monitor::parse(format!("\u{feff}{clean}").as_bytes());
    assert!(with_mark.unwrap_err().contains("not valid JSON"));
}

#[test]
fn a_plugin_has_the_usual_interval_and_timeout_unless_it_names_its_own() {
    let seconds = |plugin: Plugin| (plugin.every.as_secs(), plugin.timeout.as_secs());
    assert_eq!(seconds(first_plugin(&plugin_monitor())), (30, 5));
    let file = with(plugin_monitor(), "/rules/0/invoke_interval", json!("2m"));
    assert_eq!(
        seconds(first_plugin(&with(file, "/rules/0/timeout", json!("3s")))),
        (120, 3)
    );
}

#[test]
fn a_mistake_is_named_by_its_key() {
    let in_logs = |pointer, value| with(log_monitor(), pointer, value);
    let in_plugins = |pointer, value| with(plugin_monitor(), pointer, value);
    let mistakes = [
        (in_logs("/plugin", json!("syslog")), "`plugin` is none of"),
        (
            in_logs("/plugin", json!("journald")),
            "`pluginConfig.source` is missing",
        ),
        (
            in_logs("/plugin", json!("filelog")),
            "`pluginConfig.timestamp` is missing",
        ),
        (in_logs("/lookback", json!(300)), "`lookback` has to be a duration"),
        (in_logs("/rules", json!({})), "`rules` has to be a list"),
        (in_logs("/rules/1/pattern", json!("(")), "`rules[1].pattern` is wrong"),
        (
            in_plugins("/rules/0/timeout", json!("6s")),
            "is longer than `pluginConfig.timeout`",
        ),
        (
            in_plugins("/rules/0/condition", json!("Other")),
            "not among the monitor's conditions",
        ),
        (in_plugins("/pluginConfig/invoke_interval", json!("0s")), "more than 0"),
        (in_plugins("/source", json!("x".repeat(300_000))), "larger than"),
        (calling("log-counter", &["--count=3"]), "--journald-source is missing"),
        (
            calling("health-checker", &["--componnt=cri"]),
            "there is no flag --componnt",
        ),
        (calling("health-checker", &["--log-pattern=x"]), "a count above 0"),
    ];
    for (file, words) in mistakes {
        let mistake = load(&file).expect_err(words);
        assert!(mistake.contains(words), "{mistake}");
    }
}

#[test]
fn what_has_no_effect_is_named() {
    let cases = [
        (
            with(log_monitor(), "/lookbak", json!("1m")),
            "`lookbak` is not a known key",
        ),
        (
            with(log_monitor(), "/skipList", json!(["a"])),
            "only with the plugin filelog",
        ),
        (with(log_monitor(), "/bufferSize", json!(5000)), "is taken as 1000"),
        (
            with(log_monitor(), "/rules/1/condition", json!("Other")),
            "the rule is left out",
        ),
        (calling("health-checker", &[]), "--enable-repair has no effect"),
    ];
    for (file, words) in cases {
        let notes = load(&file).unwrap().notes;
        assert!(notes.len() == 1 && notes[0].contains(words), "{notes:?}");
    }
}

#[test]
fn no_monitor_gets_a_condition_of_the_kubelet_or_of_nodetend() {
    for kind in ["Ready", "NetworkUnavailable", "NodetendDiskProblem", "A,Ready"] {
        let file = with(plugin_monitor(), "/conditions/0/type", json!(kind));
        let monitor = load(&with(file, "/rules/0/condition", json!(kind))).unwrap();
        assert!(monitor.conditions.is_empty() && monitor.rules.len() == 1, "{kind}");
        assert!(monitor.notes[0].contains("a monitor may not set"));
    }
}

#[test]
fn the_two_helpers_become_tasks_of_the_agent() {
    let arguments = [
        "--journald-source=systemd",
        "--lookback",
        "20m",
        "--count=5",
        "--pattern=a",
        "--revert-pattern=b",
    ];
    let Task::Count(counting) = first_plugin(&calling("log-counter", &arguments)).task else {
        panic!("log-counter would be run");
    };
    assert_eq!(
        (counting.threshold, counting.lines.lookback),
        (5, Duration::from_mins(20))
    );
    assert_eq!(counting.lines.patterns, [r"a\z", r"b\z"]);

    let file = calling(
        "health-checker",
        &[
            "--component=cri",
            "--cri-socket-path=unix:///run/c.sock",
            "--enable-repair=false",
        ],
    );
    let Task::Health(check) = first_plugin(&file).task else {
        panic!("health-checker would be run");
    };
    let socket = "/run/c.sock".into();
    assert_eq!(check.component, Component::Cri { socket });
    assert_eq!(load(&file).unwrap().notes, [""; 0]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_parser_panics_on_a_monitors_file(
        file in prop::sample::select(vec![log_monitor(), plugin_monitor(), calling("health-checker", &[])]),
        pointer in "/(rules|conditions|pluginConfig|bufferSize|delay|rules/0/(args|type|pattern|timeout|condition))",
        value in prop::sample::select(vec![
            json!(null), json!(-1), json!(u64::MAX), json!("\u{1b}["), json!("2562047h"), json!([null]), json!([[]]),
            json!(["--log-pattern", "1:\\"]), json!({"concurrency": 0}),
        ]),
    ) {
        let words = load(&with(file, &pointer, value)).map_or_else(|mistake| vec![mistake], |monitor| monitor.notes);
        prop_assert!(!words.concat().contains(char::is_control));
    }
}
