//! What a kubelet prints when it refuses to start.

use crate::text;

/// Leaves out what a kubelet says on its way, such as OpenShift's warnings about feature gates that it then ignores.
pub fn without_chatter(output: &str) -> String {
    let kept: Vec<_> = output.lines().filter(|line| !is_chatter(line)).collect();
    // Usage text can follow the one line that matters.
    text::shorten(&kept.join("\n"), 4096)
}

/// klog starts a line with its level and the month, as in `I0131`.
fn is_chatter(line: &str) -> bool {
    matches!(line.as_bytes(), [b'I' | b'W', b'0'..=b'1', b'0'..=b'9', ..]) || line.starts_with("Flag --")
}

/// The version in the answer to `--version`.
pub fn version(output: &str) -> Option<&str> {
    let mut named = output
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Kubernetes "));
    named.find(|version| crate::model::Version::parse(version).is_some())
}

/// Why a kubelet could not parse its command line. It names one mistake at a time.
#[derive(Debug, Clone, PartialEq)]
pub enum Mistake {
    UnknownFlag(String),
    InvalidValue(String),
    MissingValue(String),
    /// A word that is neither a flag nor a flag's value. It may be a secret, and is not for display.
    StrayWord(String),
    Malformed,
    /// Its own words, made fit for display.
    Other(String),
}

pub fn mistake(output: &str) -> Option<Mistake> {
    // klog escapes the quotes of a message that has one line.
    let output = output.replace("\\\"", "\"");
    if let Some(name) = flag_after(&output, "unknown flag: --") {
        return Some(Mistake::UnknownFlag(name));
    }
    if let Some(name) = flag_after(&output, "flag needs an argument: --") {
        return Some(Mistake::MissingValue(name));
    }
    if let Some(name) = flag_after(&output, "flag needs an argument: '") {
        return Some(Mistake::MissingValue(name));
    }
    if let Some(name) = flag_after(&output, "\" for \"--") {
        return Some(Mistake::InvalidValue(name));
    }
    if let Some(word) = line_after(&output, "unknown command ") {
        return Some(Mistake::StrayWord(word.trim_end_matches('"').into()));
    }
    if output.contains("failed to parse kubelet flag") {
        return Some(Mistake::Malformed);
    }
    None
}

/// The words with which it gave up, for any reason but the rights that it lacks when nodetend asks it.
///
/// `values` are those of its arguments, any of which may be a secret.
pub fn refusal<'a>(output: &str, values: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let markers = ["\"command failed\" err=\"", "\"command failed\",\"err\":\"", "Error: "];
    let mut words = markers.iter().find_map(|marker| line_after(output, marker))?.to_owned();
    let for_want_of_rights = [
        "permission denied",
        "not permitted",
        "uid `0`",
        "network is unreachable",
    ];
    if for_want_of_rights.iter().any(|text| words.contains(text)) {
        return None;
    }
    for value in values
        .into_iter()
        .filter(|value| value.len() >= 6 && !value.starts_with('/'))
    {
        words = words.replace(value, "[redacted]");
    }
    Some(for_display(&words))
}

fn line_after<'a>(output: &'a str, marker: &str) -> Option<&'a str> {
    let (_, rest) = output.split_once(marker)?;
    rest.lines().next()
}

fn flag_after(output: &str, marker: &str) -> Option<String> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
    let name = line_after(output, marker)?.split(ends_name).next()?;
    Some(name.replace('_', "-"))
}

/// Why this feature gate is refused, if it is.
pub fn refused_gate(output: &str, gate: &str) -> Option<&'static str> {
    if names_whole(output, &format!("unrecognized feature gate: {gate}")) {
        return Some("it has no such gate");
    }
    if names_whole(output, &format!("cannot set feature gate {gate}")) {
        return Some("the gate is locked");
    }
    None
}

fn names_whole(output: &str, phrase: &str) -> bool {
    let mut what_follows = output.split(phrase).skip(1);
    what_follows.any(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// Its objection to flags that it could parse, such as a label that a node may not give itself.
pub fn flag_objection(output: &str) -> Option<String> {
    line_after(output, "failed to validate kubelet flags: ").map(for_display)
}

/// Its objections to a config, apart from those that mention one of `expected`. `None` if it stopped for another reason.
pub fn objections(output: &str, expected: &[&str]) -> Option<Vec<String>> {
    const BEFORE_VALIDATION: [&str; 6] = [
        "failed to decode: ",
        "failed to load kubelet dropin file, path: ",
        "failed to merge kubelet configs: ",
        "failed to load kubelet config file, ",
        "failed to set feature gates from initial flags-based config: ",
        "initialize logging: ",
    ];
    for marker in BEFORE_VALIDATION {
        if let Some(problem) = line_after(output, marker) {
            // After these words it quotes the whole file.
            return Some(vec![for_display(before(problem, " in '"))]);
        }
    }
    let all = before(
        line_after(output, "failed to validate kubelet configuration, error: ")?,
        ", path: ",
    );
    let all = all
        .strip_prefix('[')
        .and_then(|list| list.strip_suffix(']'))
        .unwrap_or(all);
    let mut objections = Vec::new();
    for problem in all
        .split("invalid configuration: ")
        .flat_map(|part| part.split(", inclusive, "))
    {
        let shown = for_display(problem);
        if !shown.is_empty() && !expected.iter().any(|text| problem.contains(text)) {
            objections.push(shown);
        }
    }
    Some(objections)
}

fn before<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or(text, |(start, _)| start)
}

/// Ends at the quote that closes klog's message.
fn for_display(problem: &str) -> String {
    let problem = problem.replace("\\\"", "'");
    let problem = before(&problem, "\"").trim_end_matches([',', ' ']);
    text::shorten(&text::redact(&super::error_words::hide_yaml_values(problem)), 300)
}
