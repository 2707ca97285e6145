//! Whether free space has fallen steadily in the last seconds or minutes.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Resource, Size, age};
use crate::text::float;

/// The spans that are tried, in seconds. The first only starts the search for what grows.
const SPANS: [u64; 5] = [15, 30, 60, 120, 300];
/// The shortest fall that is reported.
pub const BELIEVED_AFTER: Duration = Duration::from_secs(SPANS[1]);
/// How long readings are of use.
pub const MEMORY: Duration = Duration::from_secs(330);
/// A slower loss, as a part of the capacity, is left to the forecast from `disk.forecastWindow`.
const SLOWEST_IN_AN_HOUR: f64 = 0.03;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Trend {
    pub loss_per_second: f64,
    pub lasted: Duration,
    /// The longest span in which the fall had no long pause. Three bursts make a steady fall, but not an even one.
    pub even_for: Duration,
}

/// Whether a loss is fast enough to be judged from minutes.
pub fn is_rapid(loss_per_second: f64, capacity: u64) -> bool {
    loss_per_second > 0.0 && loss_per_second * 3600.0 >= float(capacity) * SLOWEST_IN_AN_HOUR
}

/// `readings` are of the available space, oldest first. `None` unless the fall is rapid and still goes on.
pub fn of(readings: &[(Timestamp, Size)], resource: Resource, capacity: u64) -> Option<Trend> {
    let readings = Readings { readings, resource };
    let mut trend: Option<Trend> = None;
    for span in SPANS.map(Duration::from_secs) {
        let Some(rate) = readings.steady_loss(span).filter(|rate| is_rapid(*rate, capacity)) else {
            continue;
        };
        // The shortest span that is believed has the present rate.
        let believed = trend.filter(|shorter| shorter.lasted >= BELIEVED_AFTER);
        let even_for = if readings.is_even(span, rate) {
            span
        } else {
            trend.map_or_default(|shorter| shorter.even_for)
        };
        trend = Some(Trend {
            loss_per_second: believed.map_or(rate, |shorter| shorter.loss_per_second),
            lasted: span,
            even_for,
        });
    }
    trend
}

struct Readings<'a> {
    readings: &'a [(Timestamp, Size)],
    resource: Resource,
}

impl Readings<'_> {
    /// The middle rate of the span's three parts, so that one burst does not set it.
    fn steady_loss(&self, span: Duration) -> Option<f64> {
        let third = span / 3;
        let mut rates = Vec::new();
        for part in 0..3 {
            rates.push(self.loss(third * (part + 1), third * part)?);
        }
        // A long span must not keep a fall alive that has ended.
        let lately = self.loss((span / 4).clamp(BELIEVED_AFTER / 3, BELIEVED_AFTER), Duration::ZERO)?;
        let slowest = rates.iter().copied().fold(f64::MAX, f64::min);
        let fastest = rates.iter().copied().fold(f64::MIN, f64::max);
        let middle = rates.iter().sum::<f64>() - slowest - fastest;
        (slowest > 0.0 && slowest.min(lately) >= middle / 4.0).then_some(middle)
    }

    /// Whether all but one of the span's six parts lost a good share of `rate`.
    fn is_even(&self, span: Duration, rate: f64) -> bool {
        let sixth = span / 6;
        let losses = (0..6).filter_map(|part| self.loss(sixth * (part + 1), sixth * part));
        losses.filter(|loss| *loss < rate / 4.0).count() <= 1
    }

    /// The loss in a second, between the readings of about these ages.
    fn loss(&self, older: Duration, newer: Duration) -> Option<f64> {
        let (began, before) = self.aged(older)?;
        let (ended, after) = self.aged(newer)?;
        let seconds = age(ended, began).as_secs_f64();
        (seconds > 0.0).then(|| (float(before) - float(after)) / seconds)
    }

    /// The last reading that is this much older than the newest, give or take a timer's jitter.
    fn aged(&self, wanted: Duration) -> Option<(Timestamp, u64)> {
        let (newest, _) = self.readings.last()?;
        let least = wanted.saturating_sub(Duration::from_millis(500));
        let (at, available) = self.readings.iter().rfind(|(at, _)| age(*newest, *at) >= least)?;
        Some((*at, available.get(self.resource)))
    }
}
