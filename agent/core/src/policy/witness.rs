//! Tells a node that has fallen silent from an outage of the API, in which every node is silent.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Fleet;

/// How one version of a slot's Lease has been seen, on this agent's own steady clock.
#[derive(Debug, Clone, Copy)]
struct Sighting {
    first_at: Duration,
    /// The first reading at which a whole period had passed.
    stalled_at: Option<Duration>,
    confirmed: bool,
}

/// Remembers the slots that an agent saw while it waited for one.
#[derive(Debug, Clone, Default)]
pub struct Witness {
    by_version: HashMap<String, Sighting>,
}

impl Witness {
    pub fn saw(&mut self, fleet: &Fleet, uptime: Duration) {
        let mut earlier = std::mem::take(&mut self.by_version);
        for (lease, work) in fleet.running() {
            let new = Sighting {
                first_at: uptime,
                stalled_at: None,
                confirmed: false,
            };
            let mut sighting = earlier.remove(&lease.version).unwrap_or(new);
            if uptime > sighting.first_at + work.period {
                // The API may have been away between two readings, so the holder gets time for a few more renewals.
                let stalled_at = *sighting.stalled_at.get_or_insert(uptime);
                sighting.confirmed = uptime >= stalled_at + work.period / 2;
            }
            self.by_version.insert(lease.version.clone(), sighting);
        }
    }

    /// While the API is away nobody can renew, so what was seen before says nothing.
    pub fn lost_the_api(&mut self) {
        self.by_version.clear();
    }

    /// The versions of the slots that have not been renewed for a whole period.
    pub fn stalled(&self) -> HashSet<String> {
        let stalled = self
            .by_version
            .iter()
            .filter(|(_, sighting)| sighting.stalled_at.is_some());
        stalled.map(|(version, _)| version.clone()).collect()
    }

    /// Whether the holder of this version stayed silent while the API was provably there to hear it.
    pub fn confirms(&self, version: &str) -> bool {
        self.by_version.get(version).is_some_and(|sighting| sighting.confirmed)
    }
}
