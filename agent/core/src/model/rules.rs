//! What the operator's own checks and node-problem-detector's monitors have in common: rules over lines, and programs.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The rest of a longer line is not looked at.
pub const LONGEST_LINE: usize = 16 * 1024;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Log {
    Kernel,
    Journal(JournalFilter),
    File(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct JournalFilter {
    pub unit: Option<String>,
    /// The entry's `SYSLOG_IDENTIFIER`.
    pub identifier: Option<String>,
    /// Set if the journal is not in its usual places.
    pub directory: Option<String>,
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel => f.write_str("the kernel's log"),
            Self::File(path) => f.write_str(path),
            Self::Journal(filter) => match filter.unit.as_ref().or(filter.identifier.as_ref()) {
                Some(name) => write!(f, "the journal of {name}"),
                None => f.write_str("the journal"),
            },
        }
    }
}

/// Patterns over one log. All patterns are in RE2's syntax.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LineRules {
    pub log: Log,
    pub patterns: Vec<String>,
    /// A pattern is tried on this many of the last lines, joined by newlines.
    pub span: usize,
    /// A line that holds one of these is left out.
    pub skip: Vec<String>,
    pub form: Option<LineForm>,
    /// How far back a first start reads.
    pub lookback: Duration,
    /// Lines from this long after the boot are left out.
    pub delay: Duration,
}

impl LineRules {
    pub fn new(log: Log, patterns: Vec<String>) -> Self {
        Self {
            log,
            patterns,
            span: 1,
            skip: Vec::new(),
            form: None,
            lookback: Duration::ZERO,
            delay: Duration::ZERO,
        }
    }

    /// The time of the oldest line that counts.
    pub fn start(&self, booted_at: Timestamp, now: Timestamp) -> Timestamp {
        let settled = booted_at.checked_add(self.delay).unwrap_or(Timestamp::MAX);
        now.checked_sub(self.lookback).unwrap_or_default().max(settled)
    }
}

/// Where a file's line has its time and its message. Of each pattern the last group counts.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LineForm {
    pub time: String,
    /// In Go's notation, such as `Jan _2 15:04:05`.
    pub layout: String,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Well,
    Faulty,
    /// It ran, and gave no verdict.
    Unclear,
    NotRun,
}

/// The result of one run of a program.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    pub health: Health,
    /// What a monitor publishes. It can contain the program's output, not yet redacted.
    pub message: String,
    /// If `message` contains the program's output: how the run ended, without that output.
    pub exit_summary: Option<String>,
}

impl Answer {
    pub fn new(health: Health, message: impl Into<String>) -> Self {
        Self {
            health,
            message: message.into(),
            exit_summary: None,
        }
    }
}

/// What a snapshot holds of one custom check.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CustomReading {
    /// A program's failures in a row, or the matching lines within the check's time.
    pub count: u64,
    /// The program's output or the last of those lines, redacted. Empty unless the check sets `includeText`.
    pub said: String,
    /// The part of the last line that the pattern specifies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// The file on the node that has the program's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<LineTotals>,
}

/// Since the boot, or since the check was added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LineTotals {
    pub matched: u64,
    /// Lines that were gone before they could be read.
    pub lost: u64,
    pub last_loss_at: Option<Timestamp>,
}
