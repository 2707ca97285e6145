//! systemd service units: which command a unit's files would start, and which file each word comes from.

use std::collections::{BTreeMap, HashMap};

use super::environment;
use crate::model::Sourced;

/// The directives that decide the command line, collected from a unit file and its drop-ins.
#[derive(Debug, Clone, Default)]
pub struct Service {
    /// Every ExecStart as written, also those that a later file reset.
    pub exec_starts: Vec<Sourced>,
    /// How many of the last of those are in force. systemd refuses a service with none, or more than one.
    pub in_force: usize,
    pub environment: Vec<(String, Sourced)>,
    /// Paths, with "-" in front of optional ones.
    pub environment_files: Vec<Sourced>,
    /// The commands that systemd runs around the main one, each with the name of its directive.
    pub hooks: Vec<(String, Sourced)>,
    /// The names of the other directives that could keep the process from starting or working.
    pub other_directives: Vec<Sourced>,
    /// The same directives by name, with their values, which can be secrets.
    pub directive_lines: Vec<(String, Sourced)>,
}

const HOOKS: [&str; 5] = [
    "ExecCondition",
    "ExecStartPre",
    "ExecStartPost",
    "ExecStop",
    "ExecStopPost",
];

/// Directives that describe, order or account for a unit, or say what happens after it ends.
const HARMLESS: [&str; 16] = [
    "After",
    "Before",
    "CPUAccounting",
    "Description",
    "Documentation",
    "MemoryAccounting",
    "RequiredBy",
    "Restart",
    "RestartSec",
    "StartLimitBurst",
    "StartLimitInterval",
    "StartLimitIntervalSec",
    "SyslogIdentifier",
    "TasksAccounting",
    "WantedBy",
    "Wants",
];

impl Service {
    pub fn read(&mut self, file: &str, text: &str) {
        let mut in_service = false;
        for line in logical_lines(text) {
            if line.starts_with('[') {
                in_service = line == "[Service]";
            }
            let Some((key, value)) = line.split_once('=') else {
                continue;
            };
            let key = key.trim();
            let value = Sourced {
                value: value.trim().to_owned(),
                file: file.to_owned(),
            };
            if in_service {
                self.set(key, value);
            } else {
                self.note_other(key, value);
            }
        }
    }

    /// An empty value resets a directive.
    fn set(&mut self, key: &str, given: Sourced) {
        let resets = given.value.is_empty();
        match key {
            "ExecStart" if resets => self.in_force = 0,
            "ExecStart" => {
                self.in_force += 1;
                self.exec_starts.push(given);
            }
            "Environment" if resets => self.environment.clear(),
            "Environment" => self.assign(&given),
            "EnvironmentFile" if resets => self.environment_files.clear(),
            "EnvironmentFile" => self.environment_files.push(given),
            _ if HOOKS.contains(&key) && resets => self.hooks.retain(|(directive, _)| directive != key),
            _ if HOOKS.contains(&key) => self.hooks.push((key.into(), given)),
            _ => self.note_other(key, given),
        }
    }

    fn assign(&mut self, line: &Sourced) {
        for word in words(&line.value, true) {
            if let Some((name, value)) = word.split_once('=')
                && environment::valid_name(name)
            {
                let value = Sourced {
                    value: value.into(),
                    file: line.file.clone(),
                };
                self.environment.push((name.into(), value));
            }
        }
    }

    fn note_other(&mut self, key: &str, line: Sourced) {
        // systemd ignores a line that names no directive, and such a line may be the rest of a secret.
        let is_directive = key.starts_with(|c: char| c.is_ascii_uppercase()) && key.chars().all(char::is_alphanumeric);
        if is_directive && !HARMLESS.contains(&key) {
            self.other_directives.push(Sourced {
                value: key.into(),
                file: line.file.clone(),
            });
            self.directive_lines.push((key.into(), line));
        }
    }

