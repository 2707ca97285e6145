//! Settings that parse, but cannot have the effect that they suggest.
//!
//! `validate` and `install` reject them. An agent reports them and still applies the config, so an upgrade cannot stop it.

use super::Registry;
use crate::config::{Config, Scope};
use crate::text::{clean, shorten};

const MAX_LABEL_VALUE_BYTES: usize = 63;
const MAX_QUOTED_BYTES: usize = 80;

/// Returns a message for the first ineffective setting.
pub fn lint_config(config: &Config) -> Result<(), String> {
    let quote = |text: &str| format!("`{}`", clean(&shorten(text, MAX_QUOTED_BYTES)));
    if let Some(pattern) = config.disk.keep_images.iter().find(|pattern| is_regex(pattern)) {
        return Err(format!(
            "disk.keepImages: {} is a regular expression; write a glob with * and ?, like \
             \"registry.example.com/base/*\"",
            quote(pattern)
        ));
    }
    let registry = Registry::new(config);
    let has_repair = |scope: &Scope| {
        let mut entries = registry.entries().iter();
        entries.any(|entry| entry.repair.is_some() && scope.covers(&entry.id))
    };
    for (name, policy) in &config.policies {
        if !is_label_value(name) {
            return Err(format!(
                "policy {}: no Node can select it, since its name is not a valid label value; use up to \
                 {MAX_LABEL_VALUE_BYTES} letters, digits, `-`, `_` and `.`",
                quote(name)
            ));
        }
        if let Some(scope) = policy.repair.iter().find(|scope| !has_repair(scope)) {
            return Err(format!(
                "policy {}: {} has no repair; remove it from `repair`",
                quote(name),
                quote(scope)
            ));
        }
    }
    Ok(())
}

/// Keeps every image while `disk.keepImages` has a regular expression, since the images that it means are not known.
pub(super) fn widen_invalid_image_patterns(mut config: Config) -> Config {
    if config.disk.keep_images.iter().any(|pattern| is_regex(pattern)) {
        config.disk.keep_images.push("*".into());
    }
    config
}

/// No image reference contains these characters, or has a component that starts with a dot.
fn is_regex(pattern: &str) -> bool {
    pattern.contains(['^', '$', '\\', '|', '+', '(', '[', '{']) && !pattern.contains("]:")
        || pattern
            .split(['/', ':', '-', '_'])
            .any(|component| component.starts_with('.'))
}

fn is_label_value(name: &str) -> bool {
    let is_separator = |c: char| "-_.".contains(c);
    (1..=MAX_LABEL_VALUE_BYTES).contains(&name.len())
        && name.trim_matches(is_separator) == name
        && name.chars().all(|c| c.is_ascii_alphanumeric() || is_separator(c))
}
