//! Finds user information and query strings in URLs, DSNs and proxy addresses, with or without a scheme.

use std::ops::Range;

pub fn find_credentials(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut ranges = Vec::new();
    let mut start = 0;
    for end in 0..=bytes.len() {
        // Compact JSON has no whitespace between its strings.
        let is_word_end = matches!(
            bytes[end..],
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] | [b'"', b':' | b',', ..]
        );
        if is_word_end {
            let word = &text[start..end];
            let found = find_user_info(word).into_iter().chain(find_query(word));
            ranges.extend(found.map(|range| start + range.start..start + range.end));
            start = end + 1;
        }
    }
    ranges
}

/// An unencoded password can contain `@` and `/`, so the range extends to the last `@` that starts no digest.
fn find_user_info(word: &str) -> Option<Range<usize>> {
    let is_digest = |index: usize| ["@sha256:", "@sha512:"].iter().any(|it| word[index..].starts_with(it));
    let (end, _) = word.rmatch_indices('@').find(|(index, _)| !is_digest(*index))?;
    let prefix = &word[..end];
    // A leading colon follows a JSON key.
    let (colon, _) = prefix.match_indices(':').find(|(index, _)| *index > 0)?;
    if prefix[colon..].starts_with("://") {
        let authority = &prefix[colon + 3..];
        let is_in_path = authority.contains('/') && !authority.contains(':');
        return (!is_in_path).then_some(colon + 3..end);
    }
    let delimiter = prefix[..colon].rfind(['=', '"', '\'', '`', '/', '(', '[', '{', ',']);
    Some(delimiter.map_or(0, |index| index + 1)..end)
}

/// Any parameter can hold a signature or a token, so the range is the whole query.
fn find_query(word: &str) -> Option<Range<usize>> {
    let (path, query) = word.split_once('?')?;
    let query = query.trim_end_matches(['"', '\'', '`', '\\', '}']);
    let start = path.len() + 1;
    (path.contains("//") || query.contains('=')).then_some(start..start + query.len())
}
