//! The values of the kubelet's flags and settings, as far as they may be shown. Any other may be a secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::flags::Flags;
use crate::model::ChangedValue;
use crate::text;

/// Words, paths and addresses are shown only for these, written in lower case and without dashes.
const PLAIN: [&str; 24] = [
    "address",
    "certdir",
    "cgroupdriver",
    "cgrouproot",
    "clusterdns",
    "clusterdomain",
    "config",
    "configdir",
    "containerruntimeendpoint",
    "cpumanagerpolicy",
    "evictionhard",
    "evictionsoft",
    "featuregates",
    "hostnameoverride",
    "kubeconfig",
    "kubereserved",
    "memorymanagerpolicy",
    "nodeip",
    "podlogsdir",
    "resolvconf",
    "rootdir",
    "staticpodpath",
    "systemreserved",
    "topologymanagerpolicy",
];

const DEFAULTS: [(&str, &str); 7] = [
    ("cgroupDriver", "cgroupfs"),
    ("cpuManagerPolicy", "none"),
    ("failSwapOn", "true"),
    ("imageGCHighThresholdPercent", "85"),
    ("imageGCLowThresholdPercent", "80"),
    ("maxPods", "110"),
    ("podsPerCore", "0"),
];

pub const HIDDEN: &str = "a value that is not shown";
const LONGEST: usize = 120;

/// Each setting by its name. The entries of a map are named like `evictionHard.memory.available`.
pub fn shown(settings: &Map<String, Value>) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for (name, value) in settings {
        match value {
            Value::Object(entries) if is_plain(name) => {
                for (key, value) in entries {
                    values.insert(format!("{name}.{key}"), show(name, &flat(value)));
                }
            }
            Value::Object(_) => drop(values.insert(name.clone(), HIDDEN.into())),
            _ => drop(values.insert(name.clone(), show(name, &flat(value)))),
        }
    }
    values
}

fn flat(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(flat).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn is_plain(name: &str) -> bool {
    PLAIN.contains(&name.replace('-', "").to_lowercase().as_str())
}

fn show(name: &str, value: &str) -> String {
    let pair = format!("{name}={value}");
    let may_be_secret = text::redact(&pair) != pair;
    if may_be_secret || !(is_plain(name) || is_figure(value)) {
        return HIDDEN.into();
    }
    text::shorten(value, LONGEST)
}

/// A switch, a count, a quantity or a duration.
fn is_figure(value: &str) -> bool {
    let is_part = |c: char| c.is_ascii_digit() || ".%-KMGTihms".contains(c);
    let is_number = value.len() <= 10 && value.contains(|c: char| c.is_ascii_digit()) && value.chars().all(is_part);
    is_number || ["true", "false"].contains(&value)
}

/// The values that differ between two results of [`shown`].
pub fn changed_settings(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<ChangedValue> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let mut changed = Vec::new();
    for name in names.into_iter().filter(|name| old.get(*name) != new.get(*name)) {
        let default = DEFAULTS.iter().find(|(known, _)| known == name);
        let default = default.map_or("unset", |(_, value)| value);
        let value = |values: &BTreeMap<String, String>| values.get(name).map_or(default, String::as_str).to_owned();
        changed.push(ChangedValue {
            name: name.clone(),
            from: value(old),
            to: value(new),
            removed: !new.contains_key(name),
        });
    }
    changed.retain(|change| change.from != change.to);
    changed
}

/// `name` is without its dashes.
pub fn shown_flag(name: &str, flags: &Flags) -> String {
    let values: Vec<_> = flags.all(name).map(|flag| show(name, &flag.value)).collect();
    if values.is_empty() {
        "unset".into()
    } else {
        values.join(",")
    }
}

pub fn changed_flag(name: &str, old: &Flags, new: &Flags) -> ChangedValue {
    ChangedValue {
        name: format!("--{name}"),
        from: shown_flag(name, old),
        to: shown_flag(name, new),
        removed: new.all(name).next().is_none(),
    }
}
