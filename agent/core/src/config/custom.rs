//! Checks that each entry of the config's `custom` section makes sense.

use std::time::Duration;

use super::outline::plain;
use super::yaml::{Entry, Yaml};
use crate::model::config::{Config, CustomCheck};
use crate::model::rules::Log;
use crate::parse::re2;
use crate::text::{clean, shorten};

const MOST: usize = 64;
const OF_PROGRAMS: [&str; 4] = ["run", "every", "timeout", "failures"];
const OF_LOGS: [&str; 5] = ["log", "unit", "pattern", "count", "within"];

fn entries(value: &Yaml) -> &[Entry] {
    match value {
        Yaml::Map(entries) => entries,
        _ => &[],
    }
}

fn section(document: &Yaml) -> &[Entry] {
    let found = entries(document)
        .iter()
        .find(|(key, _)| plain(&key.value) == CustomCheck::AREA);
    found.map_or(&[], |(_, value)| entries(&value.value))
}

/// The ids that the section adds, which a scope anywhere in the file may name.
pub fn ids(document: &Yaml) -> Result<Vec<String>, String> {
    let mut ids = Vec::new();
    for (name, check) in section(document) {
        let id = CustomCheck::id(&name.value);
        let problem = if !CustomCheck::is_name(&name.value) {
            "is not a name for a check; use up to 56 letters, digits and single dashes".into()
        } else if ids.contains(&id) {
            "differs from another check's name only in letter case".into()
        } else if ids.len() == MOST {
            format!("is one too many; there can be {MOST} custom checks")
        } else if entries(&check.value).is_empty() {
            "needs `run`, or `log` and `pattern`".into()
        } else {
            ids.push(id);
            continue;
        };
        let line = name.defined.line();
        return Err(clean(&format!("line {line}: `{}` {problem}", shorten(&name.value, 80))));
    }
    Ok(ids)
}

pub fn verify(document: &Yaml, config: &Config) -> Result<(), String> {
    for (name, value) in section(document) {
        let Some(check) = config.custom.get(&name.value) else {
            continue;
        };
        let line_of = |wanted: &str| {
            let found = entries(&value.value)
                .iter()
                .find(|(key, _)| plain(&key.value) == wanted);
            found.map(|(key, _)| key.defined.line())
        };
        if let Some((key, problem)) = mistake(check, |key| line_of(key).is_some()) {
            let line = line_of(key).unwrap_or(name.defined.line());
            return Err(clean(&format!(
                "line {line}: {}: {problem}",
                CustomCheck::id(&name.value)
            )));
        }
    }
    Ok(())
}

/// The key at fault, and what is wrong.
fn mistake(check: &CustomCheck, is_given: impl Fn(&str) -> bool) -> Option<(&'static str, String)> {
    let (foreign, own) = match (is_given("run"), is_given("log")) {
        (true, _) => (&OF_LOGS[..], "run"),
        (_, true) => (&OF_PROGRAMS[..], "log"),
        _ => return Some(("", "it needs `run`, or `log` and `pattern`".into())),
    };
    if let Some(key) = foreign.iter().find(|key| is_given(key)) {
        return Some((key, format!("`{key}` does not go with `{own}`")));
    }
    let second = Duration::from_secs(1);
    let limits = [
        ("every", *check.every >= second, "at least 1s"),
        ("within", *check.within >= second, "at least 1s"),
        (
            "timeout",
            (second / 10..=second * 300).contains(&check.timeout),
            "from 100ms to 5m",
        ),
        ("failures", check.failures > 0, "at least 1"),
        ("count", check.count > 0, "at least 1"),
    ];
    if let Some((key, _, limit)) = limits.into_iter().find(|(_, holds, _)| !holds) {
        return Some((key, format!("`{key}` must be {limit}")));
    }
    if own == "run" {
        return match check.run.first().map_or("", |program| program.trim()) {
            "" => Some(("run", "`run` names no program".into())),
            program if program.contains(" -") => {
                Some(("run", "`run` is a list: put a comma before each argument".into()))
            }
            _ => None,
        };
    }
    let Some(rules) = check.line_rules().filter(|rules| !rules.patterns.concat().is_empty()) else {
        return Some(("log", "it needs both `log` and `pattern`".into()));
    };
    match &rules.log {
        Log::File(path) if !path.starts_with('/') => Some((
            "log",
            "`log` is none of kernel, journal, or a file's absolute path".into(),
        )),
        Log::File(path) if path.contains('*') => Some(("log", "`log` names one file, with no `*`".into())),
        Log::File(_) | Log::Kernel if check.unit.is_some() => {
            Some(("unit", "`unit` goes only with `log: journal`".into()))
        }
        _ if rules.patterns.concat().contains('\n') => Some((
            "pattern",
            "`pattern` has several lines, and is tried on one at a time".into(),
        )),
        _ => re2::compile(&rules.patterns.concat()).err().map(|why| ("pattern", why)),
    }
}