    /// The values of `directive_lines` by directive, in the order in which they apply.
    pub fn get_directive_values(&self) -> BTreeMap<String, Vec<String>> {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (name, line) in &self.directive_lines {
            values.entry(name.clone()).or_default().push(line.value.clone());
        }
        values
    }

    pub fn commands_before(&self) -> impl Iterator<Item = &str> {
        let before = self.hooks.iter().filter(|(directive, _)| directive == "ExecStartPre");
        before.map(|(_, line)| line.value.as_str())
    }

    /// Whether a command runs first, which may write files.
    pub fn prepares(&self) -> bool {
        self.commands_before().next().is_some()
    }

    pub fn swaps_off(&self) -> bool {
        self.commands_before().any(|line| line.contains("swapoff"))
    }

    /// Whether a command that runs first is an `rm` of this path.
    pub fn removes(&self, path: &str) -> bool {
        self.commands_before()
            .any(|line| program_name(line) == "rm" && words(line, true).iter().any(|word| word == path))
    }
}

/// The program of a command line, without systemd's prefixes.
pub fn program(line: &str) -> String {
    let first = words(line, true).into_iter().next().unwrap_or_default();
    first.trim_start_matches(PREFIXES).to_owned()
}

fn program_name(line: &str) -> String {
    program(line).rsplit('/').next().unwrap_or_default().to_owned()
}

/// Whether a hook can neither fail the start nor change what the kubelet reads. "-" makes systemd ignore a failure.
pub fn is_harmless_hook(line: &str) -> bool {
    line.starts_with('-') && ["mkdir", "swapoff"].contains(&program_name(line).as_str())
}

/// Whether a command line takes words from this variable.
pub fn uses_variable(line: &str, name: &str) -> bool {
    let alone = format!("${name}");
    let braced = format!("${{{name}}}");
    words(line, true)
        .iter()
        .any(|word| *word == alone || word.contains(&braced))
}

/// Why systemd refuses to load a unit file. In a drop-in it only skips the rest of that file.
pub fn load_error(raw: &[u8]) -> Option<String> {
    let mut continued = false;
    for (index, line) in raw.split(|byte| b"\n\0".contains(byte)).enumerate() {
        let line = line.trim_ascii();
        if line.starts_with(b"#") || line.starts_with(b";") {
            continue;
        }
        if str::from_utf8(line).is_err() {
            return Some(format!("line {} is not UTF-8", index + 1));
        }
        if !continued && line.starts_with(b"[") && !line.ends_with(b"]") {
            return Some(format!("line {} is not a valid section header", index + 1));
        }
        continued = line.ends_with(b"\\");
    }
    None
}

/// The service in which a process runs, from its /proc/PID/cgroup.
pub fn service_of(cgroups: &str) -> Option<&str> {
    let of_systemd = cgroups
        .lines()
        .filter(|line| line.starts_with("0::") || line.contains(":name=systemd:"));
    of_systemd
        .flat_map(|line| line.rsplit('/'))
        .find(|name| name.ends_with(".service"))
}

/// Joins continued lines and drops comments.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut current = String::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        current.push_str(line);
        if backslashes % 2 == 1 {
            current.pop();
            current.push(' ');
        } else {
            lines.push(std::mem::take(&mut current).trim().to_owned());
        }
    }
    lines.push(current.trim().to_owned());
    lines
}

/// Splits on unquoted white space. In a unit file, C escapes and `%%` apply; in a variable's value they do not.
///
/// This is not shell syntax: `#` starts no comment, and a backslash escapes inside single quotes too.
pub fn words(line: &str, in_unit_file: bool) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        if quote.is_none() && c.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match c {
            '\\' => match chars.next() {
                Some('n') if in_unit_file => word.push('\n'),
                Some('t') if in_unit_file => word.push('\t'),
                Some('s') if in_unit_file => word.push(' '),
                Some('x') if in_unit_file => {
                    let digits: String = chars.by_ref().take(2).collect();
                    word.extend(u8::from_str_radix(&digits, 16).map(char::from));
                }
                Some(other) if in_unit_file && !matches!(other, '\\' | '"' | '\'') => word.extend(['\\', other]),
                other => word.extend(other),
            },
            '%' if in_unit_file && chars.next_if_eq(&'%').is_some() => word.push('%'),
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => word.push(c),
        }
    }
    words.extend(word);
    words
}

