//! `KEY=value` files, read the way systemd reads an `EnvironmentFile`.

use std::iter::Peekable;
use std::str::Chars;

pub fn parse(text: &str) -> Vec<(String, String)> {
    let mut chars = text.chars().peekable();
    let mut pairs = Vec::new();
    loop {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let Some(&first) = chars.peek() else { return pairs };
        let comment = first == '#' || first == ';';
        let key: String = std::iter::from_fn(|| chars.next_if(|c| *c != '\n' && (comment || *c != '='))).collect();
        if chars.next() == Some('=') {
            let value = value(&mut chars);
            // systemd drops `export KEY=…` too.
            if valid_name(key.trim_end()) {
                pairs.push((key.trim_end().to_owned(), value));
            }
        }
    }
}

pub fn valid_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Quotes count only at the start of a value or after another quoted part.
fn value(chars: &mut Peekable<Chars<'_>>) -> String {
    let mut value = String::new();
    loop {
        while chars.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
        match chars.next_if(|c| matches!(c, '\'' | '"')) {
            Some('\'') => value.extend(chars.by_ref().take_while(|c| *c != '\'')),
            Some(_) => double_quoted(chars, &mut value),
            None => break,
        }
    }
    let mut kept = value.len();
    while let Some(c) = chars.next().filter(|c| *c != '\n') {
        match c {
            '\\' => value.extend(chars.next().filter(|c| *c != '\n')),
            _ => value.push(c),
        }
        if !matches!(c, ' ' | '\t') {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}

fn double_quoted(chars: &mut Peekable<Chars<'_>>, value: &mut String) {
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        if c != '\\' {
            value.push(c);
            continue;
        }
        match chars.next() {
            Some('\n') | None => {}
            Some(escaped @ ('"' | '\\' | '`' | '$')) => value.push(escaped),
            Some(other) => value.extend(['\\', other]),
        }
    }
}
