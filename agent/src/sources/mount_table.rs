//! The node's mount table.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;

use super::engine::{Context, Readings, Source};
use crate::config::Config;
use crate::host::Root;
use crate::host::breather::Breather;
use crate::host::readiness::Readiness;
use crate::model::NoVerdict;
use crate::parse::mountinfo::{self, MountEntry};
use crate::text;

/// The kernel takes long to word the options of every container's mount, and it announces each change.
const POLLS_IN_A_PERIOD: u32 = 5;
/// Some versions of runc mount and unmount a file for every exec probe, so the kernel can signal many times a second.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct MountTable {
    last: Option<Parsed>,
    /// The last reading differed from the one before.
    is_changing: Rc<Cell<bool>>,
}

/// Parsing a table costs far more than seeing that it has not changed.
#[derive(Clone)]
struct Parsed {
    digest: String,
    entries: Arc<Vec<MountEntry>>,
}

impl Source for MountTable {
    const NAME: &'static str = "the mount table";
    const AFTER: &'static [&'static str] = &[];
    /// Only the kernel's log tells that a file system has turned read-only after errors. These are its counts.
    type Inputs = Option<BTreeMap<String, u64>>;
    type Reading = Arc<Vec<MountEntry>>;

    fn inputs(known: &Readings) -> Self::Inputs {
        Some(known.snapshot.kernel.seen()?.log.totals.clone())
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_IN_A_PERIOD
    }

    fn watch(&mut self, context: &Context) {
        let is_changing = self.is_changing.clone();
        context.keep_watching(async move |context| watch_table(context, &is_changing).await);
    }

    async fn read(&mut self, context: &Context, _: &Readings) -> Result<Self::Reading, NoVerdict> {
        let last = self.last.take();
        let last_digest = last.as_ref().map(|last| last.digest.clone());
        let read = |root: &Root| Ok(parse_if_changed(&table_text(root)?, last));
        let parsed = context.blocking(Self::NAME, read).await?;
        self.is_changing
            .set(last_digest.is_some_and(|last| last != parsed.digest));
        self.last = Some(parsed.clone());
        Ok(parsed.entries)
    }

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings) {
        known.mount_table = reading.into();
    }
}

fn parse_if_changed(table: &str, last: Option<Parsed>) -> Parsed {
    let digest = text::digest(table.as_bytes(), 32);
    if let Some(last) = last
        && last.digest == digest
    {
        return last;
    }
    Parsed {
        digest,
        entries: Arc::new(mountinfo::parse(table)),
    }
}

fn table_text(root: &Root) -> anyhow::Result<String> {
    root.proc("1/mountinfo").context("cannot read /proc/1/mountinfo")
}

/// The kernel signals an open mountinfo file at every mount and unmount.
async fn watch_table(context: &Context, is_changing: &Cell<bool>) -> anyhow::Result<()> {
    const WHAT: &str = "changes of the mount table";
    let open = |root: &Root| Ok(std::fs::File::open(root.at("/proc/1/mountinfo")));
    let Ok(file) = context.blocking(WHAT, open).await else {
        anyhow::bail!("/proc/1/mountinfo did not open in time");
    };
    let readiness = Readiness::new(file?.into())?;
    let mut last_digest = None;
    let mut breather = Breather::up_to(LONGEST_PAUSE);
    loop {
        readiness.signalled().await?;
        let digest = |root: &Root| Ok(text::digest(table_text(root)?.as_bytes(), 32));
        // While pods come and go each signal is a real change, and a look of our own would only double the cost.
        let digest = if is_changing.get() {
            None
        } else {
            context.blocking(WHAT, digest).await.ok()
        };
        if digest.is_none() || digest != last_digest {
            last_digest = digest;
            context.trigger.notify_one();
        }
        breather.take().await;
    }
}
