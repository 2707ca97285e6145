//! Finds values whose key, header name or command-line flag marks them as credentials.

use std::ops::Range;

use super::values::{
    find_block_end, find_collection_end, find_quoted, find_word_end, is_name_byte, skip_blanks, skip_quote, skip_while,
};

/// These match anywhere in a name, ignoring case and punctuation.
const PASSWORD_PARTS: [&str; 2] = ["passw", "passphrase"];
const SECRET_PARTS: [&str; 8] = [
    "token",
    "secret",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "keydata",
    "sessionid",
];
/// These match only the last word of a name, so `auth` does not match `author`.
const PASSWORD_WORDS: [&str; 3] = ["pass", "pw", "pwd"];
const SECRET_WORDS: [&str; 14] = [
    "auth",
    "bearer",
    "cred",
    "creds",
    "dsn",
    "jwt",
    "key",
    "otp",
    "pat",
    "pin",
    "psk",
    "session",
    "sig",
    "signature",
];
/// A name with one of these as its last word refers to a credential, and does not hold one.
const REFERENCE_WORDS: [&str; 8] = ["dir", "file", "name", "namespace", "path", "ref", "ttl", "type"];
/// Longer separators precede their prefixes.
const SEPARATORS: [&str; 9] = ["=>", ":=", "=", ":", "%3D", "%3d", "%3A", "%3a", "\\u003d"];
/// Commands that take a password after a one-letter flag.
const PASSWORD_FLAGS: [(&str, &str); 8] = [
    ("ldapsearch", "-w"),
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mysql", "-p"),
    ("mysqladmin", "-p"),
    ("mysqldump", "-p"),
    ("redis-cli", "-a"),
    ("sshpass", "-p"),
];

#[derive(Clone, Copy, PartialEq)]
enum KeyKind {
    /// An HTTP header, whose value extends to the end of the line.
    Header,
    /// Its value may contain spaces.
    Password,
    Token,
}

fn classify_name(name: &str) -> Option<KeyKind> {
    let name = name.trim_end_matches(|character: char| !character.is_ascii_alphabetic());
    let starts_word =
        |pair: &[u8]| !pair[0].is_ascii_alphabetic() || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let boundary = name.as_bytes().windows(2).rposition(starts_word);
    let last_word = &name[boundary.map_or(0, |index| index + 1)..];
    let ends_with_any = |words: &[&str]| words.iter().any(|word| last_word.eq_ignore_ascii_case(word));
    let mut letters = name.to_ascii_lowercase();
    letters.retain(|character| character.is_ascii_alphabetic());
    let contains_any = |parts: &[&str]| parts.iter().any(|part| letters.contains(part));
    if ends_with_any(&REFERENCE_WORDS) {
        None
    } else if ends_with_any(&["authorization", "cookie"]) {
        Some(KeyKind::Header)
    } else if contains_any(&PASSWORD_PARTS) || ends_with_any(&PASSWORD_WORDS) {
        Some(KeyKind::Password)
    } else {
        (contains_any(&SECRET_PARTS) || ends_with_any(&SECRET_WORDS)).then_some(KeyKind::Token)
    }
}

pub fn find_values(text: &str) -> Vec<Range<usize>> {
    let mut scanner = Scanner {
        text,
        line_start: 0,
        indent: skip_blanks(text, 0),
        previous_kind: None,
        password_flag: None,
    };
    let mut ranges = Vec::new();
    let mut offset = 0;
    while let Some(character) = text[offset..].chars().next() {
        let name = offset..skip_while(text, offset, is_name_byte);
        if name.is_empty() {
            offset = skip_color_code(text, offset).max(offset + character.len_utf8());
            if character == '\n' {
                (scanner.line_start, scanner.indent) = (offset, skip_blanks(text, offset) - offset);
            }
            continue;
        }
        let value = scanner.find_value(&name);
        offset = value.as_ref().map_or(name.end, |value| value.end.max(name.end));
        ranges.extend(value);
    }
    ranges
}

/// Returns the offset after an ANSI colour code at `start`, or `start` if there is none.
fn skip_color_code(text: &str, start: usize) -> usize {
    if !text[start..].starts_with("\u{1b}[") {
        return start;
    }
    let end = skip_while(text, start + 2, |byte| byte.is_ascii_digit() || byte == b';');
    if text[end..].starts_with('m') { end + 1 } else { start }
}

struct Scanner<'a> {
    text: &'a str,
    line_start: usize,
    indent: usize,
    /// The kind of the previous name, for `name: DB_PASSWORD` followed by `value: …`.
    previous_kind: Option<KeyKind>,
    /// The password flag of the last command seen.
    password_flag: Option<&'static str>,
}

