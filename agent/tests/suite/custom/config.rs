//! The config's `custom` section.

use nodetend::checks::parse_config;

const CLEAN: &str = "custom:
  raid: {run: [/usr/local/bin/check-raid, --quiet], every: 1m, timeout: 10s, failures: 2, severity: critical}
  xid: {log: kernel, pattern: 'NVRM: Xid', count: 1, within: 10m}
";

#[test]
fn a_section_as_people_type_it_reads_like_a_clean_one() {
    let typed = "\u{feff}Custom:\r\n  raid:\r\n    Run: [/usr/local/bin/check-raid, --quiet]\r\n    EVERY: 60 s\r\n    failures: 2\r\n    \
                 Severity: ' Critical'\r\n    fix:\r\n  xid:\r\n    Log: kernel\r\n    Pattern: 'NVRM: Xid'\r\n";
    assert_eq!(parse_config(typed.as_bytes()), parse_config(CLEAN.as_bytes()));
    assert_eq!(parse_config(CLEAN.as_bytes()).unwrap().custom.len(), 2);
}

#[test]
fn a_policy_may_name_the_files_own_checks_and_no_other() {
    let tainting = |scope: &str| parse_config(format!("policies: {{p: {{taint: [{scope}]}}}}\n{CLEAN}").as_bytes());
    assert!(tainting("custom, Custom.RAID").is_ok());
    let mistake = tainting("custom.riad").unwrap_err();
    assert!(mistake.contains("did you mean `custom.raid`"), "{mistake}");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistakes = [
        ("a: {}", "needs `run`, or `log` and `pattern`"),
        ("a: {every: 1m}", "needs `run`, or `log` and `pattern`"),
        ("a b: {run: [x]}", "is not a name for a check"),
        ("a: {run: check --quiet}", "takes a list of words"),
        ("a: {run: []}", "names no program"),
        ("a: {run: [x], pattern: y}", "`pattern` does not go with `run`"),
        ("a: {run: [x], evry: 1m}", "did you mean `every`?"),
        ("a: {run: [x], every: 10ms}", "at least 1s"),
        ("a: {run: [x], timeout: 1h}", "from 100ms to 5m"),
        ("a: {run: [x], failures: 0}", "at least 1"),
        ("a: {run: [x], severity: fatal}", "none of info, warning, critical"),
        ("a: {log: kernel}", "needs both `log` and `pattern`"),
        ("a: {log: dmesg, pattern: x}", "none of kernel, journal"),
        ("a: {log: /var/log/*.log, pattern: x}", "names one file"),
        ("a: {log: kernel, unit: b, pattern: x}", "only with `log: journal`"),
        ("a: {log: kernel, pattern: '(x'}", "`(x` is not a valid pattern"),
        (
            "a: {log: kernel, pattern: '((x{999}){999}){999}'}",
            "is not a valid pattern",
        ),
    ];
    for (entry, words) in mistakes {
        let mistake = parse_config(format!("custom:\n  {entry}\n").as_bytes()).expect_err(entry);
        assert!(
            mistake.starts_with("line 2: ") && mistake.contains(words),
            "{entry}: {mistake}"
        );
    }
}

#[test]
fn there_can_be_64_checks() {
    let with_checks = |count: usize| {
        let entries: Vec<_> = (0..count).map(|number| format!("c{number}: {{run: [x]}}")).collect();
        parse_config(format!("custom: {{{}}}", entries.join(", ")).as_bytes())
    };
    assert!(with_checks(64).is_ok());
    assert!(with_checks(65).unwrap_err().contains("`c64` is one too many"));
}

#[test]
fn a_programs_arguments_stay_out_of_a_snapshot() {
    let config = parse_config(b"custom: {a: {run: [/bin/check, hunter2]}}").unwrap();
    let stored = serde_json::to_string(&config).unwrap();
    assert!(stored.contains("/bin/check") && !stored.contains("hunter2"), "{stored}");
}

#[test]
fn the_manuals_example_is_valid() {
    let page = std::fs::read_to_string(crate::fixture::repository("docs/custom-checks.md")).unwrap();
    let example = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(parse_config(example.as_bytes()).unwrap().custom.len(), 4);
}
