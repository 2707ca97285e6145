//! The journal of repairs on this node.

use super::engine::{Context, Readings, Source};
use super::mounts::Mounts;
use crate::model::{JournalFault, NoVerdict, Observed, Record};
use crate::store::journal;

pub struct History;

impl Source for History {
    const NAME: &'static str = "the journal";
    const AFTER: &'static [&'static str] = &[Mounts::NAME];
    type Inputs = ();
    type Reading = Result<Vec<Record>, JournalFault>;

    fn inputs(_: &Readings) {}

    async fn read(&mut self, context: &Context, _: &Readings) -> Result<Self::Reading, NoVerdict> {
        // `nodetend undo` and a second agent write there too.
        context.watch_directories(journal::DIRS.map(String::from));
        let read = |root: &_| match journal::read(root) {
            Ok(records) => Ok(Ok(records)),
            Err(error) => Ok(Err(error.downcast::<JournalFault>()?)),
        };
        context.blocking(Self::NAME, read).await
    }

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings) {
        let snapshot = known.snapshot_mut();
        snapshot.journal_fault = None;
        snapshot.history = match reading {
            Ok(Ok(records)) => Observed::Seen(records),
            Ok(Err(fault)) => Observed::Failed(snapshot.journal_fault.insert(fault).to_string()),
            Err(none) => Err(none).into(),
        };
    }
}