impl Scanner<'_> {
    /// Returns the credential that follows the name at `range`.
    fn find_value(&mut self, range: &Range<usize>) -> Option<Range<usize>> {
        let name = &self.text[range.clone()];
        // The first letter may belong to an escape sequence such as `\n`.
        let is_escaped = self.text[..range.start].ends_with('\\') && name.starts_with(['n', 'r', 't']);
        let unescaped_name = &name[usize::from(is_escaped)..];
        if unescaped_name.is_empty() {
            return None;
        }
        let inherited_kind = self
            .previous_kind
            .filter(|_| unescaped_name.eq_ignore_ascii_case("value"));
        self.previous_kind = classify_name(unescaped_name).or_else(|| is_escaped.then(|| classify_name(name))?);
        if let Some((_, flag)) = PASSWORD_FLAGS.iter().find(|(command, _)| *command == name) {
            self.password_flag = Some(flag);
        }
        let kind = self.previous_kind.or(inherited_kind);
        let value = kind.and_then(|kind| self.find_assigned_value(range, kind));
        value.or_else(|| self.find_argument(range, kind))
    }

    /// Handles `name=value`, `"name": value` and `<name>value</name>`.
    fn find_assigned_value(&self, name: &Range<usize>, kind: KeyKind) -> Option<Range<usize>> {
        let text = self.text;
        let prefix = &text[..name.start];
        if prefix.ends_with('<') && text[name.end..].starts_with('>') {
            return Some(name.end + 1..skip_while(text, name.end, |byte| byte != b'<'));
        }
        let mut offset = skip_color_code(text, name.end);
        offset = skip_quote(text, offset).unwrap_or(offset);
        if text[offset..].starts_with("%22") {
            offset += 3;
        }
        offset = skip_blanks(text, offset);
        let separator = SEPARATORS.into_iter().find(|it| text[offset..].starts_with(it))?;
        // A path before an error, or an image name before its tag.
        if separator == ":" && prefix.ends_with('/') {
            return None;
        }
        offset = skip_color_code(text, offset + separator.len());
        let start = skip_blanks(text, offset);
        let is_spaced = start > offset || text[start..].starts_with(['\r', '\n']);
        let is_first_in_line = name.start == self.line_start + self.indent;
        let value = if let Some(value) = find_delimited(text, start) {
            value
        } else if is_boolean(&text[start..]) {
            return None;
        } else if kind == KeyKind::Header || (is_spaced && (is_first_in_line || kind == KeyKind::Password)) {
            start..find_block_end(text, start, self.indent)
        } else if prefix.ends_with(';') {
            start..skip_while(text, start, |byte| !matches!(byte, b';' | b'\n'))
        } else {
            start..find_word_end(text, start)
        };
        // Controllers log `key="namespace/name"`.
        let is_object_key = &text[name.clone()] == "key" && is_path(&text[value.clone()]);
        (!is_object_key).then_some(value)
    }

    /// Handles a value that only whitespace separates from its flag or keyword.
    fn find_argument(&self, range: &Range<usize>, kind: Option<KeyKind>) -> Option<Range<usize>> {
        let text = self.text;
        let name = &text[range.clone()];
        let find_word = |start| find_delimited(text, start).unwrap_or_else(|| start..find_word_end(text, start));
        if let Some(flag) = self.password_flag
            && name.starts_with(flag)
            && !name.starts_with("-passw")
        {
            return Some(find_word(skip_blanks(text, range.start + flag.len())));
        }
        let is_flag = name.starts_with('-');
        let start = match skip_quote(text, range.end) {
            // The next element of a JSON array.
            Some(offset) if is_flag && text[offset..].starts_with(',') => skip_blanks(text, offset + 1),
            _ => skip_blanks(text, range.end),
        };
        if start == range.end || text[start..].starts_with('-') || text[..range.start].ends_with('/') {
            return None;
        }
        let word = &text[start..skip_while(text, start, |byte| !byte.is_ascii_whitespace() && byte != b',')];
        let is_any = |keywords: &[&str]| keywords.iter().any(|keyword| name.eq_ignore_ascii_case(keyword));
        let is_quoted = skip_quote(text, start).is_some();
        let is_secret = if is_flag {
            kind.is_some() || (is_any(&["-u", "--user", "--proxy-user"]) && word.contains([':', '%']))
        } else if is_any(&["bearer"]) {
            !["token", "tokens"].contains(&word.trim_end_matches(['.', ':', ';']))
        } else if is_any(&["password", "passwd", "passphrase"]) {
            is_quoted || is_opaque(word)
        } else if is_any(&["by"]) {
            is_quoted && (text[..range.start].ends_with("IDENTIFIED ") || text[..range.start].ends_with("identified "))
        } else {
            is_any(&["basic", "token"]) && is_opaque(word)
        };
        is_secret.then(|| find_word(start))
    }
}

fn find_delimited(text: &str, start: usize) -> Option<Range<usize>> {
    find_quoted(text, start).or_else(|| Some(start..find_collection_end(text, start)?))
}

fn is_boolean(value: &str) -> bool {
    let remainder = value.strip_prefix("true").or_else(|| value.strip_prefix("false"));
    remainder.is_some_and(|text| text.is_empty() || text.starts_with([' ', '\n', ',', '}', '"']))
}

fn is_path(value: &str) -> bool {
    value.contains('/') && (value.bytes()).all(|byte| byte == b'/' || is_name_byte(byte) && !byte.is_ascii_uppercase())
}

/// Whether `word` is neither prose nor a path: after its first character it has a digit or an upper-case letter.
fn is_opaque(word: &str) -> bool {
    let mut tail = word.bytes().skip(1);
    word.len() >= 6 && !word.starts_with('/') && tail.any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}
