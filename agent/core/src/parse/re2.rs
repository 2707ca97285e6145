//! Compiles a pattern that is written for Go's RE2. Rust's syntax is nearly the same; the differences are rewritten.

use regex::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;

use crate::text::{clean, shorten};

const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_CACHE_BYTES: usize = 256 * 1024;

/// The error is a whole sentence.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    build_regex(&translate(pattern)).map_err(|error| {
        // The lines before the last show the rewritten pattern.
        let words = error.to_string();
        let why = words.lines().last().unwrap_or_default().trim_start_matches("error: ");
        clean(&format!("`{}` is not a valid pattern: {why}", shorten(pattern, 80)))
    })
}

/// Returns the syntax tree of `pattern`, or `None` if it is invalid.
pub fn parse(pattern: &str) -> Option<Hir> {
    ParserBuilder::new().octal(true).build().parse(&translate(pattern)).ok()
}

/// Returns `None` if the compiled `tree` exceeds `MAX_COMPILED_BYTES`.
pub fn compile_tree(tree: &Hir) -> Option<Regex> {
    build_regex(&tree.to_string()).ok()
}

fn build_regex(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern)
        .octal(true)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_CACHE_BYTES)
        .build()
}

fn translate(pattern: &str) -> String {
    let mut output = String::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            output.push_str(&regex::escape(literal));
            rest = after;
        } else if first == '\\' {
            output.push_str(&take_escape(&mut rest));
        } else if first == '[' {
            output.push_str(&take_class(&mut rest));
        } else {
            if first == '{' && !starts_with_repeat(rest) {
                output.push('\\');
            }
            output.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    output
}

/// `{2}`, `{2,}` or `{2,5}`. Any other brace is literal.
fn starts_with_repeat(text: &str) -> bool {
    let Some((inside, _)) = text[1..].split_once('}') else {
        return false;
    };
    let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
    !least.is_empty() && least.bytes().chain(most.bytes()).all(|byte| byte.is_ascii_digit())
}

fn take<'a>(rest: &mut &'a str, bytes: usize) -> &'a str {
    let (taken, after) = rest.split_at(rest.ceil_char_boundary(bytes));
    *rest = after;
    taken
}

/// `rest` starts with a backslash.
fn take_escape(rest: &mut &str) -> String {
    let length = match rest.as_bytes() {
        [_, b'p' | b'P' | b'x', b'{', ..] => rest.find('}').map_or(rest.len(), |end| end + 1),
        [_, b'p' | b'P', ..] => 3,
        [_, b'x', ..] => 4,
        [_, b'0'..=b'7', more @ ..] => 2 + more.iter().take(2).take_while(|byte| byte.is_ascii_digit()).count(),
        _ => 2,
    };
    // RE2's classes and word boundaries know only ASCII.
    let rewritten = match take(rest, length) {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        r"\b" => r"(?-u:\b)",
        r"\B" => r"(?-u:\B)",
        r"\<" => "<",
        r"\>" => ">",
        // RE2 has no such reference, and Rust would take it for a character's number.
        r"\1" | r"\2" | r"\3" | r"\4" | r"\5" | r"\6" | r"\7" => r"\8",
        other => other,
    };
    rewritten.replace(r"\p{^", r"\P{")
}

/// `rest` starts with a bracket. Inside it RE2 has no nested classes, and no operators such as `&&`.
fn take_class(rest: &mut &str) -> String {
    let opening = if rest.starts_with("[^") { 2 } else { 1 };
    let mut output = take(rest, opening).to_owned();
    while !rest.is_empty() {
        if rest.starts_with(']') && output.len() > opening {
            output.push_str(take(rest, 1));
            break;
        }
        if rest.starts_with("[:")
            && let Some(end) = rest[2..].find(":]")
        {
            output.push_str(take(rest, end + 4));
            continue;
        }
        let member = take_member(rest);
        let is_class = member.starts_with('[') || member.starts_with(r"\p") || member.starts_with(r"\P");
        output.push_str(&member);
        if !is_class && rest.starts_with('-') && !rest.starts_with("-]") {
            output.push_str(take(rest, 1));
            output.push_str(&take_member(rest));
        }
    }
    output
}

fn take_member(rest: &mut &str) -> String {
    if rest.starts_with('\\') {
        take_escape(rest)
    } else {
        regex::escape(take(rest, 1))
    }
}

/// The same pattern for RE2, of one that is written for `grep -i`.
pub fn from_grep(pattern: &str) -> String {
    let is_switched = |character: char| "(){}|+?".contains(character);
    let mut output = String::from("(?i)");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some(next) if is_switched(next) => output.push(next),
                next => output.extend(['\\'].into_iter().chain(next)),
            },
            plain if is_switched(plain) => output.extend(['\\', plain]),
            other => output.push(other),
        }
    }
    output
}
