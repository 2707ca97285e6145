//! Readers for the node's files. Each takes text and does no I/O.

pub mod bolt;
pub mod certificate;
pub mod cgroup;
pub mod claim_errors;
pub mod cni;
pub mod crashes;
pub mod environment;
pub mod error_words;
pub mod flags;
pub mod fstab;
pub mod go_time;
pub mod iptables;
pub mod journal;
pub mod journal_json;
pub mod kernel_faults;
pub mod kmsg;
pub mod kubelet_checkpoint;
pub mod kubelet_config;
pub mod kubelet_given;
pub mod kubelet_output;
pub mod kubelet_values;
pub mod monitor;
pub mod mountinfo;
pub mod nft;
pub mod path;
pub mod provisioner;
pub mod proxy;
pub mod quantity;
pub mod re2;
pub mod resolv_conf;
pub mod resources;
pub mod rotated;
pub mod saved_log;
pub mod start_error;
pub mod system;
pub mod unit;
pub mod wrapper;
pub mod yaml;

use crate::text;

/// A YAML error with its line, and without the excerpt that could show a secret next to it.
pub fn yaml_error(error: &serde_saphyr::Error) -> String {
    let message = error.without_snippet().to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let line = error
        .location()
        .map_or_default(|location| format!("line {}: ", location.line()));
    text::clean(&text::shorten(&format!("{line}{}", text::redact(message)), 400))
}

/// The words of text in a POSIX shell's syntax, without its comments. `None` if a quote is never closed.
pub fn shell_words(text: &str) -> Option<Vec<String>> {
    shlex::split(text)
}
