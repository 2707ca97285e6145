//! node-problem-detector's metrics, and its two HTTP ports.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use serde_json::json;

use super::desk::{SharedDesk, conditions};
use crate::sync::lock;

pub fn metrics(desks: &[SharedDesk]) -> String {
    render(desks).unwrap_or_default()
}

fn render(desks: &[SharedDesk]) -> prometheus::Result<String> {
    let counter = |name: &str, help: &str, label: &str| IntCounterVec::new(Opts::new(name, help), &[label]);
    let problems = counter(
        "problem_counter",
        "How often a monitor's rule has found a problem.",
        "reason",
    )?;
    let lost = counter(
        "nodetend_monitor_lost_lines_total",
        "Lines that a monitor's log dropped before they were read.",
        "source",
    )?;
    let gauge = Opts::new("problem_gauge", "1 while the condition is true for this reason.");
    let gauge = IntGaugeVec::new(gauge, &["reason", "type"])?;
    let mut is_true = BTreeMap::<_, bool>::new();
    for desk in desks {
        let desk = &lock(desk).tally;
        lost.with_label_values(&[&desk.monitor.source]).inc_by(desk.lost_lines);
        if !desk.monitor.has_metrics {
            continue;
        }
        for (reason, count) in &desk.board.counts {
            problems.with_label_values(&[reason]).inc_by(*count);
        }
        for (kind, reason, value) in desk.board.gauges(&desk.monitor) {
            *is_true.entry([reason.to_owned(), kind.to_owned()]).or_default() |= value;
        }
    }
    for (labels, value) in is_true {
        gauge.with_label_values(&labels).set(value.into());
    }
    let registry = Registry::new();
    registry.register(Box::new(problems))?;
    registry.register(Box::new(gauge))?;
    registry.register(Box::new(lost))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

pub fn metrics_port(desks: Arc<[SharedDesk]>) -> Router {
    let answer = move || std::future::ready(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics(&desks)));
    Router::new().route("/metrics", get(answer))
}

pub fn status_port(desks: Arc<[SharedDesk]>) -> Router {
    let answer = move || {
        std::future::ready((
            [(CONTENT_TYPE, "application/json")],
            json!(conditions(&desks)).to_string(),
        ))
    };
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/conditions", get(answer))
}
