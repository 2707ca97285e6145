//! `nodetend timeline`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::style::{BOLD, DIM, PLAIN, Page, paint};
use crate::model::{REPORT_SCHEMA, TimelineEntry};
use crate::text::count;
use crate::timeline::Timeline;

/// This is also the JSON that the command prints. It leaves out the present values, which have digests of secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub schema: u32,
    pub began_at: Timestamp,
    /// Oldest first.
    pub changes: Vec<TimelineEntry>,
}

impl From<&Timeline> for Changes {
    fn from(timeline: &Timeline) -> Self {
        Self {
            schema: REPORT_SCHEMA,
            began_at: timeline.began_at,
            changes: timeline.entries.clone(),
        }
    }
}

/// `earlier` is the number of older changes that have been left out.
pub fn text(changes: &Changes, earlier: usize) -> String {
    let mut page = Page::default();
    let time = |at: Timestamp| at.strftime("%F %TZ").to_string();
    page.line(
        0,
        paint(DIM, format!("{}  the timeline begins", time(changes.began_at))),
    );
    if earlier > 0 {
        page.line(22, paint(DIM, format!("{} left out", count(earlier, "earlier change"))));
    }
    for entry in &changes.changes {
        page.line(0, format!("{}  {}", time(entry.at), paint(BOLD, &entry.what)));
        if let Some(old) = &entry.old {
            page.line(22, paint(DIM, format!("was  {old}")));
        }
        page.line(
            22,
            paint(PLAIN, format!("now  {}", entry.new.as_deref().unwrap_or("gone"))),
        );
    }
    if changes.changes.is_empty() {
        page.line(0, "Nothing that it tracks has changed since.");
    }
    page.0
}
