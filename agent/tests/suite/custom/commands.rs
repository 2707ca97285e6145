//! `validate --log`, `explain`, and the flags of `run`.

use serde_json::json;

use super::{log_monitor, plugin_monitor, with};
use crate::cli::nodetend;

const CONFIG: &str = "custom:
  raid: {run: [/bin/check-raid], fix: [mdadm --detail /dev/md0]}
  xid: {log: kernel, pattern: 'NVRM: Xid', count: 2}
  link: {log: kernel, pattern: link down}
";
const LOG: &[u8] = b"[  1.000000] NVRM: Xid 79\r\n[  2.000000] \xff\n[  3.000000] NVRM: Xid 13\n[  4.000000] GPU has fallen off the bus";

/// Runs a command in which `FILE` is a file with this content, and `LOG` is on standard input.
fn with_file(content: &str, command: &str) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    let path = file.path().to_str().unwrap();
    let command = command.replace("FILE", path);
    let (code, output, errors) = nodetend(&command.split(' ').collect::<Vec<_>>(), LOG);
    (code, output.replace(path, "FILE"), errors.replace(path, "FILE"))
}

#[test]
fn a_configs_patterns_are_tried_on_a_saved_log() {
    let wanted = "FILE is a valid config.
On 4 lines, whatever their times:
  custom.link passes: no match
  custom.raid is not a rule over a log, and was not tried
  custom.xid fails: matched 2 times, last at line 3: NVRM: Xid 13
";
    assert_eq!(
        with_file(CONFIG, "validate FILE --log -"),
        (0, wanted.into(), String::new())
    );
}

#[test]
fn a_monitors_rules_are_tried_on_a_saved_log() {
    let wanted = "FILE is a valid monitor.
Not supported: `lookbak` is not a known key, and has no effect.
On 4 lines, whatever their times:
  rule Xid: matched 2 times, last at line 3: NVRM: Xid 13
  rule OffTheBus: matched 1 time, last at line 4: GPU has fallen off the bus
  rule NoReset: no match
  condition GpuLost is True: OffTheBus
";
    let file = with(log_monitor(), "/lookbak", json!("1m")).to_string();
    assert_eq!(
        with_file(&file, "validate FILE --log -"),
        (0, wanted.into(), String::new())
    );
}

#[test]
fn a_wrong_monitor_exits_1_and_a_missing_log_2() {
    let (code, output, _) = with_file(r#"{"plugin": "kmsg","#, "validate FILE");
    assert!(code == 1 && output.contains("not valid JSON"), "{output}");
    let (code, _, errors) = with_file(CONFIG, "validate FILE --log /no/such.log");
    assert!(code == 2 && errors.contains("cannot read /no/such.log"), "{errors}");
}

#[test]
fn a_custom_check_is_explained_from_its_config() {
    let (code, output, _) = with_file(CONFIG, "explain custom.raid --config FILE");
    assert!(code == 0 && output.contains("mdadm --detail /dev/md0"), "{output}");
    let (code, _, errors) = nodetend(&["explain", "custom.raid"], b"");
    assert!(code == 2 && errors.contains("--config"), "{errors}");
}

#[test]
fn run_refuses_a_monitor_that_it_cannot_use() {
    let cases = [
        (
            "--config.system-log-monitor=FILE",
            "it belongs to --config.custom-plugin-monitor",
        ),
        ("--custom-plugin-monitors FILE,FILE", "monitor FILE is given twice"),
        (
            "--config.custom-plugin-monitor=FILE,/no/such.json",
            "monitor /no/such.json",
        ),
    ];
    for (flag, words) in cases {
        let command = format!("run --host-root /no/such --logtostderr -v=2 --enable-k8s-exporter=false {flag}");
        let (code, _, errors) = with_file(&plugin_monitor().to_string(), &command);
        assert!(code == 2 && errors.contains(words), "{errors}");
    }
}

#[test]
fn a_pattern_in_a_block_matches_and_what_could_never_work_is_refused() {
    let block = "custom:\n  xid:\n    log: kernel\n    pattern: |\n      NVRM: Xid\n";
    let (_, output, _) = with_file(block, "validate FILE --log -");
    assert!(output.contains("custom.xid fails: matched 2 times"), "{output}");
    for (config, words) in [
        (format!("{block}      link down\n"), "several lines"),
        (
            "custom: {raid: {run: [/bin/check --quiet]}}".into(),
            "a comma before each argument",
        ),
    ] {
        let (code, output, _) = with_file(&config, "validate FILE");
        assert!(code == 1 && output.contains(words), "{output}");
    }
}
