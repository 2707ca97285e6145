//! What release 0.1.0 wrote still opens whole, and what it printed is still printed. `data/0.1.0` has its files.

use std::collections::BTreeSet;

use nodetend::agent::metrics::Metrics;
use nodetend::checks::parse_config;
use nodetend::config::Config;
use nodetend::host::Root;
use nodetend::model::{Node, Snapshot, keys};
use nodetend::policy::assess;
use nodetend::report::publish::{Publisher, Summary};
use nodetend::store::{journal, memory};
use serde_json::{Value, json};

use crate::cli::nodetend;
use crate::fixture::{EXAMPLES, repository};

const RELEASED: &str = "agent/tests/data/0.1.0";

fn released(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("{RELEASED}/{name}"))).unwrap()
}

fn released_json(name: &str) -> Value {
    serde_json::from_str(&released(name)).unwrap()
}

fn released_snapshot(name: &str) -> Snapshot {
    serde_json::from_str(&released(&format!("snapshots/{name}.json"))).unwrap()
}

/// `new` has every field of `old`, with the same value. It may have more fields.
fn assert_keeps(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(fields) if new.is_object() => {
            for (name, value) in fields {
                assert!(new.get(name).is_some(), "{path}.{name} is gone");
                assert_keeps(value, &new[name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) if new.as_array().map(Vec::len) == Some(items.len()) => {
            for (index, item) in items.iter().enumerate() {
                assert_keeps(item, &new[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

/// `new` has every field of `old`, with the same type. Wording and the length of lists may differ.
fn assert_same_types(old: &Value, new: &Value, path: &str) {
    assert_eq!(
        std::mem::discriminant(old),
        std::mem::discriminant(new),
        "{path} was {old}, and is {new}"
    );
    if let Value::Object(fields) = old {
        for (name, value) in fields {
            // The commands that would allow a plan are left out while none would.
            if name != "allow" || new.get(name).is_some() {
                assert_same_types(value, &new[name], &format!("{path}.{name}"));
            }
        }
    }
    if let Some(item) = old.get(0) {
        assert_same_types(item, &new[0], &format!("{path}[0]"));
    }
}

/// A host that has only this file.
fn host_with(path: &str, content: &[u8]) -> (tempfile::TempDir, Root) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join(path.trim_start_matches('/'));
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, content).unwrap();
    let root = Root::new(dir.path());
    (dir, root)
}

#[test]
fn its_journal_opens_whole() {
    let stored = include_str!("../data/journal-1");
    let (_dir, root) = host_with("/var/lib/nodetend/journal", stored.as_bytes());
    let records: Value = serde_json::from_str(stored.split_once('\n').unwrap().1).unwrap();
    assert_keeps(&records, &json!(journal::read(&root).unwrap()), "journal");
}

#[test]
fn its_memory_opens_whole() {
    let (_dir, root) = host_with(memory::PATH, released("memory.json").as_bytes());
    assert_keeps(
        &released_json("memory.json"),
        &json!(memory::Memory::load(&root)),
        "memory",
    );
}

#[test]
fn its_snapshots_open_whole() {
    for name in EXAMPLES {
        let stored = released_json(&format!("snapshots/{name}.json"));
        assert_keeps(&stored, &json!(released_snapshot(name)), name);
    }
}

#[test]
fn its_config_means_the_same() {
    let mut embedded = released_json("config.json");
    let parsed = parse_config(released("config.yaml").as_bytes()).unwrap();
    assert_keeps(&embedded, &json!(parsed), "config");
    assert_eq!(serde_json::from_value::<Config>(embedded.clone()).unwrap(), parsed);
    embedded["policies"] = json!({});
    assert_keeps(&embedded, &json!(Config::default()), "defaults");
}

#[test]
fn a_new_key_that_is_set_stays_in_a_snapshot() {
    let config =
        parse_config(b"{limits: {canaryPeriod: 1h}, timing: {approval: 2h, outage: 3h, flapPeriod: 0s}}").unwrap();
    assert_eq!(serde_json::from_value::<Config>(json!(config)).unwrap(), config);
}

#[test]
fn a_snapshot_with_a_later_releases_config_opens() {
    let mut snapshot = released_json("snapshots/healthy.json");
    let config = &mut snapshot["config"];
    config["custom"] = json!({"raid": {"every": "1m"}});
    config["timing"]["later"] = json!("5s");
    config["checks"]["disabled"] = json!(["kernel.oom-kills"]);
    let window = json!({"from": "01:00", "to": "02:00", "zone": "UTC", "later": true});
    config["policies"] = json!({"workers": {"repair": ["kernel"], "taint": ["network"], "windows": [window]}});
    let (code, _, error) = nodetend(&["check", "--from", "-"], snapshot.to_string().as_bytes());
    assert_eq!(code, 0, "{error}");
}

#[test]
fn its_annotation_opens_whole_and_ours_has_its_fields() {
    let stored = released_json("annotation.json");
    let mut node = Node::default();
    node.annotations.insert(keys::REPORT.into(), stored.to_string());
    assert_keeps(&stored, &json!(Summary::on(&node).unwrap()), "annotation");

    let snapshot = released_snapshot("rejoined-node");
    let timing = &snapshot.config.timing;
    let decision = Publisher::default().decide(
        &node,
        &assess(&snapshot),
        Some("a mistake"),
        timing,
        std::time::Duration::ZERO,
    );
    let ours = json!(decision.update.unwrap().summary);
    assert_same_types(&stored, &ours, "annotation");
    assert_eq!(ours["schema"], stored["schema"]);
    // An upgraded agent does not announce again what the old one has.
    assert!(decision.notices.iter().all(|notice| notice.reason == "InvalidConfig"));
}

/// The item of a JSON list whose `key` is the same as `wanted`'s.
fn counterpart<'a>(list: &'a Value, wanted: &Value, key: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[key] == wanted[key]);
    assert!(found.is_some(), "nothing has the {key} {} any more", wanted[key]);
    found.unwrap()
}

#[test]
fn check_prints_every_field_that_it_printed_and_the_same_verdicts() {
    for name in EXAMPLES {
        let old = released_json(&format!("reports/{name}.json"));
        let path = format!("{RELEASED}/snapshots/{name}.json");
        let (code, printed, _) = nodetend(&["check", "--from", &path, "-o", "json"], b"");
        assert_eq!(code, i32::from(name != "healthy"), "{name}");
        let new: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(new["schema"], old["schema"]);
        assert_eq!(new["node"], old["node"]);
        for old_check in old["checks"].as_array().unwrap() {
            let path = format!("{name}: {}", old_check["id"]);
            let check = counterpart(&new["checks"], old_check, "id");
            assert_eq!(check["status"], old_check["status"], "{path}: {check}");
            assert_same_types(old_check, check, &path);
            for old_finding in old_check["findings"].as_array().unwrap() {
                let finding = counterpart(&check["findings"], old_finding, "subject");
                assert_same_types(old_finding, finding, &path);
                assert_eq!(finding["severity"], old_finding["severity"], "{path}");
                assert_eq!(finding["caused_by"], old_finding["caused_by"], "{path}");
                assert_eq!(finding["repair"]["grade"], old_finding["repair"]["grade"], "{path}");
            }
        }
    }
}

/// The `# TYPE` lines, and each series with its labels but without its value.
fn series(exposition: &str) -> BTreeSet<&str> {
    let mut series = BTreeSet::new();
    for line in exposition.lines() {
        if line.starts_with("# TYPE") {
            series.insert(line);
        } else if !line.starts_with('#') && !line.starts_with("nodetend_build_info") {
            series.insert(line.rsplit_once(' ').unwrap().0);
        }
    }
    series
}

#[test]
fn every_metric_keeps_its_name_type_and_labels() {
    let snapshot = released_snapshot("full-disk");
    let ours = Metrics::new().unwrap().render(&snapshot, &assess(&snapshot), true);
    let theirs = released("metrics.txt");
    let gone: Vec<_> = series(&theirs).difference(&series(&ours)).copied().collect();
    assert!(gone.is_empty(), "{gone:#?}");

    // The table also has the metrics that this snapshot does not give.
    let table = nodetend::agent::metric_names::reference_table();
    for row in released("metrics.md").lines() {
        let name_and_labels: String = row.split_inclusive('|').take(3).collect();
        assert!(table.contains(&name_and_labels), "{name_and_labels}");
    }
}

/// The flags and environment variables that a help text names.
fn flags(help: &str) -> BTreeSet<&str> {
    let words = help.split([' ', '\n', ',', '=']);
    words
        .filter(|word| word.starts_with('-') || word.starts_with("NODETEND_"))
        .collect()
}

#[test]
fn every_command_keeps_its_flags_and_environment_variables() {
    for command in [
        "check",
        "run",
        "explain",
        "snapshot",
        "history",
        "undo",
        "fleet",
        "completions",
        "man",
    ] {
        let (code, ours, _) = nodetend(&[command, "--help"], b"");
        assert_eq!(code, 0, "{command}");
        let theirs = released(&format!("help/{command}.txt"));
        let gone: Vec<_> = flags(&theirs).difference(&flags(&ours)).copied().collect();
        assert!(gone.is_empty(), "{command}: {gone:?}");
    }
}
