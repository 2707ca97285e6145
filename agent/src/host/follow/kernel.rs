//! The kernel's log.

use std::os::fd::AsFd;

use anyhow::Context;
use jiff::Timestamp;

use super::reader::{Position, Progress, Reader, wait_for};
use crate::host::Root;
use crate::host::kmsg::{KernelLog, Start};
use crate::model::NoVerdict;

pub struct KernelReader(KernelLog);

pub fn open(root: &Root, position: Option<&Position>) -> Result<KernelReader, NoVerdict> {
    let start = match position {
        Some(Position::Kernel(sequence)) => Start::After(*sequence),
        _ => Start::Beginning,
    };
    KernelLog::open(root, start).map(KernelReader)
}

impl Reader for KernelReader {
    fn read(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> anyhow::Result<Progress> {
        let batch = self.0.read().context("cannot read the kernel's log")?;
        for entry in &batch.entries {
            each(entry.time, entry.record.text.trim());
        }
        Ok(Progress {
            is_last: batch.is_last,
            lost: batch.dropped,
        })
    }

    fn wait(&mut self) {
        wait_for(self.0.as_fd());
    }

    fn position(&self) -> Option<Position> {
        self.0.position().map(Position::Kernel)
    }
}
