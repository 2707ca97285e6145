//! A token bucket.

use std::time::Duration;

/// Allows `burst` uses at once, and one more after each `refill`.
pub struct Allowance {
    burst: u32,
    refill: Duration,
    full_at: Duration,
}

impl Allowance {
    pub fn new(burst: u32, refill: Duration) -> Self {
        Self {
            burst,
            refill,
            full_at: Duration::ZERO,
        }
    }

    pub fn has_room(&self, now: Duration) -> bool {
        self.full_at + self.refill <= now + self.refill * self.burst
    }

    /// A use beyond the allowance leaves no debt.
    pub fn spend(&mut self, now: Duration) {
        if self.has_room(now) {
            self.full_at = self.full_at.max(now) + self.refill;
        }
    }
}