/// Whether a line uses a specifier such as `%H`, which this module leaves as it is.
pub fn has_specifier(line: &str) -> bool {
    line.replace("%%", "")
        .split('%')
        .skip(1)
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))
}

/// Replaces each specifier in `value`, such as `%H`, with `replacement`.
pub fn replace_specifiers(value: &str, replacement: &str) -> String {
    let mut result = String::new();
    let mut chars = value.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '%' && chars.next_if(char::is_ascii_alphabetic).is_some() {
            result.push_str(replacement);
        } else {
            result.push(c);
        }
    }
    result
}

const PREFIXES: [char; 5] = ['-', '@', ':', '+', '!'];

/// The program and arguments of an ExecStart line, with variables filled in.
pub fn expand(line: &Sourced, variables: &HashMap<String, Sourced, impl std::hash::BuildHasher>) -> Vec<Sourced> {
    let mut written = words(&line.value, true).into_iter();
    let first = written.next().unwrap_or_default();
    let program = first.trim_start_matches(PREFIXES);
    let prefixes = &first[..first.len() - program.len()];
    let mut command = vec![Sourced {
        value: program.to_owned(),
        file: line.file.clone(),
    }];
    for word in written.skip(usize::from(prefixes.contains('@'))) {
        if prefixes.contains(':') {
            command.push(Sourced {
                value: word,
                file: line.file.clone(),
            });
        } else if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
            let Some(variable) = variables.get(name) else { continue };
            command.extend(words(&variable.value, false).into_iter().map(|value| Sourced {
                value,
                file: variable.file.clone(),
            }));
        } else {
            command.push(fill_in(&word, &line.file, variables));
        }
    }
    command
}

/// Replaces each `${NAME}` and `$$`. The word is credited to the file of the last variable in it.
fn fill_in(word: &str, file: &str, variables: &HashMap<String, Sourced, impl std::hash::BuildHasher>) -> Sourced {
    let mut filled = Sourced {
        value: String::new(),
        file: file.to_owned(),
    };
    let mut rest = word;
    while let Some((before, after)) = rest.split_once('$') {
        filled.value.push_str(before);
        let Some((name, tail)) = after.strip_prefix('{').and_then(|braced| braced.split_once('}')) else {
            filled.value.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        if let Some(variable) = variables.get(name) {
            filled.value.push_str(&variable.value);
            filled.file.clone_from(&variable.file);
        }
        rest = tail;
    }
    filled.value.push_str(rest);
    filled
}

/// The position of the kubelet in a command, behind wrappers that pass their arguments on unchanged.
pub fn behind_wrappers<'a>(command: impl IntoIterator<Item = &'a str>) -> usize {
    const WRAPPERS: [&str; 6] = ["env", "nice", "ionice", "taskset", "nsenter", "kubenswrapper"];
    for (position, word) in command.into_iter().enumerate() {
        let name = word.rsplit('/').next().unwrap_or_default();
        if position == 0 && !WRAPPERS.contains(&name) {
            break;
        }
        if name.starts_with("kubelet") && !word.contains('=') {
            return position;
        }
    }
    0
}

/// An ExecStart line that starts with a plain path, split into that path and the rest as written.
pub fn split_direct(line: &str) -> Option<(&str, &str)> {
    let (program, arguments) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    is_plain_path(program).then_some((program, arguments.trim()))
}

/// Whether a path means the same in a unit file as anywhere else.
pub fn is_plain_path(path: &str) -> bool {
    path.starts_with('/') && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c))
}
