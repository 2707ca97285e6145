use crate::checks::{Check, Verdict};
use crate::facts::disk::forecast::{self, Forecast};
use crate::facts::disk::{Gauge, advice, gauges, growth};
use crate::model::{Amount, Finding, Severity, Snapshot, skipped};
use crate::text::{duration, float};

pub const CHECK: Check = Check {
    id: "disk.forecast",
    title: "A disk is filling steadily towards the eviction threshold",
    symptom: "None yet.",
    cause: "Free space has fallen steadily, for half a minute or for all of `disk.forecastWindow`, and at that rate reaches the \
            threshold within `disk.forecastHorizon`. The finding names what grows, and the unit or pod that writes it. It is \
            only information while images are being pulled, or while unused images, which the kubelet removes first, would \
            last beyond the horizon.",
    fix: "Stop the writer that the finding names, and free what it wrote.",
    repair: None,
    explained_by: &["disk.pressure"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let gauges = gauges(snapshot)?;
    if !gauges.iter().any(|gauge| forecast::has_samples(snapshot, gauge)) {
        return skipped("a forecast needs an agent that has run for half a minute");
    }
    let mut findings = Vec::new();
    for gauge in &gauges {
        if let Some(forecast) = forecast::due(snapshot, gauge) {
            findings.push(filling(snapshot, gauge, &forecast));
        }
    }
    Ok(findings)
}

fn severity(snapshot: &Snapshot, gauge: &Gauge, forecast: &Forecast) -> Severity {
    let image_cache_lasts = float(gauge.image_cache(snapshot)) / forecast.loss_per_second;
    let until_evictions = forecast.left.as_secs_f64() + image_cache_lasts;
    if forecast.is_passing(snapshot, gauge) || until_evictions >= snapshot.config.disk.forecast_horizon.as_secs_f64() {
        return Severity::Info;
    }
    Severity::Warning
}

fn filling(snapshot: &Snapshot, gauge: &Gauge, forecast: &Forecast) -> Finding {
    let end = if gauge.rule.is_some() {
        "reaches the kubelet's eviction threshold"
    } else {
        "is full"
    };
    let cause = forecast.cause(gauge);
    let (blame, fixes) = match cause {
        Some(cause) => (
            format!("what grows is {}", growth::describe_growth(snapshot, gauge, cause)),
            advice::for_growth(snapshot, gauge, cause),
        ),
        None => ("no one thing has been seen to grow that fast".into(), Vec::new()),
    };
    let summary = format!(
        "{} loses {} and {end} in about {}; {blame}",
        gauge.fs.mount_point,
        gauge.show_rate(Amount::Percent(forecast.loss_per_second * 100.0).of(60)),
        duration(forecast.left),
    );
    let finding = Finding::new(severity(snapshot, gauge, forecast), gauge.subject(), summary)
        .with("seconds_left", forecast.left.as_secs())
        .with("threshold", &gauge.rule)
        .with("growing", growth::evidence(snapshot, gauge, cause));
    if fixes.is_empty() || !finding.is_problem() {
        return finding.fix("nodetend check --only disk --usage  # shows what fills the disk");
    }
    finding.fixes(fixes)
}
