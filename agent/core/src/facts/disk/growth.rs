//! What keeps growing on a disk.

use std::cmp::Reverse;

use super::gauge::Gauge;
use super::holders::{describe, describe_user};
use crate::model::{Category, FileUser, Growth, Snapshot};
use crate::sort;
use crate::text::list;

/// The fastest first.
pub fn all<'a>(gauge: &Gauge<'a>) -> Vec<&'a Growth> {
    let mut growing: Vec<_> = gauge.fs.growth.iter().collect();
    growing.retain(|growth| growth.per_minute.get(gauge.resource) > 0);
    sort::by_key(&mut growing, |growth| Reverse(growth.per_minute.get(gauge.resource)));
    growing
}

/// The fastest, if it would outgrow the largest use within `disk.forecastHorizon`. Something always grows a little.
pub fn dominant<'a>(snapshot: &Snapshot, gauge: &Gauge<'a>) -> Option<&'a Growth> {
    let fastest = *all(gauge).first()?;
    let minutes = snapshot.config.disk.forecast_horizon.as_secs() / 60;
    let gain = fastest.per_minute.get(gauge.resource).saturating_mul(minutes);
    let largest = gauge.holders().first().map(|entry| entry.size.get(gauge.resource));
    let to_outgrow = largest.unwrap_or(gauge.fs.used.get(gauge.resource));
    (fastest.holder.size.get(gauge.resource).saturating_add(gain) >= to_outgrow).then_some(fastest)
}

/// Those who have it open for writing. A pod's log or the journal is written on behalf of others.
pub fn writers(growth: &Growth) -> Vec<&FileUser> {
    if growth.holder.pod_uid.is_some() || growth.holder.category == Category::Journal {
        return Vec::new();
    }
    growth.holder.users.iter().filter(|user| user.writes).collect()
}

/// Such as "/var/log/app.log (80.0 MiB), by 5.0 MiB a second, written by app.service".
pub fn describe_growth(snapshot: &Snapshot, gauge: &Gauge, growth: &Growth) -> String {
    let writers = writers(growth);
    let by = match &growth.likely_writer {
        _ if !writers.is_empty() => {
            let names = writers.iter().map(|user| describe_user(snapshot, user));
            format!(", written by {}", list(names))
        }
        Some(user) => format!(", probably written by {}", describe_user(snapshot, user)),
        None => String::new(),
    };
    format!(
        "{} ({}), by {}{by}",
        describe(snapshot, &growth.holder),
        gauge.show(growth.holder.size.get(gauge.resource)),
        gauge.show_rate(growth.per_minute.get(gauge.resource))
    )
}

/// The fastest few in words, apart from the one that the summary has named.
pub fn evidence(snapshot: &Snapshot, gauge: &Gauge, named: Option<&Growth>) -> Option<Vec<String>> {
    let others = all(gauge).into_iter().filter(|growth| Some(*growth) != named).take(3);
    let lines: Vec<_> = others.map(|growth| describe_growth(snapshot, gauge, growth)).collect();
    (!lines.is_empty()).then_some(lines)
}
