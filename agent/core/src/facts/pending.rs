//! What has changed on disk since the running kubelet started.

use std::fmt;

use super::kubelet::joined;
use crate::model::{Binary, ConfigChange, NextStart, NoVerdict, Process, Snapshot, Sourced, skipped, unknown};
use crate::sort;
use crate::text::list;

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    OtherBinary {
        running: String,
        next: String,
    },
    BinaryReplaced {
        path: String,
        version: Option<String>,
    },
    BinaryReinstalled {
        path: String,
    },
    Flags {
        flags: Vec<Sourced>,
        certain: bool,
    },
    Variables {
        names: Vec<Sourced>,
        certain: bool,
    },
    Directives(Vec<Sourced>),
    Config(ConfigChange),
    /// What the Node shows of a config whose earlier content is not known.
    PodLimit {
        from: usize,
        to: u64,
    },
    NotReloaded,
}

impl Change {
    /// Whether a restart is known to give another kubelet than the one that runs.
    pub fn is_certain(&self) -> bool {
        match self {
            Self::OtherBinary { .. } | Self::BinaryReplaced { .. } | Self::Directives(_) => true,
            Self::Flags { certain, .. }
            | Self::Variables { certain, .. }
            | Self::Config(ConfigChange { certain, .. }) => *certain,
            Self::BinaryReinstalled { .. } | Self::PodLimit { .. } | Self::NotReloaded => false,
        }
    }

    pub fn is_another_binary(&self) -> bool {
        matches!(self, Self::OtherBinary { .. } | Self::BinaryReplaced { .. })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherBinary { running, next } => write!(f, "the unit's files start {next}, but {running} runs"),
            Self::BinaryReplaced {
                path,
                version: Some(version),
            } => write!(f, "{path} was replaced by {version}"),
            Self::BinaryReplaced { path, version: None } => write!(f, "{path} was replaced"),
            Self::BinaryReinstalled { path } => write!(f, "{path} was replaced by a file of the same version"),
            Self::Flags { flags, .. } => write!(f, "flags changed: {}", format_names(flags)),
            Self::Variables { names, .. } => write!(f, "environment variables changed: {}", format_names(names)),
            Self::Directives(names) => write!(f, "unit directives changed: {}", format_names(names)),
            Self::Config(change) if !change.certain => {
                write!(f, "{} was written, perhaps with the same settings", change.file)
            }
            Self::Config(change) if change.settings.is_empty() => write!(f, "settings in {} changed", change.file),
            Self::Config(change) => write!(f, "settings in {} changed ({})", change.file, list(&change.settings)),
            Self::PodLimit { from, to } => write!(f, "maxPods goes from {from} to {to}"),
            Self::NotReloaded => f.write_str("systemd has not reloaded the unit's files"),
        }
    }
}

fn format_names(names: &[Sourced]) -> String {
    list(names.iter().map(|name| format!("{} ({})", name.value, name.file)))
}

/// The certain ones first.
pub fn changes(snapshot: &Snapshot) -> Result<Vec<Change>, NoVerdict> {
    let kubelet = joined(snapshot)?;
    let Some(process) = &kubelet.process else {
        return skipped("the kubelet is not running");
    };
    let next = kubelet.next.need()?;
    let mut changes = Vec::new();
    changes.extend(of_binary(snapshot, process, next, kubelet.binary(&next.program))?);
    let needs_reload = snapshot.unit.seen().is_some_and(|unit| unit.needs_reload);
    let files_are_newer = next.changed_at > process.started_at;
    if !next.changed_flags.is_empty() {
        // With no file newer than the process, the difference may come from a variable that only systemd knows.
        changes.push(Change::Flags {
            flags: next
                .changed_flags
                .iter()
                .map(|flag| flag_with_values(next, flag))
                .collect(),
            certain: needs_reload || files_are_newer,
        });
    }
    if !next.changed_variables.is_empty() {
        changes.push(Change::Variables {
            names: next.changed_variables.clone(),
            certain: needs_reload || files_are_newer,
        });
    }
    if !next.changed_directives.is_empty() {
        changes.push(Change::Directives(next.changed_directives.clone()));
    }
    if let Some(change) = &next.config_change {
        changes.push(Change::Config(ConfigChange {
            settings: change.settings.iter().map(|name| with_values(next, name)).collect(),
            ..change.clone()
        }));
        changes.extend(pod_limit(snapshot, next).filter(|_| !change.certain));
    }
    // systemd also asks for a reload after changes to other units.
    if needs_reload && files_are_newer {
        changes.push(Change::NotReloaded);
    }
    sort::by_key(&mut changes, |change| !change.is_certain());
    Ok(changes)
}

/// The unit's files and environment files that have changed or gone since the kubelet started.
pub fn changed_files(snapshot: &Snapshot, next: &NextStart) -> Vec<String> {
    let mut files = Vec::new();
    if let Some(unit) = snapshot.unit.seen().filter(|_| !next.unit_files.is_empty()) {
        let name = |path: &str| path.rsplit('/').next().map(String::from);
        // /lib and /usr/lib are often one directory.
        let is_there = |loaded: &str| next.unit_files.iter().any(|path| name(path) == name(loaded));
        files.extend(
            unit.files
                .iter()
                .filter(|loaded| !loaded.is_empty() && !is_there(loaded))
                .cloned(),
        );
    }
    files.extend(next.changed_files.iter().cloned());
    files
}

/// "maxPods 200 to 110", or the bare name if the values are not known or may not be shown.
fn with_values(next: &NextStart, name: &str) -> String {
    let is_part = |part: &str| {
        part.strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut described = Vec::new();
    for value in next
        .changed_values
        .iter()
        .filter(|value| is_part(&value.name) && value.from != value.to)
    {
        described.push(format!("{} {} to {}", value.name, value.from, value.to));
    }
    if described.is_empty() {
        name.into()
    } else {
        list(described)
    }
}

fn flag_with_values(next: &NextStart, flag: &Sourced) -> Sourced {
    Sourced {
        value: with_values(next, &flag.value),
        file: flag.file.clone(),
    }
}

fn pod_limit(snapshot: &Snapshot, next: &NextStart) -> Option<Change> {
    let from = snapshot.node.seen()?.allocatable_pods?;
    let settings = next.settings.as_ref().filter(|settings| settings.pods_per_core == 0)?;
    let to = settings.max_pods;
    (from as u64 != to).then_some(Change::PodLimit { from, to })
}

fn of_binary(
    snapshot: &Snapshot,
    process: &Process,
    next: &NextStart,
    binary: Option<&Binary>,
) -> Result<Option<Change>, NoVerdict> {
    let Some(exe) = process.exe.clone() else {
        return unknown("reading which file the kubelet runs needs root");
    };
    if binary.is_some_and(|binary| !binary.paths.contains(&exe)) {
        return Ok(Some(Change::OtherBinary {
            running: exe,
            next: next.program.clone(),
        }));
    }
    if !process.exe_replaced {
        return Ok(None);
    }
    let version = binary.and_then(|binary| binary.version.seen());
    if snapshot
        .node
        .seen()
        .is_some_and(|node| version == Some(&node.kubelet_version))
    {
        return Ok(Some(Change::BinaryReinstalled { path: exe }));
    }
    Ok(Some(Change::BinaryReplaced {
        path: exe,
        version: version.cloned(),
    }))
}
