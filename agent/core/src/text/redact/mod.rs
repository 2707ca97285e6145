//! Removes credentials from free text, in time linear in its length.
//!
//! This is a deny-list, so it is the second defence: callers first reduce the text to the part that they need.
//!
//! No library fits. Secret scanners compile hundreds of regular expressions, which exceeds the agent's memory budget.
//! The small `rtb-redact` does not handle JSON or YAML, and removes long hexadecimal strings such as container IDs.

mod keys;
mod tokens;
mod urls;
mod values;

use std::ops::Range;

const REDACTED: &str = "[redacted]";

/// Replaces each credential in `text` with `[redacted]`.
pub fn redact(text: &str) -> String {
    replace_ranges(text, find_secrets(text), REDACTED)
}

/// Returns the byte ranges of the credentials in `text`. They are unordered and may overlap.
pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut ranges = keys::find_values(text);
    ranges.extend(urls::find_credentials(text));
    ranges.extend(tokens::find_tokens(text));
    ranges.extend(tokens::find_private_keys(text));
    ranges
}

/// Replaces each non-empty range with `replacement`. Ranges that overlap or touch are merged first.
pub fn replace_ranges(text: &str, mut ranges: Vec<Range<usize>>, replacement: &str) -> String {
    ranges.retain(|range| !range.is_empty());
    crate::sort::by_key(&mut ranges, |range| range.start);
    let mut output = String::with_capacity(text.len());
    let mut offset = 0;
    for (index, range) in ranges.iter().enumerate() {
        if index == 0 || range.start > offset {
            output.push_str(&text[offset..range.start]);
            output.push_str(replacement);
        }
        offset = offset.max(range.end);
    }
    output + &text[offset..]
}
