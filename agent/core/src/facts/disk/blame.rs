//! The end of a summary: what fills the disk.

use super::gauge::Gauge;
use super::growth;
use super::holders::describe;
use crate::model::{Category, Snapshot};
use crate::text::percent;

/// "; …" for what grows, or else for the largest use. Empty if nothing was measured.
pub fn blame(snapshot: &Snapshot, gauge: &Gauge) -> String {
    if let Some(growth) = growth::dominant(snapshot, gauge) {
        return format!("; what grows is {}", growth::describe_growth(snapshot, gauge, growth));
    }
    let holders = gauge.holders();
    let Some(&first) = holders.first() else {
        return String::new();
    };
    let most = first.size.get(gauge.resource);
    if first.category == Category::Remainder {
        let share = percent(most, gauge.fs.used.get(gauge.resource));
        return format!(
            "; {} ({share} of what is used) is not attributed to any file",
            gauge.show(most)
        );
    }
    // "Other files" tells nobody where to look, but a much smaller thing is not to blame either.
    let named = holders.into_iter().find(|entry| {
        let nameless = entry.name.is_empty() && matches!(entry.category, Category::Remainder | Category::Other);
        !nameless && entry.size.get(gauge.resource) >= most / 4
    });
    let largest = named.unwrap_or(first);
    let size = gauge.show(largest.size.get(gauge.resource));
    format!("; the largest use is {} ({size})", describe(snapshot, largest))
}
