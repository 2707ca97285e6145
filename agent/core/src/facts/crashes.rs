//! A kubelet or a runtime that comes up each time, and dies again.

use std::time::Duration;

use super::wording::quoting;
use crate::model::config::Config;
use crate::model::{Daemon, Finding, NoVerdict, Severity, Snapshot, age, unknown};
use crate::text::{duration, shell};

/// This many restarts within `window` are frequent.
pub const FREQUENT: u32 = 3;

pub fn window(config: &Config) -> Duration {
    *config.timing.grace * 6
}

pub fn frequent(snapshot: &Snapshot, daemon: &Daemon) -> Result<Option<Finding>, NoVerdict> {
    let Some(crashes) = &daemon.crashes else {
        return Ok(None);
    };
    let unit = &crashes.unit;
    if let Some(why) = &crashes.unreadable {
        return unknown(format!(
            "{unit} has restarted several times, and its log does not say when: {why}"
        ));
    }
    let window = window(&snapshot.config);
    // Both exit by design while a node boots or joins.
    let booted_at = snapshot.host.seen().and_then(|host| host.booted_at);
    let came_up_at = booted_at.max(snapshot.node.seen().map(|node| node.created_at));
    let counts = |at: &&jiff::Timestamp| {
        snapshot.age(**at) < window && came_up_at.is_none_or(|up| age(**at, up) >= *snapshot.config.timing.grace)
    };
    let count = crashes.at.iter().filter(counts).count();
    if count < FREQUENT as usize {
        return Ok(None);
    }
    let summary = format!(
        "{unit} has died and been restarted {count} times in {}",
        duration(window)
    );
    let summary = quoting(&summary, "it last died of", crashes.died_of.as_ref());
    let finding = Finding::new(Severity::Warning, "restarts", summary)
        .with("last_at", crashes.at.last())
        .fix(format!("journalctl -u {} --since=-{}s", shell(unit), window.as_secs()));
    Ok(Some(finding))
}
