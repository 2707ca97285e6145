//! Things that happened once, as opposed to findings, which last.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How long an occurrence stays in the report. The API server keeps an Event for as long, by default.
pub const OCCURRENCE_LIFE: Duration = Duration::from_hours(1);

/// One event, such as an OOM kill. `at`, `kind` and `subject` identify it, so a source gives the same ones each time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Occurrence {
    /// Formed like a check's id, such as `kubelet.restart`. It is a metric label, so never text from the node.
    pub kind: String,
    pub at: Timestamp,
    pub subject: String,
    pub summary: String,
}
