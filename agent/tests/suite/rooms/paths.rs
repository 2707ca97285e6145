//! Finds the paths that a Rust file names, in `use` lines and in its code.

use std::collections::VecDeque;

/// Such as `["crate", "model", "Node"]`.
pub type Path = Vec<String>;

pub struct Mention {
    pub path: Path,
    pub is_reexport: bool,
}

/// The length of the comment or literal at the start of `text`.
fn skippable(text: &str) -> Option<usize> {
    let until = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    for (start, end) in [
        ("//", "\n"),
        ("/*", "*/"),
        ("r\"", "\""),
        ("r#\"", "\"#"),
        ("'\"'", ""),
        ("'\\\"'", ""),
    ] {
        if text.starts_with(start) {
            return Some(until(start.len(), end));
        }
    }
    let mut escaped = false;
    for (at, character) in text.strip_prefix('"')?.char_indices() {
        if character == '"' && !escaped {
            return Some(at + 2);
        }
        escaped = character == '\\' && !escaped;
    }
    Some(text.len())
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Words, `::` and single marks.
fn tokens(mut text: &str) -> VecDeque<&str> {
    let mut tokens = VecDeque::new();
    while let Some(first) = text.chars().next() {
        if let Some(length) = skippable(text) {
            text = &text[length..];
            continue;
        }
        let length = if is_word(first) {
            text.find(|character| !is_word(character)).unwrap_or(text.len())
        } else if text.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        if !first.is_whitespace() {
            tokens.push_back(&text[..length]);
        }
        text = &text[length..];
    }
    tokens
}

/// Takes one path off the front. One with braces gives a path for each name in them.
fn take_paths(tokens: &mut VecDeque<&str>, mut path: Path) -> Vec<Path> {
    while let Some(token) = tokens.pop_front() {
        if token == "{" {
            let mut paths = Vec::new();
            while tokens.front().is_some_and(|next| *next != "}") {
                paths.extend(take_paths(tokens, path.clone()));
                // The comma, and any `as Name` before it.
                while tokens.front().is_some_and(|next| *next != "}") && tokens.pop_front() != Some(",") {}
            }
            tokens.pop_front();
            return paths;
        }
        if token != "self" {
            path.push(token.into());
        }
        if tokens.front() != Some(&"::") {
            break;
        }
        tokens.pop_front();
    }
    vec![path]
}

/// Every path of two or more parts. A file's unit tests, at its end, are left out.
pub fn mentions(source: &str) -> Vec<Mention> {
    let mut tokens = tokens(source.split("#[cfg(test)]\nmod tests {").next().unwrap());
    let mut found = Vec::new();
    let mut before = ["", ""];
    while let Some(&token) = tokens.front() {
        if token.starts_with(is_word) && tokens.get(1) == Some(&"::") {
            let is_reexport = matches!(before, ["pub" | ")", "use"]);
            for path in take_paths(&mut tokens, Path::new()) {
                found.push(Mention { path, is_reexport });
            }
        } else {
            tokens.pop_front();
        }
        before = [before[1], token];
    }
    found
}
