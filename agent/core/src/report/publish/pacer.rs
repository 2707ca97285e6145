//! Decides when a node's full report or its past is stored anew.

use std::time::Duration;

use super::allowance::Allowance;
use crate::text::digest;

const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(15);

/// What would be stored, reduced to what is a reason to write.
#[derive(Debug, Clone, PartialEq)]
pub struct Essence {
    /// A change in this is written at once. Its source has to bound how often that can be.
    urgent: String,
    /// A change in this is written as often as the allowance lets it.
    other: String,
}

impl Essence {
    pub fn new(urgent: &str, other: &str) -> Self {
        Self {
            urgent: digest(urgent.as_bytes(), 16),
            other: digest(other.as_bytes(), 16),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Due {
    No,
    /// It has changed, and has to wait.
    Later,
    Now,
}

pub struct Pacer {
    last: Option<Essence>,
    next_heartbeat: Duration,
    not_before: Duration,
    allowance: Allowance,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            last: None,
            next_heartbeat: Duration::ZERO,
            not_before: Duration::ZERO,
            allowance: Allowance::new(BURST, REFILL),
        }
    }
}

impl Pacer {
    pub fn due(&self, essence: &Essence, now: Duration) -> Due {
        let last = self.last.as_ref().filter(|_| now < self.next_heartbeat);
        match last {
            Some(last) if last == essence => Due::No,
            _ if now < self.not_before => Due::Later,
            Some(last) if last.urgent == essence.urgent && !self.allowance.has_room(now) => Due::Later,
            _ => Due::Now,
        }
    }

    pub fn written(&mut self, essence: Essence, heartbeat: Duration, now: Duration) {
        self.last = Some(essence);
        self.next_heartbeat = now + heartbeat;
        self.allowance.spend(now);
    }

    pub fn until_heartbeat(&self, now: Duration) -> Duration {
        self.next_heartbeat.max(self.not_before).saturating_sub(now)
    }

    pub fn failed(&mut self, pause: Duration, now: Duration) {
        self.not_before = now + pause;
    }
}
