//! Which images a safe clean-up must leave.

use std::collections::HashSet;
use std::fmt;
use std::hash::RandomState;

use jiff::Timestamp;
use wildmatch::WildMatch;

use crate::config;
use crate::model::{Image, Observed, Snapshot, age, image_key};

/// Why an image must stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    Pinned,
    Referenced,
    SandboxImage,
    Listed,
    NotFromRegistry,
    JustPulled,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pinned => "it is pinned",
            Self::Referenced => "a container or pod refers to it",
            Self::SandboxImage => "it is a sandbox image",
            Self::Listed => "disk.keepImages lists it",
            Self::NotFromRegistry => "it is not known to come from a registry",
            Self::JustPulled => "it was only just pulled",
        })
    }
}

/// Why an image must stay, if it must. `references` are those of all containers and all pods bound to the node.
pub fn protected(
    image: &Image,
    references: &HashSet<String, RandomState>,
    config: &config::Disk,
    now: Timestamp,
) -> Option<Protection> {
    if image.pinned {
        return Some(Protection::Pinned);
    }
    if image.is_among(references) {
        return Some(Protection::Referenced);
    }
    // containerd 2 does not say which image its sandboxes use.
    if image.names.iter().any(|name| short_name(name).contains("pause")) {
        return Some(Protection::SandboxImage);
    }
    if config.keep_images.iter().any(|pattern| matches(pattern, image)) {
        return Some(Protection::Listed);
    }
    let Some(pulled_at) = image.pulled_at else {
        return Some(Protection::NotFromRegistry);
    };
    if age(now, pulled_at) < *config.min_image_age {
        return Some(Protection::JustPulled);
    }
    None
}

/// The images that nothing on the node protects. A clean-up removes those that are also `Availability::Available`.
pub fn list_candidates(snapshot: &Snapshot) -> Vec<&Image> {
    let (Observed::Seen(runtime), Observed::Seen(pods)) = (&snapshot.runtime, &snapshot.pods) else {
        return Vec::new();
    };
    let references = runtime.references(pods);
    let mut images: Vec<_> = runtime.images.iter().collect();
    images.retain(|image| protected(image, &references, &snapshot.config.disk, snapshot.taken_at).is_none());
    images
}

/// "pause", for `registry.k8s.io/pause:3.10`.
fn short_name(name: &str) -> &str {
    let last = name.rsplit('/').next().unwrap_or_default();
    last.split([':', '@']).next().unwrap_or_default()
}

/// A pattern may leave out the registry, and covers every tag if it names none.
fn matches(pattern: &str, image: &Image) -> bool {
    let full = image_key(pattern);
    let any_tag = full.replace(":latest", ":*");
    for spelling in [pattern.trim(), &full, &any_tag] {
        let spelling = WildMatch::new_case_insensitive(spelling);
        let mut names = image.names.iter().chain([&image.id]);
        if names.any(|name| spelling.matches(name) || spelling.matches(&image_key(name))) {
            return true;
        }
    }
    false
}
