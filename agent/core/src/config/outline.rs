//! Checks the config file's keys, lists and scopes, in one walk that knows the line of each.

use std::collections::{BTreeMap, HashSet};

use serde_saphyr::Spanned;

use super::yaml::{Entry, Yaml, given_twice};
use crate::model::config::{Checks, Config, CustomCheck, Disk, HostOverrides, Limits, Policy, Scope, Timing, Window};
use crate::text::{clean, pascal_case, redact, shorten, suggestion};

/// What has to stand under a key.
#[derive(Clone, Copy)]
enum Shape {
    /// Keys that are these fields.
    Section(&'static [&'static str]),
    Policies,
    CustomChecks,
    Command,
    Scopes,
    Windows,
    List,
    /// The value's own type checks it.
    Value,
}

fn shape_of(field: &str) -> Shape {
    match field {
        "checks" => Shape::Section(Checks::FIELDS),
        "limits" => Shape::Section(Limits::FIELDS),
        "disk" => Shape::Section(Disk::FIELDS),
        "timing" => Shape::Section(Timing::FIELDS),
        "host" => Shape::Section(HostOverrides::FIELDS),
        "policies" => Shape::Policies,
        "custom" => Shape::CustomChecks,
        "run" => Shape::Command,
        "disabled" | "repair" | "taint" => Shape::Scopes,
        "windows" => Shape::Windows,
        "days" | "keep_images" | "host_logs" | "fix" => Shape::List,
        _ => Shape::Value,
    }
}

pub struct Outline<'a> {
    check_ids: &'a [&'a str],
    /// The line of each key, by its camelCase name.
    pub lines: BTreeMap<String, u64>,
}

impl<'a> Outline<'a> {
    pub fn of(document: &Yaml, check_ids: &'a [&'a str]) -> Result<Self, String> {
        let mut outline = Self {
            check_ids,
            lines: BTreeMap::new(),
        };
        outline.section("the config", 1, document, Config::FIELDS)?;
        Ok(outline)
    }

    fn section(&mut self, name: &str, line: u64, value: &Yaml, fields: &[&str]) -> Result<(), String> {
        let mut given = HashSet::new();
        for (typed, value) in entries(name, line, value)? {
            let line = typed.defined.line();
            let Some(field) = fields.iter().find(|field| plain(field) == plain(&typed.value)) else {
                return Err(at(line, &unknown_key(&typed.value, fields)));
            };
            let key = camel_case(field);
            if !given.insert(field) {
                return Err(at(line, &given_twice(&key)));
            }
            self.value(&format!("`{key}`"), line, &value.value, shape_of(field))?;
            self.lines.insert(key, line);
        }
        Ok(())
    }

    fn value(&mut self, name: &str, line: u64, value: &Yaml, shape: Shape) -> Result<(), String> {
        match shape {
            Shape::Section(fields) => self.section(name, line, value, fields)?,
            Shape::Policies => self.policies(entries(name, line, value)?)?,
            Shape::CustomChecks => {
                for (name, check) in entries(name, line, value)? {
                    let shown = format!("`{}`", name.value);
                    self.section(&shown, name.defined.line(), &check.value, CustomCheck::FIELDS)?;
                }
            }
            Shape::Command => {
                if !matches!(value, Yaml::List(_)) {
                    let form = "[/usr/bin/check, --quiet], or [sh, -c, 'a shell command']";
                    return Err(at(line, &format!("{name} takes a list of words; write it like {form}")));
                }
            }
            Shape::Scopes => {
                for scope in items(name, line, value)? {
                    self.scope(scope)?;
                }
            }
            Shape::Windows => {
                for window in items(name, line, value)? {
                    self.section("a window", window.defined.line(), &window.value, Window::FIELDS)?;
                }
            }
            Shape::List => {
                items(name, line, value)?;
            }
            Shape::Value => {
                if matches!(value, Yaml::List(_) | Yaml::Map(_)) {
                    return Err(at(line, &format!("{name} takes a single value")));
                }
            }
        }
        Ok(())
    }

    fn policies(&mut self, policies: &[Entry]) -> Result<(), String> {
        let mut names = HashSet::new();
        for (name, policy) in policies {
            let line = name.defined.line();
            let shown = format!("`{}`", shorten(&name.value, 80));
            if !names.insert(name.value.to_lowercase()) {
                return Err(at(
                    line,
                    &format!("{shown} differs from another policy's name only in letter case"),
                ));
            }
            self.section(&shown, line, &policy.value, Policy::FIELDS)?;
        }
        Ok(())
    }

    fn scope(&self, item: &Spanned<Yaml>) -> Result<(), String> {
        let line = item.defined.line();
        let Yaml::Scalar { text: name, .. } = &item.value else {
            return Err(at(line, "each item here has to be an area or a check"));
        };
        // The area exists even while it has no check.
        if plain(name.trim()) == CustomCheck::AREA {
            return Ok(());
        }
        match Scope::among(name, self.check_ids) {
            Ok(_) => Ok(()),
            Err(problem) => Err(at(line, &format!("`{}` {problem}", shorten(name, 80)))),
        }
    }
}

fn entries<'y>(name: &str, line: u64, value: &'y Yaml) -> Result<&'y [Entry], String> {
    match value {
        Yaml::Null => Ok(&[]),
        Yaml::Map(entries) => Ok(entries),
        Yaml::Scalar { .. } | Yaml::List(_) => Err(at(line, &format!("{name} has to consist of `key: value` lines"))),
    }
}

fn items<'y>(name: &str, line: u64, value: &'y Yaml) -> Result<&'y [Spanned<Yaml>], String> {
    match value {
        Yaml::Null => Ok(&[]),
        Yaml::List(items) => Ok(items),
        Yaml::Scalar { text: item, .. } => Err(at(
            line,
            &format!("{name} takes a list; write [{}]", shorten(&redact(item), 80)),
        )),
        Yaml::Map(_) => Err(at(line, &format!("{name} takes a list; start each item with `- `"))),
    }
}

fn unknown_key(typed: &str, fields: &[&str]) -> String {
    let keys: Vec<_> = fields.iter().map(|field| camel_case(field)).collect();
    let mut hint = suggestion(typed, keys.iter().map(String::as_str));
    if hint.is_empty() {
        hint = format!("; the keys here are {}", keys.join(", "));
    }
    format!("unknown key `{}`{hint}", shorten(&redact(typed), 80))
}

fn at(line: u64, problem: &str) -> String {
    clean(&format!("line {line}: {problem}"))
}

/// `cool_down`, `Cooldown` and `cool-down` all mean `coolDown`.
pub fn plain(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

fn camel_case(field: &str) -> String {
    let (first, rest) = field.split_once('_').unwrap_or((field, ""));
    format!("{first}{}", pascal_case(rest))
}
