//! Reads a log from a place that can be kept, and follows it. Every call here can block.

mod file;
mod journal;
mod kernel;
mod reader;
pub mod units;

use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use reader::{Position, Progress, Reader};

use super::{Root, process};
use crate::model::NoVerdict;
use crate::model::rules::{LineRules, Log};

/// Without a position, reading starts at `since` or before it. A file whose lines have no time is read from its end.
pub fn open(
    root: &Root,
    rules: &LineRules,
    position: Option<Position>,
    since: Timestamp,
) -> Result<Box<dyn Reader>, NoVerdict> {
    Ok(match &rules.log {
        Log::Kernel => Box::new(kernel::open(root, position.as_ref())?),
        Log::Journal(filter) => Box::new(journal::JournalReader::open(root, filter, position, since)?),
        Log::File(path) => {
            let since = rules.form.as_ref().map(|_| since);
            Box::new(file::FileReader::new(root, path, position, since))
        }
    })
}

pub fn booted_at(root: &Root) -> Timestamp {
    process::read(root, 1).map_or_default(|init| init.process.started_at)
}

/// The zone in which the node's programs write their logs.
pub fn zone(root: &Root) -> TimeZone {
    let data = root.bytes("/etc/localtime").unwrap_or_default();
    TimeZone::tzif("local", &data).unwrap_or(TimeZone::UTC)
}
