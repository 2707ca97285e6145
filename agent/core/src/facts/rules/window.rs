//! Counts the matching lines of the last while, in memory that does not grow with their number.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::age;
use crate::model::rules::{CustomReading, LineTotals};

const SLICES: u32 = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    /// The oldest first.
    slices: VecDeque<Slice>,
    /// Not redacted. It stays on the node, in a file that only root can read.
    last_line: String,
    totals: LineTotals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Slice {
    first: Timestamp,
    last: Timestamp,
    count: u64,
}

impl Window {
    pub fn add(&mut self, at: Timestamp, line: &str, within: Duration) {
        self.totals.matched += 1;
        line.clone_into(&mut self.last_line);
        match self.slices.back_mut() {
            // If the clock was set back, the line joins the newest slice too.
            Some(slice) if age(at, slice.first) < within / SLICES => {
                slice.first = slice.first.min(at);
                slice.last = at;
                slice.count += 1;
            }
            _ => {
                self.slices.retain(|slice| age(at, slice.last) < within);
                self.slices.push_back(Slice {
                    first: at,
                    last: at,
                    count: 1,
                });
            }
        }
    }

    pub fn lose(&mut self, lines: u64, now: Timestamp) {
        self.totals.lost += lines;
        self.totals.last_loss_at = Some(now);
    }

    /// Never too many: of a slice that has partly run out, only the last line counts.
    pub fn count(&self, now: Timestamp, within: Duration) -> u64 {
        let counted = |slice: &Slice| {
            if age(now, slice.first) < within {
                slice.count
            } else {
                u64::from(age(now, slice.last) < within)
            }
        };
        self.slices.iter().map(counted).sum()
    }

    pub fn last_line(&self) -> &str {
        &self.last_line
    }

    /// The result has no text of any line.
    pub fn reading(&self, now: Timestamp, within: Duration) -> CustomReading {
        CustomReading {
            count: self.count(now, within),
            lines: Some(self.totals.clone()),
            ..CustomReading::default()
        }
    }

    /// The totals stay.
    pub fn clear(&mut self) {
        self.slices.clear();
    }
}
