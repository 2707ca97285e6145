//! The moments at which the work that repeats begins.
//!
//! Waking up with cold caches costs more than a glance or a probe does, so they all wake together.

use std::time::Duration;

use tokio::time::Instant;

pub struct Beat {
    began: Instant,
    /// Keeps agents that were started together apart.
    head_start: Duration,
}

impl Default for Beat {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            head_start: Duration::from_hours(1).mul_f64(fastrand::f64()),
        }
    }
}

impl Beat {
    /// The time to the next beat of this period that is at least half a period away.
    pub fn until_next(&self, period: Duration) -> Duration {
        let earliest = self.began.elapsed() + self.head_start + period / 2;
        let since_a_beat = earliest.as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
        (period / 2 + period).saturating_sub(Duration::from_nanos_u128(since_a_beat))
    }
}
