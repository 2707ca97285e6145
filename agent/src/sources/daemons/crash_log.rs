//! When a unit was restarted, and what it died of. The log is read only after several restarts.

use std::time::Duration;

use crate::facts::crashes::{FREQUENT, window};
use crate::host::Root;
use crate::host::journal::Journal;
use crate::model::{Crashes, NoVerdict, Snapshot, Unit};
use crate::parse::{crashes, journal};
use crate::sources::engine::{Context, Inquiry};

#[derive(Default)]
pub struct CrashLog {
    inquiry: Inquiry<Crashes>,
    /// The unit's count of restarts, and its main process.
    asked_at: (u32, u32),
    /// It stands while the next answer is on its way.
    last: Option<Crashes>,
}

impl CrashLog {
    /// A run that is shorter than `shortest` is part of a crash loop, and does not count.
    pub async fn read(
        &mut self,
        context: &Context,
        snapshot: &Snapshot,
        unit: Option<&Unit>,
        shortest: Duration,
    ) -> Option<Crashes> {
        let window = window(&snapshot.config);
        let Some(unit) = unit.filter(|unit| unit.restarts >= FREQUENT && snapshot.age(unit.state_since) < window)
        else {
            *self = Self::default();
            return None;
        };
        if unit.active_state != "active" || snapshot.age(unit.state_since) < shortest {
            return self.last.clone();
        }
        if self.asked_at != (unit.restarts, unit.main_pid) {
            self.asked_at = (unit.restarts, unit.main_pid);
            self.inquiry = Inquiry::default();
        }
        let (beside, unit) = (context.clone(), unit.clone());
        let question = async move {
            let read = ask_journal(&beside, &unit, window, shortest).await;
            read.unwrap_or_else(|why| Crashes {
                unit: unit.name,
                unreadable: Some(why.reason().into()),
                ..Crashes::default()
            })
        };
        let answer = self.inquiry.ask(context, window / 6, question).await;
        self.last = answer.or(self.last.take());
        self.last.clone()
    }
}

async fn ask_journal(
    context: &Context,
    unit: &Unit,
    window: Duration,
    shortest: Duration,
) -> Result<Crashes, NoVerdict> {
    let find = |root: &Root| Ok(Journal::find(root)?);
    let log = context.blocking_in_turn("journalctl for crashes", find).await?;
    let minutes = window.as_secs().div_ceil(60);
    let mut entries = log.search(&unit.name, crashes::LOG_PATTERN, minutes).await;
    if entries.is_empty() {
        entries = log.tail(&unit.name).await?;
    }
    let at = crashes::restarts(&entries, unit.restarts as usize, shortest);
    let died_of = match at.last() {
        Some(last) => journal::last_failure(&log.until(&unit.name, *last).await, *last),
        None => None,
    };
    Ok(Crashes {
        unit: unit.name.clone(),
        at,
        died_of,
        unreadable: None,
    })
}
