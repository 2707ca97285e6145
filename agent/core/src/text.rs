//! Keeps text from the node or the cluster inert in terminals and shells, and words figures for people.

mod redact;

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

pub use redact::{find_secrets, redact, replace_ranges};

/// Control characters, and the invisible ones that reorder a line.
pub fn disturbs(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes every character that `disturbs`.
pub fn clean(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if disturbs(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Quotes one word for a POSIX shell.
pub fn shell(word: &str) -> Cow<'_, str> {
    // shlex would also quote `=`, `,` and `%`, which an argument such as `key=a,b` does not need.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=,@+%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return Cow::Borrowed(word);
    }
    // Its only error is a NUL, which is allowed here and escaped when the command is shown.
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default()
}

/// Cuts `text` to at most `limit` bytes.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))]
    )
}

/// An error with its causes on one line, without credentials.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    let mut cause = error.source();
    while let Some(inner) = cause {
        let text = inner.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
        cause = inner.source();
    }
    clean(&redact(&line))
}

/// For ratios and display, where the last bits of a large count do not matter.
#[expect(clippy::cast_precision_loss, reason = "the result is only shown or compared roughly")]
pub fn float(count: u64) -> f64 {
    count as f64
}

pub fn bytes(count: u64) -> String {
    let mut value = float(count);
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value >= 1024.0 {
            value /= 1024.0;
            unit = larger;
        }
    }
    if value >= 100.0 || unit == "B" {
        format!("{value:.0} {unit}")
    } else {
        format!("{value:.1} {unit}")
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", float(part) * 100.0 / float(whole.max(1)))
}

pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        seconds @ 1..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// "1 pod", "2 pods", "2 addresses".
pub fn count(n: usize, noun: &str) -> String {
    match n {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{n} {noun}es"),
        _ => format!("{n} {noun}s"),
    }
}

/// `network.bridge-address` becomes `NetworkBridgeAddress`.
pub fn pascal_case(name: &str) -> String {
    let mut out = String::new();
    for word in name.split(['.', '-', '_']) {
        let mut letters = word.chars();
        out.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        out.extend(letters);
    }
    out
}

/// "a, b, c, d, e and 7 more".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items
        .by_ref()
        .take(5)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "; did you mean `x`?" when a candidate is close to `typed`, and otherwise nothing.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = shorten(typed, 64).to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let tail = candidate.rsplit('.').next().unwrap_or_default();
        strsim::damerau_levenshtein(&typed, &candidate).min(strsim::damerau_levenshtein(&typed, tail))
    };
    let best = candidates
        .into_iter()
        .map(|candidate| (distance(candidate), candidate))
        .min();
    match best {
        Some((distance, candidate)) if distance <= (typed.len() / 3).max(1) => format!("; did you mean `{candidate}`?"),
        _ => String::new(),
    }
}

/// The first `digits` hexadecimal digits of the SHA-256 of `data`.
pub fn digest(data: &[u8], digits: usize) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, data);
    let nibbles = sum.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .take(digits)
        .collect()
}

/// Decodes a file as editors save it: UTF-8 or UTF-16 with a byte order mark, and any line ending.
pub fn decode(raw: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(raw);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
