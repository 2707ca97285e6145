//! When a steadily filling disk will reach its threshold.

use std::time::Duration;

use super::gauge::Gauge;
use super::{file_advice, growth, trend};
use crate::model::{Category, Growth, Snapshot};
use crate::text::float;

/// The forecast window is cut into this many parts, and free space must have fallen from each to the next.
const PARTS: u32 = 6;

/// A build or a copy ends. So a fall is trusted to go on for only this many times as long as it has lasted.
const REACH: u32 = 30;
/// An Event is written once, so a finding waits until it can say what grows, or until the fall has lasted this long.
const UNNAMED_AFTER: Duration = Duration::from_mins(1);

pub struct Forecast {
    /// Until free space reaches the threshold.
    pub left: Duration,
    pub loss_per_second: f64,
    /// For how long space has been lost, at least.
    pub lasted: Duration,
    /// For how long of that it was lost with no long pause.
    even_for: Duration,
}

impl Forecast {
    fn new(gauge: &Gauge, loss_per_second: f64, lasted: Duration, even_for: Duration) -> Option<Self> {
        let headroom = float(gauge.available.saturating_sub(gauge.threshold));
        Some(Self {
            left: Duration::try_from_secs_f64(headroom / loss_per_second).ok()?,
            loss_per_second,
            lasted,
            even_for,
        })
    }

    /// What grows by a good part of the loss.
    pub fn cause<'a>(&self, gauge: &Gauge<'a>) -> Option<&'a Growth> {
        let fastest = *growth::all(gauge).first()?;
        (float(fastest.per_minute.get(gauge.resource)) / 60.0 >= self.loss_per_second / 4.0).then_some(fastest)
    }

    pub fn is_within_reach(&self) -> bool {
        self.left < self.lasted.max(trend::BELIEVED_AFTER) * REACH
    }

    /// Whether it looks like a pull: images grow, or a new node fills with something that has no name.
    pub fn is_passing(&self, snapshot: &Snapshot, gauge: &Gauge) -> bool {
        if self.lasted >= *snapshot.config.disk.forecast_window {
            return false;
        }
        match self.cause(gauge) {
            Some(cause) => matches!(
                cause.holder.category,
                Category::ImagesInUse | Category::ImagesUnused | Category::RuntimeLease | Category::RuntimeStore
            ),
            None => snapshot.starting_up(),
        }
    }
}

fn part_length(snapshot: &Snapshot) -> Duration {
    *snapshot.config.disk.forecast_window / PARTS
}

/// The most that was free in each part of the window, oldest first; `None` until each part has a sample.
fn peaks(snapshot: &Snapshot, gauge: &Gauge) -> Option<Vec<u64>> {
    let part = part_length(snapshot);
    let mut peaks = Vec::new();
    for index in (0..PARTS).rev() {
        let ages = part * index..part * (index + 1);
        let mut peak = if index == 0 { Some(gauge.available) } else { None };
        for (at, available) in &gauge.fs.samples {
            if ages.contains(&snapshot.age(*at)) {
                peak = peak.max(Some(available.get(gauge.resource)));
            }
        }
        peaks.push(peak?);
    }
    Some(peaks)
}

/// Whether the agent has watched for long enough to see a rapid fall.
pub fn has_samples(snapshot: &Snapshot, gauge: &Gauge) -> bool {
    let window = *snapshot.config.disk.forecast_window;
    let needed = trend::BELIEVED_AFTER.min(window / 2)..window;
    let mut samples = gauge.fs.samples.iter().chain(&gauge.fs.recent);
    samples.any(|(at, _)| needed.contains(&snapshot.age(*at))) || believed(gauge).is_some()
}

/// From `disk.forecastWindow`.
fn slow(snapshot: &Snapshot, gauge: &Gauge) -> Option<Forecast> {
    let mut losses = Vec::new();
    for pair in peaks(snapshot, gauge)?.windows(2) {
        if pair[1] >= pair[0] {
            return None;
        }
        losses.push(pair[0] - pair[1]);
    }
    // The second slowest, so that neither a burst nor one lull sets the rate.
    losses.sort_unstable();
    let loss_per_second = float(losses[1]) / part_length(snapshot).as_secs_f64();
    let window = *snapshot.config.disk.forecast_window;
    Forecast::new(gauge, loss_per_second, window, window)
}

/// From the last seconds or minutes, however briefly the fall has lasted.
pub fn rapid(gauge: &Gauge) -> Option<Forecast> {
    let trend = trend::of(&gauge.fs.recent, gauge.resource, gauge.capacity)?;
    Forecast::new(gauge, trend.loss_per_second, trend.lasted, trend.even_for)
}

fn believed(gauge: &Gauge) -> Option<Forecast> {
    rapid(gauge).filter(|forecast| forecast.lasted >= trend::BELIEVED_AFTER)
}

/// `None` unless free space falls steadily.
pub fn estimate(snapshot: &Snapshot, gauge: &Gauge) -> Option<Forecast> {
    believed(gauge).or_else(|| slow(snapshot, gauge))
}

/// A rapid fall that is no mere burst, as far as can be told.
fn alarming(gauge: &Gauge) -> Option<Forecast> {
    let forecast = believed(gauge)?;
    let is_alarming = match forecast.cause(gauge) {
        Some(cause) => forecast.is_within_reach() || is_unrotated_log(cause),
        None => forecast.left < UNNAMED_AFTER * 2 || is_even_for_long(&forecast),
    };
    is_alarming.then_some(forecast)
}

/// A pull can end before it is seen, so without a cause only the time in which space was lost evenly counts.
fn is_even_for_long(forecast: &Forecast) -> bool {
    forecast.even_for >= UNNAMED_AFTER && forecast.left < forecast.even_for * REACH
}

/// Such a log has no end of its own. One that is rotated in time never holds much of what was written.
fn is_unrotated_log(growth: &Growth) -> bool {
    file_advice::is_log(&growth.holder) && growth.holder.size.bytes >= growth.per_minute.bytes / 3
}

/// The forecast, if the threshold lies ahead and within `disk.forecastHorizon`.
pub fn due(snapshot: &Snapshot, gauge: &Gauge) -> Option<Forecast> {
    if gauge.breached() {
        return None;
    }
    let is_near = |forecast: &Forecast| forecast.left < *snapshot.config.disk.forecast_horizon;
    let slow = slow(snapshot, gauge).filter(is_near);
    match alarming(gauge).filter(is_near) {
        // A pull must not hide what has gone on for an hour.
        Some(rapid) if slow.is_none() || !rapid.is_passing(snapshot, gauge) => Some(rapid),
        _ => slow,
    }
}
