//! Bar charts of what fills a disk.

use serde::{Deserialize, Serialize};

use super::style::{BOLD, DIM, PLAIN, Page, YELLOW, paint};
use crate::facts::disk::{self, Gauge};
use crate::model::{Resource, Snapshot};
use crate::text::percent;

const BAR_CELLS: u64 = 24;
const NAMED_ROWS: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    title: String,
    used: u64,
    rows: Vec<Row>,
    /// Why not everything was measured.
    partial: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    name: String,
    amount: u64,
    /// The amount with its unit.
    shown: String,
}

/// One chart for each file system that was measured, and a second if it is short of inodes.
pub fn disks(snapshot: &Snapshot) -> Vec<Chart> {
    let mut gauges = disk::gauges(snapshot).unwrap_or_default();
    gauges.retain(|gauge| gauge.resource == Resource::Bytes || gauge.short());
    gauges.iter().filter_map(|gauge| Chart::of(snapshot, gauge)).collect()
}

impl Chart {
    fn of(snapshot: &Snapshot, gauge: &Gauge) -> Option<Self> {
        let usage = gauge.fs.usage.seen()?;
        let used = gauge.fs.used.get(gauge.resource);
        let row = |name: String, amount: u64| Row {
            name,
            amount,
            shown: gauge.show(amount),
        };
        let holders = gauge.holders();
        let mut rows = Vec::new();
        for entry in holders.iter().take(NAMED_ROWS) {
            rows.push(row(disk::describe(snapshot, entry), entry.size.get(gauge.resource)));
        }
        let rest = holders
            .iter()
            .skip(NAMED_ROWS)
            .map(|entry| entry.size.get(gauge.resource));
        rows.push(row("everything else".into(), rest.sum()));
        rows.retain(|row| row.amount > 0);
        Some(Self {
            title: format!(
                "What fills {}: {} of {} used",
                gauge.fs.mount_point,
                gauge.show(used),
                gauge.show(gauge.capacity)
            ),
            used,
            rows,
            partial: usage.partial.clone(),
        })
    }

    pub(super) fn draw(&self, page: &mut Page) {
        page.gap();
        page.line(0, paint(BOLD, &self.title));
        for row in &self.rows {
            let cells = row.amount.saturating_mul(BAR_CELLS).div_ceil(self.used.max(1));
            let bar = "█".repeat(usize::try_from(cells.min(BAR_CELLS)).unwrap_or(0));
            let bar = paint(YELLOW, format!("{bar:24}"));
            let figures = format!("{:>10} {:>6}  {}", row.shown, percent(row.amount, self.used), row.name);
            page.line(2, format!("{bar} {}", paint(PLAIN, figures)));
        }
        if let Some(why) = &self.partial {
            page.paragraph(2, DIM, &format!("Partial, because {why}."));
        }
    }
}
