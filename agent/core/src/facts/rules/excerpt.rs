//! The part of a matched line that a custom check publishes by default.
//!
//! A pattern such as `error.*` matches secrets too. So the excerpt has only text that the pattern itself specifies:
//! literals, whitespace and short numbers. What a wildcard matched becomes `…`.

use regex_syntax::hir::{Capture, Class, Hir, HirKind, Repetition};

use super::quote;
use crate::parse::re2;
use crate::text::{find_secrets, replace_ranges};

const ELLIPSIS: &str = "…";
/// Enough for a PID. Longer numbers can be account or card numbers.
const MAX_DIGITS: usize = 7;
/// A case-insensitive letter compiles to a class of at most this many characters.
const MAX_CASE_VARIANTS: usize = 3;

/// Returns `None` if `pattern` specifies none of the text that it matches in `line`.
pub fn create_excerpt(pattern: &str, line: &str) -> Option<String> {
    let regex = re2::compile_tree(&capture_wildcards(&re2::parse(pattern)?))?;
    let captures = regex.captures(line)?;
    let span = captures.get_match().range();
    let wildcards = captures.iter().skip(1).flatten().map(|group| group.range());
    let digit_runs = line
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let long_numbers = digit_runs
        .scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
        .filter(|range| range.len() > MAX_DIGITS);
    // Secrets are searched in the whole line, since their key may be outside the span.
    let hidden = wildcards.chain(long_numbers).chain(find_secrets(line));
    let to_span_offset = |offset: usize| offset.clamp(span.start, span.end) - span.start;
    let hidden = hidden.map(|range| to_span_offset(range.start)..to_span_offset(range.end));
    let excerpt = replace_ranges(&line[span.clone()], hidden.collect(), ELLIPSIS);
    (!excerpt.replace(ELLIPSIS, "").trim().is_empty()).then(|| quote(&excerpt))
}

/// Returns an equivalent expression whose capture groups are exactly its wildcards.
fn capture_wildcards(expression: &Hir) -> Hir {
    let map_all = |children: &[Hir]| children.iter().map(capture_wildcards).collect();
    match expression.kind() {
        HirKind::Capture(capture) => capture_wildcards(&capture.sub),
        HirKind::Concat(children) => Hir::concat(map_all(children)),
        HirKind::Alternation(children) => Hir::alternation(map_all(children)),
        HirKind::Repetition(repetition) if repetition.max == Some(1) || !has_wildcard(expression) => {
            Hir::repetition(Repetition {
                sub: Box::new(capture_wildcards(&repetition.sub)),
                ..*repetition
            })
        }
        // A group inside a repetition would capture only the last iteration, so the repetition is captured whole.
        _ if has_wildcard(expression) => Hir::capture(Capture {
            index: 1,
            name: None,
            sub: Box::new(expression.clone()),
        }),
        _ => expression.clone(),
    }
}

fn has_wildcard(expression: &Hir) -> bool {
    match expression.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let characters = || class.iter().flat_map(|range| range.start()..=range.end());
            let is_specific = characters().nth(MAX_CASE_VARIANTS).is_none()
                || characters().all(|character| character.is_ascii_digit() || character.is_whitespace());
            !is_specific
        }
        HirKind::Class(Class::Bytes(_)) => true,
        kind => kind.subs().iter().any(has_wildcard),
    }
}
