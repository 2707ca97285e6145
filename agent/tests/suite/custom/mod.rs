//! The operator's own rules: custom checks, and node-problem-detector's monitors.

mod boards;
mod commands;
mod config;
mod disclosure;
mod following;
mod journal;
mod monitor_files;
mod patterns;
mod redaction;
mod rotation;
mod verdicts;

use jiff::{SignedDuration, Timestamp};
use nodetend::model::monitor::Monitor;
use serde_json::{Value, json};

/// Seconds after a fixed moment in June 2026.
fn at(seconds: i64) -> Timestamp {
    "2026-06-15T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

fn load(file: &Value) -> Result<Monitor, String> {
    nodetend::parse::monitor::parse(file.to_string().as_bytes())
}

fn log_monitor() -> Value {
    json!({
        "plugin": "kmsg", "logPath": "/dev/kmsg", "lookback": "5m", "source": "gpu-monitor",
        "conditions": [{"type": "GpuLost", "reason": "GpuIsThere", "message": "the GPU answers"}],
        "rules": [
            {"type": "temporary", "reason": "Xid", "pattern": r"NVRM: Xid \d+", "patternGeneratedMessageSuffix": "see the runbook"},
            {"type": "permanent", "condition": "GpuLost", "reason": "OffTheBus", "pattern": "GPU has fallen off the bus"},
            {"type": "permanent", "condition": "GpuLost", "reason": "NoReset", "pattern": "resetting GPU\nreset failed"},
        ],
    })
}

fn plugin_monitor() -> Value {
    json!({
        "plugin": "custom", "pluginConfig": {"max_output_length": 16}, "source": "raid-monitor",
        "conditions": [{"type": "RaidDegraded", "reason": "RaidIsWhole", "message": "all disks work"}],
        "rules": [
            {"type": "permanent", "condition": "RaidDegraded", "reason": "DiskMissing", "path": "/config/raid.sh"},
            {"type": "temporary", "reason": "Rebuilding", "path": "/config/raid.sh", "args": ["--rebuild"]},
        ],
    })
}

/// With `value` at a JSON pointer, whose last key may be new.
fn with(mut file: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    file.pointer_mut(parent).unwrap()[key] = value;
    file
}
