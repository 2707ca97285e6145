//! What lines and programs' answers come to, for custom checks and for node-problem-detector's monitors.

mod board;
mod excerpt;
mod matcher;
mod window;

pub use board::{Board, Happening, Standing};
pub use excerpt::create_excerpt;
pub use matcher::{Match, Matcher};
pub use window::Window;

use crate::text::{clean, redact, shorten};

const LONGEST_QUOTE: usize = 800;

/// Text from a log or a program, made fit for a report.
pub fn quote(text: &str) -> String {
    shorten(&clean(&without_secrets(text)), LONGEST_QUOTE)
}

fn without_secrets(text: &str) -> String {
    redact(text.trim()).replace("\r\n", "\n").replace('\t', " ")
}
