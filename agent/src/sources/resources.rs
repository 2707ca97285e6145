//! How much memory, how many PIDs and files are in use, and seldom who has them.

use std::time::Duration;

use tokio::time::Instant;

use super::cluster::Cluster;
use super::engine::{Context, Readings, Source};
use super::history::History;
use super::kubelet::KubeletFiles;
use crate::clock;
use crate::config::Config;
use crate::facts::host::{limits, memory};
use crate::facts::network::cni::skip_before_join;
use crate::host::Root;
use crate::host::resources::{self, census};
use crate::model::{Census, INOTIFY_INSTANCES, NoVerdict, Resources, Snapshot, area_of};

/// How many deadlines a census may take.
const CENSUS_DEADLINES: u32 = 3;

#[derive(Default)]
pub struct SharedResources {
    last: Option<Walk>,
}

struct Walk {
    ended: Instant,
    took: Duration,
    /// The fewest that were in use since.
    handles: u64,
}

impl Source for SharedResources {
    const NAME: &'static str = "the node's processes";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME, History::NAME];
    /// Whether the machine is a node, and whether a limit may be changed.
    type Inputs = (bool, bool);
    type Reading = Resources;

    fn inputs(known: &Readings) -> Self::Inputs {
        let snapshot = &known.snapshot;
        (skip_before_join(snapshot).is_ok(), may_change_a_limit(snapshot))
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * (CENSUS_DEADLINES + 2)
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Resources, NoVerdict> {
        let snapshot = &known.snapshot;
        skip_before_join(snapshot)?;
        let mut resources = context
            .blocking("the node's memory and limits", resources::read)
            .await?;
        if let Some(earlier) = snapshot.resources.seen() {
            resources.census.clone_from(&earlier.census);
            resources.memory.was_short = memory::shortage(snapshot, &earlier.memory).is_some();
        }
        context.glance(alarms_have_changed(snapshot, &resources));
        if let Some(last) = &mut self.last {
            last.handles = last.handles.min(resources.handles);
        }
        if self
            .last
            .as_ref()
            .is_none_or(|last| last.is_outdated(snapshot, &resources))
        {
            let began = Instant::now();
            resources.census = take_census(context).await.into();
            self.last = Some(Walk {
                ended: Instant::now(),
                took: began.elapsed(),
                handles: resources.handles,
            });
        }
        Ok(resources)
    }

    fn store(reading: Result<Resources, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().resources = reading.into();
    }
}

fn alarms_have_changed(snapshot: &Snapshot, seen: &Resources) -> impl Fn(&Root) -> bool + use<> {
    let threshold = memory::threshold(snapshot, &seen.memory);
    let shortage = memory::shortage_near(threshold, &seen.memory);
    let was_near = limits::any_limit_is_near(seen);
    move |root| {
        let Ok(mut now) = resources::read(root) else {
            return false;
        };
        now.memory.was_short = shortage.is_some();
        limits::any_limit_is_near(&now) != was_near || memory::shortage_near(threshold, &now.memory) != shortage
    }
}

async fn take_census(context: &Context) -> Result<Census, NoVerdict> {
    let deadline = *context.config().timing.source_deadline;
    let limit = deadline * CENSUS_DEADLINES;
    let take = move |root: &Root| Ok(census::take(root, limit));
    let census = context.blocking_within(limit + deadline, SharedResources::NAME, take);
    Ok(Census {
        taken_at: clock::now(),
        ..census.await?
    })
}

/// A repair of a limit is open, or a workstation may be asking for its undo.
fn may_change_a_limit(snapshot: &Snapshot) -> bool {
    let is_asked = snapshot.node.seen().is_some_and(|node| node.requested_at.is_some());
    let mut records = snapshot.history.seen().into_iter().flatten();
    records.any(|record| area_of(record.plan.check()) == "host" && (is_asked || record.outcome.is_none()))
}

impl Walk {
    /// The rest grows with what the last walk took, so that walking is a small share of the time on any node.
    /// It is bounded, since one walk on a starved node says little about the next.
    fn is_outdated(&self, snapshot: &Snapshot, resources: &Resources) -> bool {
        let timing = &snapshot.config.timing;
        let rest = if may_change_a_limit(snapshot) {
            self.took * 2
        } else if limits::any_is_short(snapshot, resources) || limits::whole_census(resources).is_err() {
            (self.took * 20).min(*timing.poll).max(*timing.retry / 2)
        } else if self.could_be_out_of_instances(resources) {
            (self.took * 100).clamp(*timing.poll / 2, *timing.poll * 3)
        } else {
            (self.took * 2000).clamp(*timing.poll * 10, *timing.poll * 60)
        };
        self.ended.elapsed() >= rest
    }

    /// The kernel does not show how many there are, but each instance is a file handle.
    fn could_be_out_of_instances(&self, resources: &Resources) -> bool {
        let limit = resources.limits.get(INOTIFY_INSTANCES).copied().unwrap_or(u64::MAX);
        let room = limit.saturating_sub(limits::in_use(resources, INOTIFY_INSTANCES).unwrap_or(0));
        resources.handles.saturating_sub(self.handles) > room / 2
    }
}
