//! The parts of the manual that come from the code. `make docs` rewrites them.

use nodetend::agent::metric_names;
use nodetend::report::explain;

use crate::fixture::repository;

#[track_caller]
fn assert_current(path: &str, wanted: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repository(path), wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(repository(path)).is_ok_and(|found| found == wanted),
        "{path} is stale; run `make docs`"
    );
}

#[test]
fn every_check_has_a_current_page_and_no_page_is_left_over() {
    let registry = nodetend::checks::Registry::built_in();
    let pages = explain::reference_pages(&registry);
    for (name, page) in &pages {
        assert_current(&format!("docs/checks/{name}"), page);
    }
    assert_eq!(
        std::fs::read_dir(repository("docs/checks")).unwrap().count(),
        pages.len()
    );
    assert!(
        registry
            .entries()
            .iter()
            .flat_map(|check| &check.explained_by)
            .all(|id| registry.get(id).is_some())
    );
}

#[test]
fn the_operators_rules_are_the_plain_ones() {
    let plain = std::fs::read_to_string(repository("manifests/monitoring/alerts.yaml")).unwrap();
    let head = "# Generated from monitoring/alerts.yaml by `make docs`.\napiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\n\
                metadata:\n  name: nodetend\n  namespace: nodetend\nspec:";
    let lines: Vec<_> = [head].into_iter().chain(plain.lines()).collect();
    assert_current(
        "manifests/components/prometheus-operator/rules.yaml",
        &(lines.join("\n  ") + "\n"),
    );
}

/// Replaces what stands between two marks in a page.
fn splice(path: &str, start: &str, end: &str, content: &str) {
    let page = std::fs::read_to_string(repository(path)).unwrap();
    let (before, rest) = page.split_once(start).unwrap();
    assert_current(
        path,
        &format!("{before}{start}{content}{end}{}", rest.split_once(end).unwrap().1),
    );
}

#[test]
fn the_table_of_metrics_is_current() {
    splice(
        "docs/metrics.md",
        "<!-- generated -->\n",
        "<!-- end -->",
        &metric_names::reference_table(),
    );
}

#[test]
fn the_readme_shows_real_output() {
    let output = crate::cli::nodetend(
        &["check", "--from", "examples/rejoined-node.json", "--only", "network"],
        b"",
    )
    .1;
    splice("README.md", "```text\n", "```", &output);
}
