//! `nodetend undo`.

use anyhow::{Context, anyhow, bail};

use super::{Driver, RepairHost};
use crate::clock;
use crate::executor::{Ending, Task, UndoRequest, abort_open_plan, undo_record, way_back_is_open};
use crate::model::Record;
use crate::store::journal::{self, Journal};
use crate::sync::blocking;

/// What the operator asks for.
#[derive(Clone, Copy, Default)]
pub struct Undo<'a> {
    pub plan: &'a str,
    pub without_drain: bool,
    pub by: Option<&'a str>,
}

impl<H: RepairHost> Driver<H> {
    async fn draft_undo(&self, history: &[Record], undo: Undo<'_>) -> anyhow::Result<Record> {
        let snapshot = self.host.snapshot().await;
        let request = UndoRequest {
            plan: undo.plan,
            node: &self.api.node,
            pods: &snapshot.pods,
            without_drain: undo.without_drain,
            by: undo.by,
        };
        let record = undo_record(history, &request, clock::now()).map_err(|why| anyhow!(why))?;
        way_back_is_open(&record, &snapshot).map_err(|why| anyhow!(why))?;
        Ok(record)
    }

    /// What an undo would do. This writes nothing, not even an empty journal.
    pub async fn preview_undo(&self, undo: Undo<'_>) -> anyhow::Result<Record> {
        let history = blocking(self.host.root().clone(), |root| journal::read(&root)).await??;
        self.draft_undo(&history, undo).await
    }

    /// Puts the undo into the journal. From then on it is finished, by `finish_undo` or by the agent.
    pub async fn begin_undo(&self, undo: Undo<'_>) -> anyhow::Result<(Record, Journal)> {
        let journal = Journal::open(self.host.root()).await?;
        let record = self.draft_undo(&journal.records(), undo).await?;
        journal.put(record.clone()).await?;
        self.host.wake();
        Ok((record, journal))
    }

    /// What these credentials cannot tell the API is left in the journal, for the agent.
    pub async fn finish_undo(&self, record: Record, journal: &Journal) -> anyhow::Result<Record> {
        match self.drive(Task::Resume(record), Some(journal)).await {
            Ending::Ran(record) => Ok(*record),
            Ending::Withheld(withheld) => bail!("{}", withheld.reason),
        }
    }

    /// Rolls back the open plan `plan_id`. It fails while an agent holds the journal's lock to work on that plan.
    pub async fn undo_open_plan(&self, plan_id: &str, user: &str) -> anyhow::Result<Record> {
        let journal = Journal::open(self.host.root()).await?;
        let record = abort_open_plan(&journal.records(), plan_id, user);
        let record = record.with_context(|| format!("plan {plan_id} has just ended; see `nodetend history`"))?;
        self.finish_undo(record, &journal).await
    }

    pub async fn undo(&self, undo: Undo<'_>) -> anyhow::Result<Record> {
        let (record, journal) = self.begin_undo(undo).await?;
        self.finish_undo(record, &journal).await
    }
}
