//! How many lines the custom checks have matched. The totals are in the snapshot, and outlive a restart of the agent.

use prometheus::IntCounterVec;

use crate::config::CustomCheck;
use crate::model::Snapshot;

pub fn set([matches, lost]: &[IntCounterVec; 2], snapshot: &Snapshot) {
    matches.reset();
    lost.reset();
    for (name, reading) in &snapshot.custom {
        if let Some(totals) = reading.seen().and_then(|reading| reading.lines.as_ref()) {
            let labels = [CustomCheck::id(name)];
            matches.with_label_values(&labels).inc_by(totals.matched);
            lost.with_label_values(&labels).inc_by(totals.lost);
        }
    }
}
