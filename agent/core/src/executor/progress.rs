//! The timeouts of a step that is performed in parts, and what it reports while it waits.

use std::time::Duration;

use super::context::Context;
use crate::actions::StepProgress;
use crate::model::Waiting;
use crate::text::{duration, shorten};

/// Long enough for a controller to create a replacement pod and for the scheduler to bind it.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter waits are normal, and reporting each would write the journal and the Node for every pod.
const REPORT_DELAY: Duration = Duration::from_secs(3);
const MAX_REASON_BYTES: usize = 400;

/// Its times are values of `Now::uptime`.
#[derive(Debug, Clone, Default)]
pub struct ProgressTracker {
    advanced_at: Option<Duration>,
    stalled_since: Option<Duration>,
    /// The current wait, and when it began.
    wait: Option<(Waiting, Duration)>,
}

impl ProgressTracker {
    /// Returns the wait that is to be reported, if any. `Err` says which timeout has expired.
    pub fn update(
        &mut self,
        context: &Context,
        reason: &str,
        progress: StepProgress,
    ) -> Result<Option<Waiting>, String> {
        let now = context.now.uptime;
        if progress == StepProgress::Advanced {
            *self = Self::default();
        }
        let timeout = *context.timing().drain;
        let mut time_left = timeout.saturating_sub(context.since(*self.advanced_at.get_or_insert(now)));
        if time_left.is_zero() {
            return Err(format!(
                "gave up after {} without progress: {reason}",
                duration(timeout)
            ));
        }
        if progress == StepProgress::Stalled {
            let stalled_for = context.since(*self.stalled_since.get_or_insert(now));
            if stalled_for >= STALL_TIMEOUT {
                return Err(format!("stopped after {}: {reason}", duration(STALL_TIMEOUT)));
            }
            time_left = time_left.min(STALL_TIMEOUT.saturating_sub(stalled_for));
        } else {
            self.stalled_since = None;
        }
        let reason = shorten(reason, MAX_REASON_BYTES);
        self.wait.take_if(|(waiting, _)| waiting.reason != reason);
        let (waiting, started_at) = self.wait.get_or_insert_with(|| {
            let since = context.now.wall;
            let timeout_at = since.saturating_add(time_left).unwrap_or(since);
            (
                Waiting {
                    reason,
                    since,
                    timeout_at,
                },
                now,
            )
        });
        Ok((context.since(*started_at) >= REPORT_DELAY).then(|| waiting.clone()))
    }
}
