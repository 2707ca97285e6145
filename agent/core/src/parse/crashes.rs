//! When systemd has restarted a unit by itself, from its own lines in the unit's log.

use std::time::Duration;

use jiff::Timestamp;

use super::journal::Entry;
use crate::model::age;

/// The lines that `restarts` reads, as a pattern for `journalctl --grep`.
pub const LOG_PATTERN: &str = "^Started |: (Scheduled restart|Main process exited|Deactivated successfully|Succeeded)";
const ENDS: [&str; 3] = ["Main process exited", "Deactivated successfully", "Succeeded"];

/// Of the last `count` restarts, those that followed a run of at least `shortest`. `entries` are newest first.
///
/// A start that never got as far as "Started" is no run.
pub fn restarts(entries: &[Entry], count: usize, shortest: Duration) -> Vec<Timestamp> {
    // The first run began before these lines.
    let mut started = Some(Timestamp::MIN);
    let mut ended = None;
    let mut all = Vec::new();
    for entry in entries.iter().rev().filter(|entry| entry.writer == "systemd[1]") {
        if entry.message.starts_with("Started ") {
            (started, ended) = (Some(entry.at), None);
        } else if ENDS.iter().any(|words| entry.message.contains(words)) {
            ended = ended.or(Some(entry.at));
        } else if entry.message.contains("Scheduled restart") {
            let end = ended.take().unwrap_or(entry.at);
            let has_lasted = started.take().is_some_and(|start| age(end, start) >= shortest);
            all.push(has_lasted.then_some(entry.at));
        }
    }
    all.drain(all.len().saturating_sub(count)..).flatten().collect()
}
