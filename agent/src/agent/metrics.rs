//! The text of `/metrics`, rendered after each evaluation so that a scrape touches nothing.

use std::sync::Mutex;

use jiff::Timestamp;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};

use super::metric_names::{CUSTOM_LOSSES, CUSTOM_MATCHES, Definition, GAUGES, KERNEL_REPORTS, OCCURRENCES, REPAIRS};
use super::verdict_metrics::VerdictMetrics;
use crate::facts::network::leases;
use crate::facts::network::paths::Judged;
use crate::facts::occurrences::KUBELET_RESTART;
use crate::facts::{capacity, disk};
use crate::model::{CheckResult, Fault, Outcome, Record, Report, Resource, Snapshot};
use crate::report::publish::Novelty;
use crate::sync::lock;
use crate::text::float;

pub struct Metrics {
    registry: Registry,
    gauges: Vec<(&'static str, GaugeVec)>,
    repairs: IntCounterVec,
    occurrences: IntCounterVec,
    kernel_reports: IntCounterVec,
    counted: Mutex<Counted>,
    custom_lines: [IntCounterVec; 2],
    verdicts: Mutex<VerdictMetrics>,
}

#[derive(Default)]
struct Counted {
    /// The time of the first snapshot. What happened before it was the previous agent's to count.
    since: Option<Timestamp>,
    novelty: Novelty,
}

fn counter(registry: &Registry, (name, labels, help): Definition) -> prometheus::Result<IntCounterVec> {
    let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
    registry.register(Box::new(counter.clone()))?;
    Ok(counter)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("nodetend".into()), None)?;
        let repairs = counter(&registry, REPAIRS)?;
        let occurrences = counter(&registry, OCCURRENCES)?;
        // Starting at zero lets `increase` see the first one.
        occurrences.with_label_values(&[KUBELET_RESTART]).reset();
        let kernel_reports = counter(&registry, KERNEL_REPORTS)?;
        let mut gauges = Vec::new();
        for &(name, labels, help) in GAUGES {
            let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(gauge.clone()))?;
            gauges.push((name, gauge));
        }
        Ok(Self {
            custom_lines: [counter(&registry, CUSTOM_MATCHES)?, counter(&registry, CUSTOM_LOSSES)?],
            verdicts: Mutex::default(),
            registry,
            gauges,
            repairs,
            occurrences,
            kernel_reports,
            counted: Mutex::default(),
        })
    }

    pub fn count_repair(&self, record: &Record) {
        if let Some(outcome) = record.outcome {
            self.repairs
                .with_label_values(&[record.plan.check(), outcome.name()])
                .inc();
        }
    }

    fn add(&self, name: &str, labels: &[&str], value: impl TryInto<u64>) {
        let Some((_, gauge)) = self.gauges.iter().find(|(known, _)| *known == name) else {
            return;
        };
        gauge
            .with_label_values(labels)
            .add(float(value.try_into().unwrap_or(0)));
    }

    pub fn render(&self, snapshot: &Snapshot, report: &Report, config_valid: bool) -> String {
        for (_, gauge) in &self.gauges {
            gauge.reset();
        }
        super::custom_metrics::set(&self.custom_lines, snapshot);
        self.add("build_info", &[env!("CARGO_PKG_VERSION")], 1);
        self.add("config_valid", &[], config_valid);
        self.add("permission_errors", &[], report.permission_errors.len());
        self.add("last_look_timestamp_seconds", &[], snapshot.taken_at.as_second());
        let mut records = snapshot.history.seen().into_iter().flatten();
        self.add("repair_running", &[], records.any(|record| record.outcome.is_none()));
        self.add(
            "tainted",
            &[],
            snapshot.node.seen().is_some_and(|node| node.own_taint().is_some()),
        );
        for check in &report.checks {
            self.check(check);
        }
        self.count_occurrences(report, snapshot.taken_at);
        self.count_kernel_reports(snapshot);
        self.disks(snapshot);
        self.capacity(snapshot);
        self.traffic(snapshot);
        let figures = TextEncoder::new().encode_to_string(&self.registry.gather());
        [lock(&self.verdicts).text(report), &figures.unwrap_or_default()].concat()
    }

    fn check(&self, check: &CheckResult) {
        let (silenced, heard): (Vec<_>, Vec<_>) = check.findings.iter().partition(|finding| finding.silenced.is_some());
        if !silenced.is_empty() {
            self.add("silenced_findings", &[&check.id], silenced.len());
        }
        if !check.repairable {
            return;
        }
        // Starting at zero lets `increase` see the first repair.
        for outcome in Outcome::ALL {
            self.repairs.with_label_values(&[&check.id, outcome.name()]).inc_by(0);
        }
        let repairs = heard.iter().filter_map(|finding| finding.repair.as_ref());
        let withheld = repairs.filter(|repair| repair.withheld.is_some());
        self.add("repairs_withheld", &[&check.id], withheld.count());
    }

    fn count_occurrences(&self, report: &Report, taken_at: Timestamp) {
        let mut counted = lock(&self.counted);
        let since = *counted.since.get_or_insert(taken_at);
        for occurrence in counted.novelty.new_among(&report.occurrences) {
            if occurrence.at >= since {
                self.occurrences.with_label_values(&[&occurrence.kind]).inc();
            }
        }
    }

    fn count_kernel_reports(&self, snapshot: &Snapshot) {
        let Some(kernel) = snapshot.kernel.seen() else { return };
        for kind in Fault::NAMES {
            let counter = self.kernel_reports.with_label_values(&[kind]);
            let total = kernel.log.totals.get(kind).copied().unwrap_or(0);
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }

    fn disks(&self, snapshot: &Snapshot) {
        for gauge in disk::gauges(snapshot).unwrap_or_default() {
            let unit = Resource::name(gauge.resource);
            for role in &gauge.fs.roles {
                for (figure, value) in [
                    ("capacity", gauge.capacity),
                    ("available", gauge.available),
                    ("threshold", gauge.threshold),
                ] {
                    self.add(&format!("filesystem_{figure}_{unit}"), &[role], value);
                }
                for entry in gauge.holders() {
                    self.add(
                        &format!("filesystem_usage_{unit}"),
                        &[role, entry.label()],
                        entry.size.get(gauge.resource),
                    );
                }
                if gauge.resource == Resource::Bytes {
                    for (namespace, bytes) in disk::namespaces::usage(snapshot, gauge.fs) {
                        self.add("filesystem_namespace_usage_bytes", &[role, namespace], bytes);
                    }
                    for (namespace, rate) in disk::namespaces::growth(snapshot, gauge.fs) {
                        self.add("filesystem_namespace_growth_bytes_per_second", &[role, namespace], rate);
                    }
                }
                if let Some(forecast) = disk::forecast::estimate(snapshot, &gauge) {
                    self.add(
                        "filesystem_threshold_eta_seconds",
                        &[role, unit],
                        forecast.left.as_secs(),
                    );
                }
            }
        }
        if let Some(runtime) = snapshot.runtime.seen() {
            let unused = runtime.unused_images();
            let all = runtime.image_bytes();
            let idle = runtime.unused_image_bytes();
            for (state, count, bytes) in [
                ("in_use", runtime.images.len() - unused.len(), all - idle),
                ("unused", unused.len(), idle),
            ] {
                self.add("images", &[state], count);
                self.add("images_bytes", &[state], bytes);
            }
        }
    }

    fn traffic(&self, snapshot: &Snapshot) {
        if let Some(paths) = snapshot.paths.seen() {
            let Judged { flowing, lost, excused } = Judged::of(snapshot, paths);
            for (state, peers) in [("reached", flowing), ("lost", lost), ("excused", excused)] {
                self.add("probed_peers", &[state], peers.len());
            }
        }
        if let Some(tables) = snapshot.kernel_tables.seen() {
            for table in tables
                .neighbours
                .seen()
                .into_iter()
                .flatten()
                .chain(tables.conntrack.seen())
            {
                self.add("kernel_table_entries", &[&table.key], table.entries);
                self.add("kernel_table_limit", &[&table.key], table.limit);
            }
        }
    }

    fn capacity(&self, snapshot: &Snapshot) {
        if let Ok(slots) = capacity::Slots::of(snapshot) {
            for (state, value) in [
                ("limit", slots.limit),
                ("taken", slots.taken),
                ("daemon_sets", slots.by_daemon_sets),
            ] {
                self.add("pod_slots", &[state], value);
            }
        }
        if let Ok(leases::Pool { usable, free }) = leases::pool(snapshot) {
            self.add("pod_addresses", &["usable"], usable);
            self.add("pod_addresses", &["free"], free);
        }
        if let Ok(leaked) = leases::leaked(snapshot) {
            self.add("pod_addresses", &["leaked"], leaked.len());
        }
    }
}
