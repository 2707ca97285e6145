//! A real Prometheus that scrapes the lab with the shipped config, alerts and dashboard.

use std::fmt::Write;

use nodetend_lab::{Lab, cache, http_get, repository, until};
use serde_json::Value;

pub const KERNEL_REPORTS: &str = "nodetend_kernel_reports_total";

/// It scrapes each second, and no alert waits.
pub fn start(lab: &Lab) {
    let script = r#"sed 's/for: .*/for: 0s/; s/\[2m]/[2s]/; s/offset 2m/offset 2s/' alerts.yaml >~/alerts.yaml
        sed "1s/.*/global: {scrape_interval: 1s, evaluation_interval: 1s}/; s|^ *- role: pod|&\n        kubeconfig_file: $KUBECONFIG|" prometheus.yaml >~/prometheus.yaml
        setsid -f prometheus --config.file ~/prometheus.yaml --storage.tsdb.path ~/tsdb --web.listen-address 127.0.0.1:9090 &>~/prometheus.log"#;
    lab.sh(&format!(
        "cd {}/manifests/monitoring; export HOME={}/run; {script}",
        repository().display(),
        cache().display()
    ));
}

pub fn query(expression: &str) -> Vec<Value> {
    let encoded = expression.bytes().fold(String::new(), |mut text, byte| {
        write!(text, "%{byte:02X}").unwrap();
        text
    });
    let answer: Value = http_get("127.0.0.1:9090", &format!("/api/v1/query?query={encoded}"))
        .and_then(|body| serde_json::from_str(&body).ok())
        .unwrap_or_default();
    answer["data"]["result"].as_array().cloned().unwrap_or_default()
}

/// Until each of the dashboard's queries that is wanted returns data.
pub fn wait_for_panels(is_wanted: impl Fn(&str) -> bool) {
    let dashboard: Value = serde_json::from_str(include_str!("../../manifests/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut expressions: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    expressions.retain(|expression| is_wanted(expression));
    assert!(!expressions.is_empty(), "the dashboard has no such query");
    for expression in expressions {
        let expression = expression.replace("$node", ".*");
        until(&format!("{expression} returns data"), || !query(&expression).is_empty());
    }
}
