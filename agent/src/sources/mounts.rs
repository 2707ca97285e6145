//! Whether the network mounts answer, and the local ones still work.
//!
//! Every source that reads files comes after this one, which tells `Root` the mounts to stay away from.

use std::time::Duration;

use super::engine::{Context, Readings, Source};
use super::mount_table::MountTable;
use crate::config::Config;
use crate::host::mounts::MountProbes;
use crate::host::{Root, failed_disks};
use crate::model::{Mount, MountState, NoVerdict};
use crate::parse::mountinfo::MountEntry;

/// How long the agent waits for a probe before it goes on without the answer.
const AGENT_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Mounts {
    probes: MountProbes,
}

impl Source for Mounts {
    const NAME: &'static str = "the mounts";
    const AFTER: &'static [&'static str] = &[MountTable::NAME];
    /// A mount dies without notice, and no other source may be the first to find out.
    const EVERY_ROUND: bool = true;
    type Inputs = ();
    type Reading = Vec<Mount>;

    fn inputs(_: &Readings) {}

    fn deadline(config: &Config) -> Duration {
        *config.timing.mount_deadline + *config.timing.source_deadline
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Vec<Mount>, NoVerdict> {
        let table = known.mount_table.need()?;
        let hung_after = *known.config().timing.mount_deadline;
        let patience = if context.is_watching() {
            hung_after.min(AGENT_PATIENCE)
        } else {
            hung_after
        };
        let mut mounts = self.probes.read(&context.root, table, patience, hung_after).await;
        // Only a reading can ask a server.
        let has_network_mounts = table.iter().any(MountEntry::remote);
        context.glance(move |_| has_network_mounts);
        let table = table.clone();
        let find_failed = move |root: &Root| Ok(failed_disks::find(root, &table, failed_disks::gives_io_error));
        match context.blocking("the local file systems", find_failed).await {
            Ok(failed) => mounts.extend(failed),
            // A mount that hangs may be why, and it must not be hidden.
            Err(_) if mounts.iter().any(|mount| mount.state != MountState::Answers) => {}
            Err(why) => return Err(why),
        }
        Ok(mounts)
    }

    fn store(reading: Result<Vec<Mount>, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().mounts = reading.into();
    }
}
