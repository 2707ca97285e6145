//! The node's clock against the API server's, and whether a time service steers it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::cluster::Cluster;
use super::engine::{Context, Inquiry, Readings, Source, within};
use super::kubelet::KubeletFiles;
use crate::clock;
use crate::cluster::date;
use crate::config::Config;
use crate::facts;
use crate::facts::network::cni::skip_before_join;
use crate::host::{resources, systemd};
use crate::model::{NoVerdict, NodeClock, Observed, age};

/// A clock drifts by milliseconds in this time, and a step shows without asking.
const POLLS_BETWEEN_COMPARISONS: u32 = 10;
/// Each question starts systemd-timedated for a moment.
const POLLS_WHILE_SYNCHRONISED: u32 = 60;

#[derive(Default)]
pub struct Clocks {
    /// When they were last compared, by both of the node's clocks.
    compared: Option<(Instant, Timestamp)>,
    synchronised: Inquiry<Option<bool>>,
}

impl Source for Clocks {
    const NAME: &'static str = "the clock";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME];
    /// Whether the machine is a node, and whether its Node is seen.
    type Inputs = (bool, bool);
    type Reading = NodeClock;

    fn inputs(known: &Readings) -> Self::Inputs {
        let snapshot = &known.snapshot;
        (skip_before_join(snapshot).is_ok(), snapshot.node.seen().is_some())
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * 4
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<NodeClock, NoVerdict> {
        context.glance(|_| false);
        skip_before_join(&known.snapshot)?;
        context.blocking(Self::NAME, resources::ensure_own_kernel).await?;
        let timing = &known.config().timing;
        let limit = *timing.source_deadline;
        let earlier = known.snapshot.clock.seen().cloned().unwrap_or_default();
        let agreed = agrees(&earlier.ahead);
        let rest = if agreed {
            *timing.poll * POLLS_BETWEEN_COMPARISONS
        } else {
            *timing.retry / 2
        };
        let mut ahead = earlier.ahead;
        if let Err(why) = known.snapshot.node.need() {
            self.compared = None;
            ahead = Err(why).into();
        } else if self.is_due(rest) {
            ahead = within(limit, "the API server", date::lead(&context.api)).await.into();
            self.compared = Some((Instant::now(), clock::now()));
        }
        let compared = self.compared;
        context.glance(move |_| compared.is_some_and(has_stepped_since));
        if agreed != agrees(&ahead) {
            self.synchronised = Inquiry::default();
        }
        let polls = match earlier.synchronised {
            Some(true) => POLLS_WHILE_SYNCHRONISED,
            _ => POLLS_BETWEEN_COMPARISONS,
        };
        let root = context.root.clone();
        let question = async move {
            let answer = tokio::time::timeout(limit, systemd::is_clock_synchronised(&root)).await;
            answer.ok()?.ok()
        };
        let synchronised = self.synchronised.ask(context, *timing.poll * polls, question).await;
        Ok(NodeClock {
            ahead,
            synchronised: synchronised.flatten(),
        })
    }

    fn store(reading: Result<NodeClock, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().clock = reading.into();
    }
}

impl Clocks {
    fn is_due(&self, rest: Duration) -> bool {
        self.compared
            .is_none_or(|then| has_stepped_since(then) || then.0.elapsed() >= rest)
    }
}

fn has_stepped_since((instant, time): (Instant, Timestamp)) -> bool {
    let now = clock::now();
    now < time || age(now, time).abs_diff(instant.elapsed()) > Duration::from_secs(1)
}

fn agrees(ahead: &Observed<i64>) -> bool {
    match ahead {
        Observed::Seen(seconds) => facts::host::clock::agrees(*seconds),
        Observed::Absent(_) => true,
        Observed::Failed(_) => false,
    }
}
