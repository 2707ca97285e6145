//! Keeps the timeline in memory, and on the node's disk as far as that takes writes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use crate::clock;
use crate::host::Root;
use crate::model::{Observed, Record, Report, Snapshot};
use crate::report::past::Past;
use crate::report::timeline::Changes;
use crate::store::timeline::{self, DAMAGED_PATH, PATH, Stored};
use crate::sync::blocking;
use crate::text::error_chain;
use crate::timeline::Timeline;

const RETRY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Chronicle {
    /// `None` until the file has been read.
    timeline: RefCell<Option<Timeline>>,
    unsaved: Notify,
    /// The journal as `past` has it.
    history: RefCell<Observed<Vec<Record>>>,
    past: RefCell<StoredPast>,
}

/// A `Past`, ready for the API.
#[derive(Clone, Default)]
pub struct StoredPast {
    pub json: Rc<str>,
    pub editions: Editions,
}

/// How often each part has changed.
#[derive(Clone, Default)]
pub struct Editions {
    pub repairs: u64,
    pub timeline: u64,
}

impl Chronicle {
    /// Adds what has changed. Returns the past as it now stands.
    pub fn note(&self, snapshot: &Snapshot, report: &Report) -> StoredPast {
        let mut timeline = self.timeline.borrow_mut();
        let mut past = self.past.borrow_mut();
        let was_just_read = timeline.is_some() && past.editions.timeline == 0;
        let has_changes = timeline
            .as_mut()
            .is_some_and(|timeline| timeline.record(snapshot, report));
        let has_repairs = *self.history.borrow() != snapshot.history;
        if has_changes {
            self.unsaved.notify_one();
        }
        if has_changes || was_just_read {
            past.editions.timeline += 1;
        }
        if has_repairs {
            self.history.replace(snapshot.history.clone());
            past.editions.repairs += 1;
        }
        if has_changes || has_repairs || was_just_read {
            let whole = Past::of(&snapshot.history, timeline.as_ref().map(Changes::from));
            past.json = serde_json::to_string(&whole).unwrap_or_default().into();
        }
        past.clone()
    }

    /// Runs beside the rounds, so that a disk that hangs never delays one.
    pub async fn keep(&self, root: Root, dry_run: bool) -> ! {
        let (timeline, may_write) =
            until_it_works(async || blocking(root.clone(), move |root| open(&root, dry_run)).await?).await;
        self.timeline.replace(Some(timeline));
        loop {
            self.unsaved.notified().await;
            if may_write {
                until_it_works(async || self.save(&root).await).await;
            }
        }
    }

    async fn save(&self, root: &Root) -> anyhow::Result<()> {
        let Some(timeline) = self.timeline.borrow().clone() else {
            return Ok(());
        };
        blocking(root.clone(), move |root| timeline::write(&root, &timeline)).await?
    }
}

/// With whether its file may be written.
fn open(root: &Root, dry_run: bool) -> anyhow::Result<(Timeline, bool)> {
    match timeline::read(root)? {
        Stored::Timeline(timeline) => return Ok((timeline, !dry_run)),
        Stored::Newer(schema) => {
            tracing::warn!("{PATH} has schema {schema}, from a newer nodetend; this one keeps its timeline in memory");
            return Ok((Timeline::new(clock::now()), false));
        }
        Stored::Damaged if !dry_run => {
            timeline::set_aside(root)?;
            tracing::warn!("{PATH} was damaged, and is now {DAMAGED_PATH}");
        }
        Stored::Damaged | Stored::Nothing => {}
    }
    Ok((Timeline::new(clock::now()), !dry_run))
}

async fn until_it_works<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> T {
    let mut has_warned = false;
    loop {
        match attempt().await {
            Ok(result) => return result,
            Err(_) if has_warned => {}
            Err(error) => tracing::warn!(error = error_chain(error.as_ref()), "the timeline's file has to wait"),
        }
        has_warned = true;
        sleep(RETRY).await;
    }
}
