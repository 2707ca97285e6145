//! Any path as one line of text, and back. A file's name can hold every byte but NUL and the slash.

use std::fmt::Write;

use crate::text;

/// What is not UTF-8, or would disturb a terminal, becomes `\xNN`. So does the backslash of a literal `\x`.
pub fn encode(raw: &[u8]) -> String {
    let mut out = String::with_capacity(raw.len());
    let escape = |out: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _infallible = write!(out, "\\x{byte:02x}");
        }
    };
    for chunk in raw.utf8_chunks() {
        let valid = chunk.valid();
        for (at, c) in valid.char_indices() {
            if text::disturbs(c) || valid[at..].starts_with("\\x") {
                escape(&mut out, &valid.as_bytes()[at..at + c.len_utf8()]);
            } else {
                out.push(c);
            }
        }
        escape(&mut out, chunk.invalid());
    }
    out
}

pub fn decode(encoded: &str) -> Vec<u8> {
    let mut parts = encoded.split("\\x");
    let mut raw = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        if let Some((digits, rest)) = part.split_at_checked(2)
            && let Ok(byte) = u8::from_str_radix(digits, 16)
        {
            raw.push(byte);
            raw.extend(rest.bytes());
        } else {
            raw.extend(b"\\x".iter().chain(part.as_bytes()));
        }
    }
    raw
}

/// One word that gives a shell the path's own bytes.
pub fn shell(encoded: &str) -> String {
    if !encoded.contains("\\x") && !encoded.contains(text::disturbs) {
        return text::shell(encoded).into_owned();
    }
    let raw = decode(encoded);
    let mut octal = String::new();
    for &byte in &raw {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            octal.push(byte.into());
        } else {
            let _infallible = write!(octal, "\\{byte:03o}");
        }
    }
    // Every shell has printf, but drops the newlines at the end of its output.
    if raw.ends_with(b"\n") {
        format!("$'{octal}'")
    } else {
        format!("\"$(printf '{octal}')\"")
    }
}
