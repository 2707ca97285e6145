//! The whole report and every plan of each example, so that a change to any of them shows in a diff.
//!
//! After a change that you meant, run `make docs`, or these tests with `UPDATE_EXPECT=1`, and read the diff of
//! `data/golden`.

use expect_test::expect_file;
use nodetend::model::Snapshot;

use crate::cli::nodetend;
use crate::fixture::{EXAMPLES, repository};

fn assert_golden(name: &str, actual: &str) {
    expect_file![repository(&format!("agent/tests/data/golden/{name}"))].assert_eq(actual);
}

#[test]
fn the_reports_of_the_examples_are_unchanged() {
    for name in EXAMPLES {
        let path = format!("examples/{name}.json");
        assert_golden(&format!("{name}.txt"), &nodetend(&["check", "--from", &path], b"").1);
        let json = nodetend(&["check", "--from", &path, "--output", "json"], b"").1;
        assert_golden(&format!("{name}.json"), &json);
    }
}

#[test]
fn the_plans_of_the_examples_are_unchanged() {
    let mut plans = serde_json::Map::new();
    for name in EXAMPLES {
        let stored = std::fs::read(repository(&format!("examples/{name}.json"))).unwrap();
        let snapshot: Snapshot = serde_json::from_slice(&stored).unwrap();
        let report = nodetend::policy::assess(&snapshot);
        plans.insert(name.into(), serde_json::json!(report.plans().collect::<Vec<_>>()));
    }
    assert_golden("plans.json", &(serde_json::to_string_pretty(&plans).unwrap() + "\n"));
}
