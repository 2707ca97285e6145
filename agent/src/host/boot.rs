//! What the machine's next boot will mount, load, set and switch on.

use super::kubelet_start_files::KERNEL_DEFAULTS;
use super::root::file_name;
use super::{Root, machine, start_faults, unit_files};
use crate::model::{Boot, BootSysctl, Disk, Module, ModuleAtBoot, PassingMount, Sourced};
use crate::parse::fstab::{self, Entry};
use crate::parse::mountinfo::{self, MountEntry, within};
use crate::parse::system::{self, Bar};
use crate::text;

/// Each with whether the kernel loads it by itself at its first use.
const MODULES: [(&str, bool); 3] = [("br_netfilter", false), ("overlay", true), ("vxlan", true)];

/// Directories in which a change calls for a new reading.
pub const WATCHED: [&str; 6] = [
    "/etc",
    "/etc/modprobe.d",
    "/etc/modules-load.d",
    "/etc/systemd/system",
    "/etc/systemd/system/multi-user.target.wants",
    "/etc/systemd/system/swap.target.wants",
];

/// What the other sources know of the node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Known {
    pub kubelet_unit: Option<String>,
    pub runtime_unit: Option<String>,
    /// Where the kubelet and the runtime keep their data.
    pub data_dirs: Vec<String>,
    pub protects_kernel_defaults: bool,
}

pub struct Reading {
    pub boot: Boot,
    /// Mounts that no file declares. Whether a boot has made them all the same, only their age can tell.
    pub undeclared: Vec<PassingMount>,
}

pub fn read(root: &Root, table: &[MountEntry], known: &Known) -> Reading {
    let entries = fstab::parse(&root.text("/etc/fstab").unwrap_or_default());
    let unlinked = |unit: &String| !unit_files::paths(root, unit).is_empty() && !unit_files::is_linked(root, unit);
    let mut undeclared = data_mounts(root, table, known);
    undeclared.retain(|mount| !is_declared(root, &entries, &mount.path));
    let (passing_mounts, undeclared) = undeclared
        .into_iter()
        .partition(|mount| was_in_fstab(root, &entries, &mount.path));
    let boot = Boot {
        missing_disks: entries
            .iter()
            .filter_map(|entry| missing_disk(root, table, entry))
            .collect(),
        passing_mounts,
        modules: modules(root, known),
        wrong_sysctls: if known.protects_kernel_defaults {
            wrong_sysctls(root)
        } else {
            Vec::new()
        },
        swap_units: swap_units(root),
        kubelet_unlinked: known.kubelet_unit.as_ref().is_some_and(unlinked),
    };
    Reading { boot, undeclared }
}

fn missing_disk(root: &Root, table: &[MountEntry], entry: &Entry) -> Option<Disk> {
    let device = entry.device().filter(|_| entry.is_vital() && entry.path != "/")?;
    if root.exists(&device) || unit_files::is_masked(root, &system::mount_unit(&entry.path)) {
        return None;
    }
    let is_mounted = table.iter().any(|mount| mount.path == entry.path);
    // Without udev there are no links to compare, and the mount is the only sign of the disk.
    if !root.exists("/dev/disk") && is_mounted {
        return None;
    }
    Some(Disk {
        source: entry.source.clone(),
        path: entry.path.clone(),
        line: entry.line,
        is_mounted,
    })
}

/// Every mount on the way to a data directory, apart from the root.
fn data_mounts(root: &Root, table: &[MountEntry], known: &Known) -> Vec<PassingMount> {
    let mut found: Vec<PassingMount> = Vec::new();
    for dir in &known.data_dirs {
        let real = start_faults::nearest_existing(root, dir);
        for (index, mount) in table
            .iter()
            .enumerate()
            .filter(|(_, mount)| mount.path != "/" && within(&real, &mount.path))
        {
            if !shows_what_it_covers(&table[..index], mount) && !found.iter().any(|known| known.path == mount.path) {
                found.push(PassingMount {
                    path: mount.path.clone(),
                    source: text::redact(&mount.source),
                    fs_type: mount.fs_type.clone(),
                    holds: dir.clone(),
                });
            }
        }
    }
    found
}

/// A directory that is bound onto itself, as the kubelet does to make its root a shared mount.
fn shows_what_it_covers(earlier: &[MountEntry], mount: &MountEntry) -> bool {
    mountinfo::holding(earlier, &mount.path).is_some_and(|below| {
        let rest = &mount.path[below.path.trim_end_matches('/').len()..];
        let covered = format!("{}{rest}", below.root.trim_end_matches('/'));
        below.device == mount.device && covered.trim_end_matches('/') == mount.root.trim_end_matches('/')
    })
}

fn entries_at<'a>(root: &Root, entries: &'a [Entry], path: &str) -> Vec<&'a Entry> {
    // A link is followed only where it could lead there, so that no other mount is touched.
    let leads_there = |entry: &&Entry| {
        entry.path == path
            || (entry.path.starts_with("/var/") && root.resolve(&entry.path).is_ok_and(|real| real == path))
    };
    entries.iter().filter(leads_there).collect()
}

fn is_declared(root: &Root, entries: &[Entry], path: &str) -> bool {
    let unit = system::mount_unit(path);
    let has_own_unit = unit_files::paths(root, &unit)
        .first()
        .is_some_and(|file| !is_made_of_fstab(root, file));
    let is_enabled =
        unit_files::is_linked(root, &unit) || unit_files::is_linked(root, &unit.replace(".mount", ".automount"));
    entries_at(root, entries, path)
        .iter()
        .any(|entry| entry.comes_at_boot())
        || (has_own_unit && is_enabled)
}

