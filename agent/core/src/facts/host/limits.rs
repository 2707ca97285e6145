//! How near the node is to each limit of the kernel, and which limits are plainly too low.

use super::memory;
use crate::model::{
    Census, FILE_MAX, HOST_LIMITS, Holder, INOTIFY_INSTANCES, INOTIFY_WATCHES, NoVerdict, PID_MAX, Resources, Severity,
    Snapshot, THREADS_MAX, unknown,
};

/// The kernel does not reuse the PIDs below this number.
const RESERVED_PIDS: u64 = 300;

/// One limit, and what counts towards it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gauge<'a> {
    pub key: &'static str,
    pub limit: u64,
    pub used: u64,
    /// For a limit that each user has.
    pub uid: Option<u32>,
    pub holders: &'a [Holder],
}

impl Gauge<'_> {
    /// Inotify is used up slowly, and a full node's shims take most of the default by design.
    pub fn severity(&self) -> Option<Severity> {
        let (warning, critical) = if self.uid.is_some() { (90, 100) } else { (80, 97) };
        let has_reached = |percent: u128| u128::from(self.used) * 100 >= u128::from(self.limit) * percent;
        if self.key == PID_MAX && self.used > 0 && self.used.saturating_add(RESERVED_PIDS) >= self.limit {
            return Some(Severity::Critical);
        }
        if self.used == 0 || !has_reached(warning) {
            return None;
        }
        // Then nobody else goes short.
        let is_one_holders_own = self.uid.is_some_and(|uid| uid != 0) && self.holders.len() == 1;
        Some(if is_one_holders_own {
            Severity::Info
        } else if has_reached(critical) {
            Severity::Critical
        } else {
            Severity::Warning
        })
    }

    pub fn is_short(&self) -> bool {
        self.severity() >= Some(Severity::Warning)
    }
}

/// One for the node, or one for each of the heaviest users. None if the use or the limit is not known.
pub fn gauges<'a>(resources: &'a Resources, key: &'static str) -> Vec<Gauge<'a>> {
    let Some(&limit) = resources.limits.get(key) else {
        return Vec::new();
    };
    let census = resources.census.seen();
    let gauge = |used, uid, holders: Option<&'a Vec<Holder>>| Gauge {
        key,
        limit,
        used,
        uid,
        holders: holders.map_or(&[], Vec::as_slice),
    };
    let shares = match key {
        PID_MAX | THREADS_MAX => return vec![gauge(resources.tasks, None, census.map(|census| &census.tasks))],
        FILE_MAX => return vec![gauge(resources.handles, None, census.map(|census| &census.handles))],
        INOTIFY_INSTANCES => census.map(|census| &census.inotify_instances),
        _ => census.and_then(|census| census.inotify_watches.as_ref()),
    };
    let shares = shares.into_iter().flatten();
    shares
        .map(|share| gauge(share.used, Some(share.uid), Some(&share.holders)))
        .collect()
}

/// Whether memory, or anything that has a limit, is short.
pub fn any_is_short(snapshot: &Snapshot, resources: &Resources) -> bool {
    memory::shortage(snapshot, &resources.memory).is_some() || any_limit_is_near(resources)
}

pub fn any_limit_is_near(resources: &Resources) -> bool {
    let is_short = |key| gauges(resources, key).iter().any(Gauge::is_short);
    HOST_LIMITS.into_iter().any(is_short)
}

/// The census, if it has seen every process.
pub fn whole_census(resources: &Resources) -> Result<&Census, NoVerdict> {
    let census = resources.census.need()?;
    census.gap.as_ref().map_or(Ok(census), unknown)
}

/// The most that counts towards the limit, of the node or of any one user.
pub fn in_use(resources: &Resources, key: &str) -> Result<u64, NoVerdict> {
    let Some(key) = HOST_LIMITS.into_iter().find(|known| *known == key) else {
        return unknown(format!("the use of {key} is not known"));
    };
    if [INOTIFY_INSTANCES, INOTIFY_WATCHES].contains(&key) {
        let census = whole_census(resources)?;
        if key == INOTIFY_WATCHES && census.inotify_watches.is_none() {
            return unknown("the inotify watches are not counted");
        }
    }
    Ok(gauges(resources, key).iter().map(|gauge| gauge.used).max().unwrap_or(0))
}

/// What a node with this much memory bears well. For tasks and handles, that is the kernel's own measure.
fn ample(key: &str, memory: u64) -> u64 {
    let (bytes_for_one, most) = match key {
        PID_MAX | THREADS_MAX => (128 << 10, 1 << 22),
        FILE_MAX => (10 << 10, u64::MAX),
        INOTIFY_INSTANCES => (512 << 10, 1 << 10),
        _ => (20 << 10, 1 << 18),
    };
    // A power of two, so that the plan stays the same when the memory changes a little.
    let count = (memory / bytes_for_one).min(most);
    count.checked_ilog2().map_or(0, |power| 1 << power)
}

/// The value for a limit that is plainly too low: at most half of what the node bears.
///
/// `None` also if that would not end the shortage, or if it would only let memory run out instead.
pub fn safe_limit(snapshot: &Snapshot, resources: &Resources, gauge: &Gauge) -> Option<u64> {
    let limit = ample(gauge.key, resources.memory.total);
    let is_short_of_memory = memory::shortage(snapshot, &resources.memory).is_some()
        || snapshot.node.seen().is_some_and(|node| node.is("MemoryPressure"));
    let helps = Gauge { limit, ..*gauge }.severity().is_none();
    (gauge.limit <= limit / 2 && helps && !is_short_of_memory).then_some(limit)
}
