use std::sync::Arc;

use nodetend::agent::metrics::Metrics;
use nodetend::checks::{Entry, Registry, parse_config};
use nodetend::config;
use nodetend::model::{Finding, Severity, Status};
use nodetend::report::full::FullReport;
use nodetend::report::publish::conditions;
use nodetend::report::{explain, text};

use crate::fixture::Case;

fn raid_check(id: &str) -> Entry {
    let array = String::from("md0");
    Entry {
        id: id.to_owned().into(),
        title: format!("The array {array} is degraded").into(),
        symptom: "Writes are slow.".into(),
        cause: "A disk has failed.".into(),
        fix: "Replace the disk.".into(),
        repair: None,
        explained_by: Vec::new(),
        run: Arc::new(move |_| {
            let summary = format!("{array} has lost a disk");
            Ok(vec![Finding::new(Severity::Critical, &array, summary)])
        }),
    }
}

#[test]
fn a_check_registered_at_run_time_reaches_every_output() {
    let snapshot = Case::healthy().0;
    let mut registry = Registry::new(&snapshot.config);
    assert!(registry.scope("custom").is_err());
    registry.register(raid_check("custom.raid")).unwrap();
    let report = registry.run(&snapshot);

    let page = anstream::adapter::strip_str(&text::render(&FullReport::of(report.clone(), &snapshot))).to_string();
    assert!(page.contains("critical  custom.raid\n  md0 has lost a disk"), "{page}");
    assert!(page.contains("custom    1 fail"), "{page}");

    let metrics = Metrics::new().unwrap().render(&snapshot, &report, true);
    assert!(metrics.contains(r#"nodetend_check_status{check="custom.raid",status="fail"} 1"#));

    let condition = conditions(&report).pop().unwrap();
    assert_eq!(condition.kind, "NodetendCustomProblem");
    assert_eq!(condition.status, "True");
    assert_eq!(condition.reason, "CustomRaid");

    let scope = registry.scope("Custom").unwrap();
    assert!(explain::render(&registry, Some(&scope)).contains("A disk has failed."));
    assert!(registry.scope("custom.riad").unwrap_err().contains("`custom.raid`?"));
}

#[test]
fn the_config_can_name_and_disable_such_a_check() {
    let file = b"checks: {disabled: [custom.raid]}";
    assert!(parse_config(file).is_err());
    let mut registry = Registry::new(&config::parse(file, &["custom.raid"]).unwrap());
    registry.register(raid_check("custom.raid")).unwrap();
    let report = registry.run(&Case::healthy().0);
    assert_eq!(report.check("custom.raid").unwrap().status, Status::Skipped);
}

#[test]
fn an_id_that_is_taken_or_not_plain_is_refused() {
    for id in [
        "network.mtu",
        "raid",
        "custom.",
        ".raid",
        "all.raid",
        "custom.Raid",
        "custom.a\"b",
    ] {
        assert!(Registry::built_in().register(raid_check(id)).is_err(), "{id}");
    }
}

#[test]
fn no_two_built_in_checks_share_an_id() {
    let registry = Registry::built_in();
    let distinct: std::collections::HashSet<_> = registry.ids().into_iter().collect();
    assert_eq!(distinct.len(), registry.entries().len());
}
