//! Finds the end of a value in shell, JSON, YAML or INI syntax. Every offset is a byte offset at a character boundary.

use std::ops::Range;

/// Returns the first offset from `start` whose byte fails `predicate`, or the length of `text`.
pub fn skip_while(text: &str, start: usize, predicate: impl Fn(u8) -> bool) -> usize {
    start + text[start..].bytes().take_while(|byte| predicate(*byte)).count()
}

pub fn skip_blanks(text: &str, start: usize) -> usize {
    skip_while(text, start, |byte| matches!(byte, b' ' | b'\t'))
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Returns the offset after a quote at `start`. Each level of string escaping adds backslashes before it.
pub fn skip_quote(text: &str, start: usize) -> Option<usize> {
    let offset = skip_while(text, start, |byte| byte == b'\\');
    text[offset..].starts_with(['"', '\'', '`']).then_some(offset + 1)
}

/// Returns the content of the string that opens at `start`. An unterminated string extends to the end of `text`.
pub fn find_quoted(text: &str, start: usize) -> Option<Range<usize>> {
    let content_start = skip_quote(text, start)?;
    let bytes = text.as_bytes();
    let quote = bytes[content_start - 1];
    let escape_count = content_start - 1 - start;
    let mut backslash_count = 0;
    for (offset, byte) in bytes.iter().enumerate().skip(content_start) {
        // At this level of escaping, one literal backslash is written as 2 * (escape_count + 1) backslashes.
        let is_delimiter = *byte == quote && backslash_count % (2 * escape_count + 2) == escape_count;
        // SQL and YAML double a quote to escape it, and a shell joins adjacent strings.
        let continues = |next: &u8| next.is_ascii_alphanumeric() || *next == quote;
        if is_delimiter && !bytes.get(offset + 1).is_some_and(continues) {
            return Some(content_start..offset - escape_count);
        }
        backslash_count = if *byte == b'\\' { backslash_count + 1 } else { 0 };
    }
    Some(content_start..text.len())
}

/// Returns the end of the list or object that opens at `start`.
pub fn find_collection_end(text: &str, start: usize) -> Option<usize> {
    if !text[start..].starts_with(['[', '{']) {
        return None;
    }
    let mut depth = 0_usize;
    let mut offset = start;
    while let Some(character) = text[offset..].chars().next() {
        offset = match character {
            '"' | '\\' => match find_quoted(text, offset) {
                Some(content) => skip_quote(text, content.end).unwrap_or(content.end),
                None => skip_while(text, offset, |byte| byte == b'\\'),
            },
            _ => offset + character.len_utf8(),
        };
        match character {
            '[' | '{' => depth += 1,
            ']' | '}' if depth > 1 => depth -= 1,
            // A password may start with a bracket.
            ']' | '}' if text[offset..].starts_with(char::is_alphanumeric) => return Some(find_word_end(text, offset)),
            ']' | '}' => break,
            _ => {}
        }
    }
    Some(offset)
}

/// Returns the offset of the next whitespace that no backslash escapes.
pub fn find_word_end(text: &str, start: usize) -> usize {
    let mut end = start;
    loop {
        end = skip_while(text, end, |byte| !byte.is_ascii_whitespace());
        if !(text[..end].ends_with('\\') && text[end..].starts_with(' ')) {
            return end;
        }
        end += 1;
    }
}

/// Returns the end of the line at `start`, or of the last following line that is indented by more than `indent`.
pub fn find_block_end(text: &str, start: usize, indent: usize) -> usize {
    let mut end = start;
    loop {
        end = skip_while(text, end, |byte| byte != b'\n');
        let next_line = skip_while(text, end, |byte| matches!(byte, b'\n' | b'\r'));
        if skip_blanks(text, next_line) - next_line <= indent {
            return end;
        }
        end = next_line;
    }
}
