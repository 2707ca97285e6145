//! How full the kernel's tables of connections and of neighbours are.

use super::engine::{Context, Readings, Source};
use crate::clock;
use crate::host::{Root, kernel_tables, netlink};
use crate::model::{IPV6_NEIGHBOURS_MAX, KernelTable, KernelTables, NoVerdict};

pub struct TableSizes;

impl Source for TableSizes {
    const NAME: &'static str = "the kernel's network tables";
    const AFTER: &'static [&'static str] = &[];
    type Inputs = ();
    type Reading = KernelTables;

    fn inputs(_: &Readings) {}

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<KernelTables, NoVerdict> {
        let read = |root: &Root| {
            netlink::ensure_host_network(root)?;
            let mut tables = kernel_tables::read(root);
            // Counting takes a dump of the whole table, so it is done only when that could change the verdict.
            for table in tables
                .neighbours
                .seen_mut()
                .into_iter()
                .flatten()
                .filter(|table| table.is_nearly_full())
            {
                let exempt = netlink::lasting_neighbours(table.key == IPV6_NEIGHBOURS_MAX);
                table.entries = table.entries.saturating_sub(exempt?);
            }
            Ok(tables)
        };
        let mut tables = context.blocking(Self::NAME, read).await?;
        let seen = alarms(tables.clone());
        context.glance(move |root| alarms(kernel_tables::read(root)) != seen);
        let mut earlier = known.snapshot.kernel_tables.seen().cloned().unwrap_or_default();
        for (table, earlier) in each(&mut tables).zip(each(&mut earlier)) {
            table.continue_from(earlier, clock::now());
        }
        Ok(tables)
    }

    fn store(reading: Result<KernelTables, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().kernel_tables = reading.into();
    }
}

fn each(tables: &mut KernelTables) -> impl Iterator<Item = &mut KernelTable> {
    let neighbours = tables.neighbours.seen_mut().into_iter().flatten();
    neighbours.chain(tables.conntrack.seen_mut())
}

/// For each table, whether it is nearly full and how often it has overflowed.
fn alarms(mut tables: KernelTables) -> Vec<(bool, u64)> {
    let of = |table: &mut KernelTable| (table.is_nearly_full(), table.overflows);
    each(&mut tables).map(of).collect()
}
