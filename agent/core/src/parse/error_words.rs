//! Cuts an error of the kubelet or the runtime down to the part that tells something.

use crate::text;

/// A long error keeps its start, which says what was tried, and its end, which says what went wrong.
const HEAD_BYTES: usize = 120;
const TAIL_BYTES: usize = 330;
const ID_DIGITS: usize = 64;

/// Words that each layer on the way adds to any error.
const WRAPPERS: [&str; 4] = [
    "failed to start sandbox \"…\": ",
    "failed to create containerd task: ",
    "failed to create shim task: ",
    "failed to run Kubelet: ",
];

/// The first line of a Go program's crash contains one of these.
pub const GO_CRASH_MARKERS: [&str; 6] = [
    "runtime/cgo: ",
    "runtime: failed to create",
    "panic: ",
    "fatal error: ",
    "SIGSEGV: ",
    "SIGABRT: ",
];

/// Cuts `error` after the first line of a Go crash. Its line breaks may be escaped, or replaced by spaces.
pub fn strip_go_trace(error: &str) -> &str {
    let find_first = |text: &str, markers: &[&str]| markers.iter().filter_map(|marker| text.find(marker)).min();
    let Some(start) = find_first(error, &GO_CRASH_MARKERS) else {
        return error;
    };
    let crash = &error[start..];
    let Some(trace_start) = find_first(crash, &["goroutine ", "PC=0x", "[signal "]) else {
        return error;
    };
    let line_length = find_first(&crash[..trace_start], &["\n", "\\n"]).unwrap_or(trace_start);
    error[..start + line_length].trim_end_matches(['\\', ' '])
}

/// Removes the words of a command line that a Go program's flag parser quotes in `error`. Any of them can be a secret.
fn hide_arguments(error: &str) -> String {
    for marker in ["invalid argument ", "invalid value "] {
        // The parser's own reason, after the flag's name, can repeat the value.
        if let Some((before, rest)) = error.split_once(marker)
            && let Some((_, flag)) = [" for \"-", " for \\\"-", " for flag -"]
                .iter()
                .find_map(|start| rest.rsplit_once(start))
        {
            let mut name = flag
                .trim_start_matches('-')
                .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
            return format!("{before}{marker}[redacted] for --{}", name.next().unwrap_or_default());
        }
    }
    for marker in ["unknown command ", "unknown shorthand flag: ", "bad flag syntax: "] {
        if let Some((before, _)) = error.split_once(marker) {
            return format!("{before}{marker}[redacted]");
        }
    }
    hide_yaml_values(error)
}

/// Removes the content of a file that Go's YAML parser quotes in `error`: an alias in single quotes, a value in backticks.
pub(super) fn hide_yaml_values(error: &str) -> String {
    let Some((before, message)) = error.split_once("yaml: ") else {
        return error.into();
    };
    for (opening, closing) in [("anchor '", '\''), (" `", '`')] {
        if let Some((start, rest)) = message.split_once(opening) {
            let end = rest.rsplit_once(closing).map_or("", |(_, end)| end);
            return format!("{before}yaml: {start}{opening}[redacted]{closing}{end}");
        }
    }
    error.into()
}

/// One short line without credentials. It stays the same from one attempt to the next, as it has no IDs.
pub fn telling(line: &str) -> String {
    // Only the escaped text shows where a quoted secret ends, and only the unescaped text shows its line breaks.
    let message = text::redact(&hide_arguments(strip_go_trace(&of_log_line(line))));
    let mut words = without_ids(&unescaped(&message));
    for wrapper in WRAPPERS {
        words = words.replace(wrapper, "");
    }
    words = without_spans(&words, "rpc error: code = ", " desc = ");
    // The shim says this whenever runc did not get as far as its log. The cause follows it.
    words = without_spans(&words, "unable to retrieve OCI runtime error (", "): ");
    let words: Vec<_> = words.split_whitespace().collect();
    shorten_middle(&text::clean(&text::redact(&words.join(" "))))
}

/// The message and the error of a line of klog or logrus, without its time and other fields.
fn of_log_line(line: &str) -> String {
    let mut line = line;
    if let Some((header, rest)) = line.split_once("] ")
        && header.contains(".go:")
        && !header.contains('"')
    {
        line = rest;
    }
    let message = match line.strip_prefix('"') {
        Some(rest) => Some(quoted(rest)),
        None if line.starts_with("time=") => field(line, "msg"),
        None => return line.into(),
    };
    match (message, field(line, "err").or_else(|| field(line, "error"))) {
        (Some("command failed" | "Unhandled Error"), Some(error)) => error.into(),
        (Some(message), Some(error)) => format!("{message}: {error}"),
        _ => line.into(),
    }
}

/// The value of `name="…"`, still escaped.
pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    Some(quoted(line.split_once(&format!(" {name}=\""))?.1))
}

/// Up to the first quote that is not escaped.
fn quoted(rest: &str) -> &str {
    let mut escaped = false;
    for (at, c) in rest.char_indices() {
        if c == '"' && !escaped {
            return &rest[..at];
        }
        escaped = c == '\\' && !escaped;
    }
    rest
}

/// Each layer quotes the error of the one below it again.
pub fn unescaped(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut escaped = false;
    for c in text.chars() {
        match c {
            '\\' => {}
            'n' | 't' if escaped => plain.push(' '),
            'x' | 'u' if escaped => plain.extend(['\\', c]),
            _ => plain.push(c),
        }
        escaped = c == '\\';
    }
    plain
}

fn without_ids(text: &str) -> String {
    let mut short = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c: char| !c.is_ascii_hexdigit()) {
        let after = piece.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        if piece.len() - after.len() == ID_DIGITS {
            short.extend(["…", after]);
        } else {
            short.push_str(piece);
        }
    }
    short
}

fn without_spans(text: &str, start: &str, end: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some((before, span)) = rest.split_once(start)
        && let Some((_, after)) = span.split_once(end)
    {
        kept.push_str(before);
        rest = after;
    }
    kept + rest
}

fn shorten_middle(text: &str) -> String {
    if text.len() <= HEAD_BYTES + TAIL_BYTES {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let tail = &text[text.ceil_char_boundary(text.len() - TAIL_BYTES)..];
    format!("{head} […] {tail}")
}
