//! How the variables and directives in the unit's files differ from those of the running kubelet.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use super::Root;
use super::unit_files::OnDisk;
use super::working_settings::WorkingSettings;
use crate::model::Sourced;
use crate::parse::unit;

/// Prefixes of the variables that systemd sets for a service. See systemd.exec(5).
const SYSTEMD_VARIABLES: [&str; 13] = [
    "HOME",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LANG",
    "LC_",
    "LOGNAME",
    "MEMORY_PRESSURE_",
    "NOTIFY_SOCKET",
    "PATH",
    "SHELL",
    "SYSTEMD_",
    "USER",
    "WATCHDOG_",
];

/// The environment that a process was started with. Its values can be secrets.
pub struct Environment(BTreeMap<String, String>);

/// Whether the `running` value can be the expansion of `configured`, which may have specifiers unless `unit` is exact.
pub fn matches_value(unit: &OnDisk, configured: &str, running: &str) -> bool {
    configured == running || !unit.exact && WildMatch::new(&unit::replace_specifiers(configured, "*")).matches(running)
}

fn name_with_file(name: &str, file: Option<&str>) -> Sourced {
    Sourced {
        value: name.into(),
        file: file.unwrap_or("removed").into(),
    }
}

impl Environment {
    /// `None` without root, or if process `pid` has exited.
    pub fn read(root: &Root, pid: u32) -> Option<Self> {
        let text = root.proc(&format!("{pid}/environ")).ok()?;
        let pairs = text.split('\0').filter_map(|entry| entry.split_once('='));
        Some(Self(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }

    /// The names of the variables that `unit` adds, changes or removes, each with the file that sets it.
    pub fn find_changes(&self, unit: &OnDisk, working: Option<&WorkingSettings>) -> Vec<Sourced> {
        let mut names: BTreeSet<_> = unit.other_variables.iter().map(|name| &name.value).collect();
        names.extend(working.into_iter().flat_map(|working| &working.variables));
        // These only hold fragments of a command line, and the kubelet reads none of them.
        names.retain(|name| !name.starts_with("KUBELET_"));
        let mut changes = Vec::new();
        for name in names {
            let configured = unit.environment.get(name);
            let is_unchanged = match (configured, self.0.get(name)) {
                (Some(configured), Some(running)) => matches_value(unit, &configured.value, running),
                (configured, running) => configured.is_none() && running.is_none(),
            };
            if !is_unchanged {
                changes.push(name_with_file(name, configured.map(|value| value.file.as_str())));
            }
        }
        changes
    }

    /// Whether `unit` or systemd sets every variable, so that none can come from a file that has been deleted.
    pub fn is_explained_by(&self, unit: &OnDisk) -> bool {
        self.0.keys().all(|name| {
            unit.environment.contains_key(name) || SYSTEMD_VARIABLES.iter().any(|prefix| name.starts_with(prefix))
        })
    }
}

/// The names of the directives whose values in `unit` differ from `working`, each with the file that sets it.
pub fn find_changed_directives(unit: &OnDisk, working: &WorkingSettings) -> Vec<Sourced> {
    let current = unit.service.get_directive_values();
    let mut names: BTreeSet<_> = current.keys().chain(working.directives.keys()).collect();
    names.retain(|name| current.get(*name) != working.directives.get(*name));
    let find_file = |name: &String| {
        let line = unit.service.directive_lines.iter().rfind(|(key, _)| key == name);
        name_with_file(name, line.map(|(_, value)| value.file.as_str()))
    };
    names.into_iter().map(find_file).collect()
}