/// systemd keeps the unit that it made of a line until it is reloaded.
fn was_in_fstab(root: &Root, entries: &[Entry], path: &str) -> bool {
    let generated = format!("/run/systemd/generator/{}", system::mount_unit(path));
    entries_at(root, entries, path).is_empty() && is_made_of_fstab(root, &generated)
}

fn is_made_of_fstab(root: &Root, unit_file: &str) -> bool {
    root.text(unit_file)
        .is_ok_and(|text| text.lines().any(|line| line == "SourcePath=/etc/fstab"))
}

fn swap_units(root: &Root) -> Vec<Sourced> {
    let mut units = Vec::new();
    for (target, unit) in unit_files::links(root) {
        let is_swap = unit.rsplit('.').next() == Some("swap") || unit == "dphys-swapfile.service";
        if !is_swap || unit_files::is_masked(root, &unit) || unit_files::is_masked(root, &target) {
            continue;
        }
        let file = unit_files::paths(root, &unit).into_iter().next();
        if let Some(file) = file.filter(|file| !is_made_of_fstab(root, file))
            && !units.iter().any(|known: &Sourced| known.value == unit)
        {
            units.push(Sourced { value: unit, file });
        }
    }
    units
}

fn config_dirs(name: &str) -> [String; 5] {
    ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(|base| format!("{base}/{name}"))
}

fn modules(root: &Root, known: &Known) -> Vec<Module> {
    let loaded = root.proc("modules").unwrap_or_default();
    let is_loaded = |name: &str| loaded.lines().any(|line| line.split(' ').next() == Some(name));
    let present: Vec<_> = MODULES.into_iter().filter(|(name, _)| is_loaded(name)).collect();
    if present.is_empty() {
        return Vec::new();
    }
    let texts = |files: Vec<String>| -> Vec<_> {
        let read = |file: String| (root.text(&file).unwrap_or_default(), file);
        files.into_iter().map(read).collect()
    };
    let mut lists = texts(unit_files::layered(root, config_dirs("modules-load.d")));
    lists.push((root.text("/etc/modules").unwrap_or_default(), String::new()));
    let command_line = root.proc("cmdline").unwrap_or_default();
    let on_command_line = command_line
        .split_whitespace()
        .filter(|word| word.replace('-', "_").contains("modules_load="));
    lists.extend(on_command_line.map(|word| (word.to_owned(), String::new())));
    let scripts = texts(boot_scripts(root, known));
    let rules = texts(unit_files::layered(root, config_dirs("modprobe.d")));

    let judge = |(name, on_demand): (&str, bool)| {
        let named_in = |texts: &[(String, String)]| texts.iter().any(|(text, _)| system::names_module(text, name));
        let bar = rules
            .iter()
            .filter_map(|(text, file)| Some((system::module_bar(text, name)?, file)))
            .max();
        let at_boot = match bar {
            Some((Bar::Replaced, file)) => ModuleAtBoot::Barred(file.clone()),
            _ if named_in(&scripts) => ModuleAtBoot::Loaded,
            Some((Bar::Blacklisted, file)) => ModuleAtBoot::Barred(file.clone()),
            // A `softdep` or an `install` line of another module may bring it along.
            None if on_demand || named_in(&lists) || named_in(&rules) => ModuleAtBoot::Loaded,
            None => ModuleAtBoot::NotLoaded,
        };
        Module {
            name: name.into(),
            at_boot,
        }
    };
    present.into_iter().map(judge).collect()
}

/// Units and scripts that run at boot, and may call `modprobe`.
fn boot_scripts(root: &Root, known: &Known) -> Vec<String> {
    let mut files = vec!["/etc/rc.local".to_owned(), "/etc/rc.modules".to_owned()];
    files.extend(root.children("/etc/sysconfig/modules"));
    for unit in known.kubelet_unit.iter().chain(&known.runtime_unit) {
        files.extend(unit_files::paths(root, unit));
    }
    let enabled = root.children("/etc/systemd/system/multi-user.target.wants");
    files.extend(enabled.filter(|link| file_name(link).ends_with(".service")));
    files
}

fn wrong_sysctls(root: &Root) -> Vec<BootSysctl> {
    let keys = KERNEL_DEFAULTS.map(|(key, ..)| key);
    let in_files = machine::boot_sysctls(root, &keys);
    let mut wrong = Vec::new();
    for (key, wanted, default) in KERNEL_DEFAULTS {
        let setting = in_files.get(key);
        let value = setting.map_or(default, |setting| &setting.value);
        if value != wanted && (setting.is_some() || !kernel_starts_with(root, key, wanted)) {
            wrong.push(BootSysctl {
                key: key.into(),
                wanted: wanted.into(),
                value: value.into(),
                file: setting.map(|setting| setting.file.clone()),
            });
        }
    }
    wrong
}

/// Whether the kernel's command line or its build gives a sysctl this value.
fn kernel_starts_with(root: &Root, key: &str, value: &str) -> bool {
    let (word, option) = match key {
        "kernel.panic" => (format!("panic={value}"), format!("CONFIG_PANIC_TIMEOUT={value}")),
        "kernel.panic_on_oops" => ("oops=panic".into(), "CONFIG_PANIC_ON_OOPS=y".into()),
        _ => (String::new(), String::new()),
    };
    let command_line = root.proc("cmdline").unwrap_or_default();
    if command_line
        .split_whitespace()
        .any(|given| given == word || given == format!("sysctl.{key}={value}"))
    {
        return true;
    }
    let release = root.proc("sys/kernel/osrelease").unwrap_or_default();
    let build = || {
        root.text(&format!("/boot/config-{}", release.trim()))
            .unwrap_or_default()
    };
    !option.is_empty() && build().lines().any(|line| line == option)
}
