use nodetend::checks::parse_config as parse;
use nodetend::config::{Checks, Config, Disk, HostOverrides, Limits, MAX_BYTES, Policy, Timing};

use crate::fixture::repository;

const CLEAN: &str = "policies:\n  night:\n    repair: [network, disk.pressure]\n    allowDisruption: true\n    coolDown: 90m\n    windows:\n      - {days: [sat-sun], from: \"02:00\", to: \"04:30\", zone: Europe/Berlin}\n";

#[test]
fn a_file_as_people_type_it_reads_like_a_clean_one() {
    let clean = parse(CLEAN.as_bytes()).unwrap();
    let typed = "\u{feff}---\r\n# ours\r\nPolicies:\r\n  night:   # weekends\r\n    Repair:\r\n      - ' Network '\r\n      - DISK.Pressure\r\n    allow_disruption: Yes\r\n    cooldown: 1H 30M\r\n    windows:\r\n      - {Days: [Saturday - Sun], From: 2:00, TO: 04:30, zone: europe/berlin}\r\nlimits:\r\n";
    assert_eq!(parse(typed.as_bytes()).unwrap(), clean);
    assert_eq!(parse(CLEAN.replace(' ', "\u{a0}").as_bytes()).unwrap(), clean);
    let utf16: Vec<_> = [0xfeff]
        .into_iter()
        .chain(CLEAN.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(parse(&utf16).unwrap(), clean);
    assert_eq!(
        serde_json::from_value::<Config>(serde_json::to_value(&clean).unwrap()).unwrap(),
        clean
    );
    assert!(
        ["", "# nothing\n", "---\n"]
            .iter()
            .all(|empty| parse(empty.as_bytes()).unwrap() == Config::default())
    );
}

#[test]
fn a_mistake_is_reported_with_its_line_and_a_suggestion() {
    let mistakes = [
        (
            "allowDisruption",
            "allowDisrupton",
            "line 4: unknown key `allowDisrupton`; did you mean `allowDisruption`?",
        ),
        (
            "disk.pressure",
            "disk.presure",
            "line 3: `disk.presure` is neither an area nor a check; did you mean `disk.pressure`?",
        ),
        (
            "[network, disk.pressure]",
            "network",
            "line 3: `repair` takes a list; write [network]",
        ),
        (
            "[network, disk.pressure]",
            "\n      - network\n      - dsik",
            "line 5: `dsik` is neither an area nor a check; did you mean `disk`?",
        ),
        ("90m", "90m\n    coolDown: 1h", "line 6: `coolDown` is given twice"),
        ("90m", "90m\n    cool_down: 1h", "line 6: `coolDown` is given twice"),
        ("90m", "[90m]", "line 5: `coolDown` takes a single value"),
        ("zone:", "zona:", "line 7: unknown key `zona`; did you mean `zone`?"),
        (
            "policies:",
            "policies:\n  Night:",
            "line 3: `night` differs from another policy's name only in letter case",
        ),
        (
            "policies:",
            "limits: 5\npolicies:",
            "line 1: `limits` has to consist of `key: value` lines",
        ),
        ("policies:", "limits: {}\n---\npolicies:", "several YAML documents"),
        ("90m", "90", "line 5: `90` is not a duration"),
        (
            "Berlin",
            "Berlim",
            "line 7: `Europe/Berlim` is not an IANA time zone; did you mean `Europe/Berlin`?",
        ),
        (", zone: Europe/Berlin", "", "missing field `zone`"),
        ("[sat-sun]", "", "line 7: a value is missing"),
        ("true", "maybe", "line 4: this has to be true or false"),
        ("policies:", "timing:\n  poll:\npolicies:", "line 2: a value is missing"),
        (
            "policies:",
            "limits: {safe: 500}\npolicies:",
            "line 1: this has to be a whole number from 0 to 255",
        ),
        (
            "policies:",
            "limits: {attempts: few}\npolicies:",
            "line 1: this has to be a whole number",
        ),
        (
            "policies:",
            "timing: {poll: 0s}\npolicies:",
            "line 1: `poll` must be at least 100ms",
        ),
    ];
    for (right, wrong, message) in mistakes {
        let error = parse(CLEAN.replace(right, wrong).as_bytes()).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(parse(&vec![b'#'; MAX_BYTES + 1]).unwrap_err(), "larger than 256 KiB");
}

#[test]
fn the_manuals_example_is_valid_and_shows_every_default() {
    let manual = std::fs::read_to_string(repository("docs/configuration.md")).unwrap();
    let examples: Vec<_> = manual
        .split("```yaml\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert_eq!(parse(examples[0].as_bytes()).unwrap(), Config::default());
    assert!(examples.iter().all(|example| parse(example.as_bytes()).is_ok()));
    let manual_keys = examples[0].to_lowercase();
    for field in [
        Config::FIELDS,
        Checks::FIELDS,
        Limits::FIELDS,
        Disk::FIELDS,
        Timing::FIELDS,
        HostOverrides::FIELDS,
    ]
    .concat()
    {
        assert!(manual_keys.contains(&format!("{}:", field.replace('_', ""))), "{field}");
    }
    assert!(
        parse(&std::fs::read(repository("manifests/base/config.yaml")).unwrap())
            .unwrap()
            .policy("safe")
            .is_some()
    );
}

#[test]
fn a_trailing_separator_an_empty_policy_and_a_shared_anchor_are_fine() {
    assert_eq!(parse(format!("{CLEAN}---\n").as_bytes()), parse(CLEAN.as_bytes()));
    assert_eq!(
        parse(b"policies:\n  idle:\n").unwrap().policy("idle"),
        Some(&Policy::default())
    );
    let shared = "# caf\u{e9}\npolicies:\n  a: &base {'cool_down': 5m}\n  b: *base\n  c: {<<: *base, Attempts: 2}\n";
    let config = parse(shared.as_bytes()).unwrap();
    for name in ["a", "b", "c"] {
        assert_eq!(config.policies[name].cool_down.as_ref().unwrap().as_secs(), 300);
    }
    assert_eq!(config.policies["c"].attempts, Some(2));
}

#[test]
fn any_number_of_keys_may_be_spelt_another_way() {
    let policies: Vec<_> = (0..2000).map(|n| format!("  p{n}: {{cool_down: 5m}}\n")).collect();
    let config = parse(format!("policies:\n{}", policies.concat()).as_bytes()).unwrap();
    assert_eq!(
        config
            .policies
            .values()
            .filter(|policy| policy.cool_down.is_some())
            .count(),
        2000
    );
}

#[test]
fn aliases_that_expand_without_bound_are_refused() {
    let mut nested = vec!["a0: &a0 [x, x, x, x, x, x, x, x, x]".to_owned()];
    for level in 1..13 {
        nested.push(format!(
            "a{level}: &a{level} [{}]",
            format!("*a{},", level - 1).repeat(9)
        ));
    }
    let repeated = format!(
        "disk: {{keepImages: [&a {}, {}]}}",
        "x".repeat(100_000),
        "*a,".repeat(90)
    );
    for file in [nested.join("\n"), repeated] {
        let error = parse(file.as_bytes()).unwrap_err();
        assert!(error.contains("aliases expand to too much"), "{error}");
    }
}

#[test]
fn a_name_that_looks_like_a_number_or_a_boolean_stays_as_it_was_written() {
    let file = "# caf\u{e9}\ndisk:\n  keepImages: [1.10, &hex 0x1F, No, '007', *hex]\nhost: {unit: 1e3}\n";
    let config = parse(file.as_bytes()).unwrap();
    assert_eq!(config.disk.keep_images, ["1.10", "0x1F", "No", "007", "0x1F"]);
    assert_eq!(config.host.unit.unwrap(), "1e3");
}

#[test]
fn a_number_or_a_boolean_may_stand_in_quotes_but_may_not_be_left_out() {
    let config = parse(b"limits: {safe: '7', attempts: 1_000}\npolicies: {a: {allowDisruption: 'on'}}").unwrap();
    assert_eq!(config.limits.safe, 7);
    assert_eq!(config.limits.attempts, 1000);
    assert!(config.policies["a"].allow_disruption);
    assert_eq!(
        parse(b"limits:\n  safe:\n  attempts: 1\n").unwrap_err(),
        "line 2: this has to be a whole number from 0 to 255"
    );
    assert_eq!(
        parse(b"policies:\n  a:\n    allowDisruption: ''\n").unwrap_err(),
        "line 3: this has to be true or false"
    );
}
