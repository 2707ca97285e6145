//! Turns the records of the kernel's log into the ledger, as they come.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use crate::clock;
use crate::host::kmsg::{Batch, Entry, KernelLog};
use crate::model::{Fault, HungReport, KernelReport};
use crate::parse::kernel_faults::{FaultReader, Found};
use crate::sources::engine::Trigger;
use crate::store::memory::KernelMemory;

const MOST_HUNG_REPORTS: usize = 256;

#[derive(Default)]
pub struct Follower {
    /// Its position and its counts change together, so whoever takes over counts each record once.
    pub memory: KernelMemory,
    pub hung: Vec<HungReport>,
    reader: FaultReader,
}

impl Follower {
    /// Returns whether the batch holds news.
    pub fn take(&mut self, batch: Batch) -> bool {
        let mut has_news = false;
        if batch.dropped > 0 {
            // The lines after the gap do not belong to a report from before it.
            self.reader = FaultReader::default();
            let report = KernelReport {
                fault: Fault::Dropped,
                about: String::new(),
                words: String::new(),
                task: None,
            };
            has_news = self.memory.log.add(report, clock::now(), batch.dropped);
        }
        for entry in batch.entries {
            self.memory.position = Some(entry.record.sequence);
            has_news |= entry.record.is_from_kernel() && self.take_entry(&entry);
        }
        has_news
    }

    fn take_entry(&mut self, Entry { time, record }: &Entry) -> bool {
        let log = &mut self.memory.log;
        match self.reader.read(record.since_boot, &record.text) {
            None => return false,
            Some(Found::Report(report)) => return log.add(report, *time, 1),
            Some(Found::OopsIn(task)) => log.add_to_oops(Some(task), None),
            Some(Found::OopsAt(function)) => log.add_to_oops(None, Some(&function)),
            Some(Found::HungTask(report, blocked_for)) => {
                if let Some(task) = report.task.clone() {
                    self.hung.retain(|earlier| earlier.task.pid != task.pid);
                    if self.hung.len() >= MOST_HUNG_REPORTS {
                        self.hung.remove(0);
                    }
                    let at = *time;
                    self.hung.push(HungReport { task, at, blocked_for });
                }
                log.add(report, *time, 1);
            }
        }
        true
    }
}

/// Reads what the log holds now. A flood that is faster than the reader has no end, so it stops once that overtakes it.
pub async fn catch_up(log: &mut KernelLog, follower: &RefCell<Follower>) -> io::Result<()> {
    let mut has_begun = false;
    loop {
        let batch = log.read()?;
        let is_last = batch.is_last || (has_begun && batch.dropped > 0);
        has_begun |= !batch.entries.is_empty();
        follower.borrow_mut().take(batch);
        if is_last {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

/// Ends if the log cannot be read. The source then opens it again, and says why if that fails too.
pub async fn follow(mut log: KernelLog, follower: Rc<RefCell<Follower>>, trigger: Trigger) {
    while let Ok(batch) = log.next().await {
        if follower.borrow_mut().take(batch) {
            trigger.notify_one();
        }
    }
}
