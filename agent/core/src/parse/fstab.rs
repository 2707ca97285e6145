//! /etc/fstab, read the way systemd's generator reads it.

use std::fmt::Write;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Counted from 1.
    pub line: usize,
    pub source: String,
    pub path: String,
    pub fs_type: String,
    options: Vec<String>,
}

pub fn parse(text: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let fields: Vec<_> = line.split_whitespace().map(unescape).collect();
        let [source, path, fs_type, rest @ ..] = &fields[..] else {
            continue;
        };
        if source.starts_with('#') {
            continue;
        }
        let options = rest.first().map_or("", String::as_str);
        entries.push(Entry {
            line: index + 1,
            source: source.clone(),
            path: format!("/{}", path.trim_matches('/')),
            fs_type: fs_type.clone(),
            options: options.split(',').map(Into::into).collect(),
        });
    }
    entries
}

fn unescape(field: &str) -> String {
    field
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\134", "\\")
}

impl Entry {
    fn has(&self, name: &str) -> bool {
        self.options.iter().any(|option| option.split('=').next() == Some(name))
    }

    /// Whether the last of two opposite options is `name`.
    fn prefers(&self, name: &str, opposite: &str) -> bool {
        let last = self
            .options
            .iter()
            .rfind(|option| *option == name || *option == opposite);
        last.is_some_and(|option| option == name)
    }

    pub fn is_swap(&self) -> bool {
        self.fs_type == "swap"
    }

    /// Whether a boot mounts it, or has it mounted at its first use.
    pub fn comes_at_boot(&self) -> bool {
        !self.prefers("noauto", "auto") || self.has("x-systemd.automount")
    }

    /// Whether a boot ends in emergency mode if it cannot be mounted.
    pub fn is_vital(&self) -> bool {
        let has_own_target = self.has("x-systemd.wanted-by") || self.has("x-systemd.required-by");
        let is_optional = self.prefers("nofail", "fail") || self.has("x-systemd.automount") || has_own_target;
        self.comes_at_boot() && !is_optional && !self.is_swap() && !self.has("_netdev")
    }

    /// The device or image file that has to exist. systemd makes the source of a bind mount itself.
    pub fn device(&self) -> Option<String> {
        if self.has("bind") || self.has("rbind") || self.fs_type.starts_with("fuse") || self.source.contains(":/") {
            return None;
        }
        let device = device_path(&self.source);
        let is_image =
            self.has("loop") || self.fs_type.starts_with("ext") || ["xfs", "btrfs"].contains(&&*self.fs_type);
        (device.starts_with("/dev/") || (is_image && device.starts_with('/'))).then_some(device)
    }
}

/// The link that udev makes for a tag such as `UUID=…`. Any other source is a path already.
pub fn device_path(source: &str) -> String {
    let Some((tag @ ("UUID" | "LABEL" | "PARTUUID" | "PARTLABEL"), value)) = source.split_once('=') else {
        return source.to_owned();
    };
    let mut path = format!("/dev/disk/by-{}/", tag.to_lowercase());
    for c in value.trim_matches(['"', '\'']).chars() {
        if !c.is_ascii() || c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) {
            path.push(c);
        } else {
            let _infallible = write!(path, "\\x{:02x}", u32::from(c));
        }
    }
    path
}
