//! Small system files: sysctl.d, modules-load.d, modprobe.d, and the swap in fstab.

use wildmatch::WildMatch;

use super::fstab;

fn meaningful(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

pub fn sysctls(text: &str) -> impl Iterator<Item = (String, &str)> {
    let pairs = meaningful(text).filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| {
        (
            key.trim().trim_start_matches('-').replace('/', "."),
            value.split('#').next().unwrap_or_default().trim(),
        )
    })
}

/// The value that systemd-sysctl leaves in a sysctl, with the index of its file among `files`, which are in its order.
///
/// `names` are all the names of that one sysctl. The last line wins, but a pattern never sets a name that a line spells out.
pub fn sysctl_at_boot<'a>(names: &[&str], files: &[&'a str]) -> Option<(usize, &'a str)> {
    let mut lines = Vec::new();
    for (index, text) in files.iter().enumerate() {
        lines.extend(sysctls(text).map(|(key, value)| (key, index, value)));
    }
    let is_spelled_out = |name: &str| {
        let excluded = format!("-{name}");
        lines.iter().any(|(key, ..)| key == name)
            || files.iter().any(|text| meaningful(text).any(|line| line == excluded))
    };
    let sets = |key: &str, name: &str| {
        key == name || (key.contains(['*', '?']) && WildMatch::new(key).matches(name) && !is_spelled_out(name))
    };
    let last = lines.iter().rfind(|(key, ..)| names.iter().any(|name| sets(key, name)));
    last.map(|(_, index, value)| (*index, *value))
}

/// Whether a list of modules, a script or a kernel command line names this one outside a comment.
pub fn names_module(text: &str, module: &str) -> bool {
    let mut words = meaningful(text).flat_map(|line| line.split([' ', '\t', ',', '=', ';', '"', '\'']));
    words.any(|word| word.replace('-', "_") == module)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bar {
    /// The kernel and modules-load.d no longer load it, but `modprobe` with its name does.
    Blacklisted,
    /// Another command runs in place of loading it, such as `/bin/false`.
    Replaced,
}

/// What a file of modprobe.d has against a module.
pub fn module_bar(text: &str, module: &str) -> Option<Bar> {
    let bar = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [_, name, ..] if name.replace('-', "_") != module => None,
            ["blacklist", _, ..] => Some(Bar::Blacklisted),
            ["install", _, ..] if !line.contains("modprobe") && !line.contains("insmod") => Some(Bar::Replaced),
            _ => None,
        }
    };
    meaningful(text).filter_map(bar).max()
}

/// The swap areas that an fstab switches on at boot.
pub fn fstab_swap(text: &str) -> Vec<String> {
    let entries = fstab::parse(text).into_iter();
    let swap = entries.filter(|entry| entry.is_swap() && entry.comes_at_boot());
    swap.map(|entry| entry.source).collect()
}

/// The name of the unit that systemd makes of a swap area in fstab.
pub fn swap_unit(area: &str) -> String {
    escape_path(&fstab::device_path(area)) + ".swap"
}

pub fn mount_unit(path: &str) -> String {
    escape_path(path) + ".mount"
}

fn escape_path(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'/' => "-".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_.".contains(&byte) => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    path.trim_matches('/').bytes().map(escape).collect()
}

/// The name that systemd takes from /etc/hostname, in the kubelet's lower case. `None` for a pattern that it fills in.
pub fn hostname(file: &str) -> Option<String> {
    let mut lines = file.lines().map(str::trim);
    let line = lines
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .unwrap_or_default();
    if line.contains('?') {
        return None;
    }
    let is_valid = |c: &char| c.is_ascii_alphanumeric() || ['.', '-'].contains(c);
    let name: String = line.chars().filter(is_valid).take(64).collect();
    Some(name.trim_matches(['.', '-']).to_lowercase())
}
