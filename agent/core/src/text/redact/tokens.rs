//! Finds credentials by their own format, whatever precedes them.

use std::ops::Range;

use super::values::{is_name_byte, skip_while};

const MIN_TOKEN_BYTES: usize = 16;
/// `eyJ` is `{"` in base64, and so starts every JWT.
const TOKEN_PREFIXES: [&str; 27] = [
    "AGE-SECRET-KEY-",
    "AIza",
    "AKIA",
    "ASIA",
    "SG.",
    "dckr_pat_",
    "dop_v1_",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "hvs.",
    "npm_",
    "rk_live_",
    "sha256~",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "tskey-",
    "xoxb-",
    "xoxp-",
    "ya29.",
];

pub fn find_tokens(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for mut range in split_runs(text, |byte| is_name_byte(byte) || byte == b'~') {
        let word = text[range.clone()].trim_end_matches('.');
        if word.len() < MIN_TOKEN_BYTES {
            continue;
        }
        // k3s joins with `K10<CA hash>::<user>:<password>`.
        if word.starts_with("K10") && text[range.end..].starts_with("::") {
            range.end = skip_while(text, range.end, |byte| is_name_byte(byte) || byte == b':');
            ranges.push(range);
        } else if TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) || is_bootstrap_token(word) {
            ranges.push(range);
        }
    }
    for run in split_runs(text, |byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte)) {
        let word = &text[run.clone()];
        let segments = split_runs(word, |byte| byte.is_ascii_alphanumeric());
        let mut random_segments = segments.filter(|segment| is_random(&word[segment.clone()]));
        if let Some(first) = random_segments.next() {
            // The directories of an absolute path are kept.
            ranges.push(run.start + if word.starts_with('/') { first.start } else { 0 }..run.end);
        }
    }
    ranges
}

/// Returns each PEM block of a private key. A block without an end extends to the end of `text`.
pub fn find_private_keys(text: &str) -> Vec<Range<usize>> {
    const BEGIN: &str = "-----BEGIN ";
    let skip_label = |start| skip_while(text, start, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
    let skip_dashes = |start| skip_while(text, start, |byte| byte == b'-');
    let mut ranges = Vec::new();
    let mut offset = 0;
    while let Some(index) = text[offset..].find(BEGIN) {
        let start = offset + index;
        offset = skip_label(start + BEGIN.len());
        if text[start..offset].contains("PRIVATE KEY") {
            let footer = text[offset..].find("-----END ");
            offset = footer.map_or(text.len(), |index| skip_dashes(skip_label(skip_dashes(offset + index))));
            ranges.push(start..offset);
        }
    }
    ranges
}

/// Returns the maximal runs of ASCII bytes that satisfy `predicate`.
fn split_runs(text: &str, predicate: fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = skip_while(text, end, |byte| !predicate(byte));
        end = skip_while(text, start, predicate);
        (start < end).then_some(start..end)
    })
}

/// Kubernetes' format: `[a-z0-9]{6}.[a-z0-9]{16}`.
fn is_bootstrap_token(word: &str) -> bool {
    let is_valid = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'.';
    word.split('.').map(str::len).eq([6, 16]) && word.bytes().all(is_valid)
}

/// Whether `segment` looks like random base64. Digests, UIDs and iptables chains have a single letter case.
///
/// Not counting the change after a capital, the character class changes at about 45% of the positions in base64, and
/// at about 15% in a CamelCase name.
fn is_random(segment: &str) -> bool {
    let bytes = segment.as_bytes();
    let is_class_change = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    bytes.len() >= MIN_TOKEN_BYTES
        && bytes.iter().any(u8::is_ascii_lowercase)
        && bytes.iter().any(u8::is_ascii_uppercase)
        && bytes.windows(2).filter(is_class_change).count() * 4 > bytes.len()
}
