//! The kubelet in its three forms: what runs, what systemd has loaded, and what is on disk.
//!
//! Command lines and environments can hold secrets, so values appear here only where `parse::kubelet_values` allows.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Amount, Given, Observed, Sourced, Version};

/// Drop-ins apply in the order of their names, and this one has to follow `override.conf`.
pub const OWN_DROP_IN: &str = "zz-nodetend.conf";

pub fn own_drop_in(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}.d/{OWN_DROP_IN}")
}

/// The unit as systemd has loaded it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unit {
    pub name: String,
    pub active_state: String,
    pub sub_state: String,
    pub state_since: Timestamp,
    pub file_state: String,
    /// Units that pull it in, which starts it at boot even if it is not enabled.
    pub wanted_by: Vec<String>,
    pub main_pid: u32,
    pub restarts: u32,
    pub exit_status: i32,
    pub needs_reload: bool,
    /// The program of the effective ExecStart, behind any known wrapper.
    pub program: String,
    /// The unit file, then its drop-ins.
    pub files: Vec<String>,
    /// systemd is stopping every unit, for a reboot or a power-off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub system_stopping: bool,
}

impl Unit {
    /// Whether another unit starts it. What systemd says of the usual target can be older than the links on disk.
    pub fn is_pulled_in(&self) -> bool {
        self.wanted_by.iter().any(|unit| unit != "multi-user.target")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kubelet {
    /// False before a join, and after a reset.
    pub joined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_flags: Option<super::JoinFlags>,
    pub process: Option<Process>,
    /// Those that the running process has.
    pub settings: Observed<Settings>,
    /// Every ExecStart in the unit's files, in order. The last one wins.
    pub exec_starts: Vec<ExecStart>,
    pub binaries: Vec<Binary>,
    pub next: Observed<NextStart>,
    pub certificates: Observed<Vec<Certificate>>,
    /// Where it writes when it starts.
    pub directories: Vec<Directory>,
    /// For the timeline. It holds digests of values that are not shown, so a snapshot leaves it out.
    #[serde(skip)]
    pub tracked: std::sync::Arc<super::TrackedGroups>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// With links resolved.
    pub path: String,
    pub room: Observed<Room>,
}

/// What a directory's file system would let root write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub read_only: bool,
    pub free_bytes: u64,
    /// `None` on a file system with no fixed number of inodes.
    pub free_inodes: Option<u64>,
}

impl Kubelet {
    pub fn binary(&self, path: &str) -> Option<&Binary> {
        self.binaries
            .iter()
            .find(|binary| binary.paths.iter().any(|known| known == path))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub started_at: Timestamp,
    /// Unknown without root.
    pub exe: Option<String>,
    /// The file that it was started from is gone or replaced.
    pub exe_replaced: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecStart {
    pub file: String,
    pub program: String,
    /// Whether the line starts the program itself, so that its path can be swapped.
    pub direct: bool,
    /// Whether its arguments are those of the line before it.
    pub same_arguments: bool,
    /// The kubelet that the program goes on to start, if it is a wrapper script.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wraps: Option<String>,
}

impl ExecStart {
    /// The binary that runs in the end.
    pub fn kubelet(&self) -> &str {
        self.wraps.as_ref().unwrap_or(&self.program)
    }

    pub fn is_ours(&self) -> bool {
        self.file.ends_with(OWN_DROP_IN)
    }
}

/// One kubelet file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binary {
    /// The real path first, then links to it. For a script, also what it has started.
    pub paths: Vec<String>,
    pub changed_at: Timestamp,
    /// Absent when there was nothing to compare it with, so that it was not run.
    pub version: Observed<String>,
    /// What it says to the command line and config of the next start.
    pub rejects: Observed<Vec<Rejection>>,
}

impl Binary {
    pub fn real_path(&self) -> &str {
        self.paths.first().map_or("", String::as_str)
    }

    pub fn parsed_version(&self) -> Option<Version> {
        Version::parse(self.version.seen()?)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    /// "flag --container-runtime", "feature gate CSIMigration" or "settings".
    pub what: String,
    pub why: String,
    pub file: String,
}

/// What the files on disk would start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact of the files")]
pub struct NextStart {
    pub program: String,
    pub settings: Option<Settings>,
    pub bad_files: Vec<BadFile>,
    /// Whether the unit switches swap off before it starts the kubelet.
    pub swaps_off: bool,
    /// Flags that differ from the running process's, by name.
    pub changed_flags: Vec<Sourced>,
    /// Environment variables that differ from the running process's, by name. Their values can be secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_variables: Vec<Sourced>,
    /// Unit directives that differ from those that the running process was started with, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_directives: Vec<Sourced>,
    /// No copy exists of the files that the running process was started from, so a restart cannot be rolled back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub working_settings_unknown: bool,
    pub config_change: Option<ConfigChange>,
    /// The old and new value of each changed flag and setting, where both are known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_values: Vec<ChangedValue>,
    /// The unit file and its drop-ins, as they are on disk.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unit_files: Vec<String>,
    /// Those and the environment files, if they changed or went after the running kubelet started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_files: Vec<String>,
    /// A unit file that systemd still loads, but in which it finds no service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damaged_unit: Option<String>,
    /// The script through which the unit starts the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrapper: Option<String>,
    /// It insists on the values of some sysctls, and neither it nor its unit sets them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protects_kernel_defaults: bool,
    /// The last time that any of its files changed.
    pub changed_at: Timestamp,
    /// When `kubeadm upgrade` rewrote the config, if that was after the running kubelet started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeadm_upgraded_at: Option<Timestamp>,
    /// The policy in the CPU manager's checkpoint.
    pub cpu_checkpoint: Option<Sourced>,
    /// The program is a script, which may give the kubelet other arguments than its own.
    pub is_script: bool,
    /// The command line has specifiers, such as `%H`, that only systemd fills in.
    pub has_specifiers: bool,
    pub hooks: Vec<Hook>,
    /// Directives and variables that shape the process, in files that changed after the running kubelet started.
    pub untried_directives: Vec<Sourced>,
    /// Files that the kubelet opens after validating its config, and that changed after the running one started.
    pub untried_files: Vec<String>,
    /// Its flags, config fields and feature gates.
    #[serde(default = "Observed::not_recorded")]
    pub given: Observed<Vec<Given>>,
}

/// A command that systemd runs around the kubelet's start, such as an `ExecStartPre`, and whose effect is unknown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub program: String,
    pub file: String,
    /// Neither the program nor the file has changed since the running kubelet started.
    pub ran_before: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BadFile {
    pub path: String,
    pub problem: String,
    /// The flag, setting or directive that asks for it.
    pub wanted_by: String,
    /// What mends it, if that is not to restore the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl BadFile {
    pub fn new(path: impl Into<String>, problem: impl Into<String>, wanted_by: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            problem: problem.into(),
            wanted_by: wanted_by.into(),
            fix: None,
        }
    }

    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangedValue {
    /// A setting, or a flag with its dashes.
    pub name: String,
    pub from: String,
    pub to: String,
    /// No file sets it any more.
    pub removed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigChange {
    pub file: String,
    /// False when only the file's time is known to have changed.
    pub certain: bool,
    /// The settings that differ, by name. Empty if that is not known.
    #[serde(default)]
    pub settings: Vec<String>,
}

/// The kubelet's effective settings, after defaults, config files and flags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub root_dir: String,
    pub pod_logs_dir: String,
    /// The file from which pods take their DNS settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolv_conf: Option<String>,
    /// The name servers that it gives to pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<std::net::IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_domain: Option<String>,
    pub runtime_socket: Option<String>,
    pub eviction_hard: BTreeMap<String, Amount>,
    /// Default signals that a partial `evictionHard` switched off without naming them.
    pub eviction_dropped: Vec<String>,
    pub eviction_soft: BTreeMap<String, Amount>,
    /// Signals of `evictionSoft` that `evictionSoftGracePeriod` lacks.
    pub soft_without_grace: Vec<String>,
    pub minimum_reclaim: BTreeMap<String, Amount>,
    pub transition_period: Duration,
    pub image_gc_high: u64,
    pub image_gc_low: u64,
    pub max_pods: u64,
    pub pods_per_core: u64,
    /// Whether `kubeReserved` or `systemReserved` has memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserves_memory: Option<bool>,
    /// Where its health endpoint is, unless that is switched off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthz: Option<std::net::SocketAddr>,
    pub fail_swap_on: bool,
    pub fail_cgroup_v1: Option<bool>,
    pub server_tls_bootstrap: bool,
    pub cgroup_driver: String,
    pub cpu_manager_policy: String,
    /// A digest of the reservations and policies by which it admits and evicts pods.
    pub admission: String,
    pub feature_gates: BTreeMap<String, bool>,
    /// Where each setting that is not a default comes from, by its name in the config file.
    pub origins: BTreeMap<String, String>,
}

impl Settings {
    pub fn origin(&self, setting: &str) -> &str {
        self.origins
            .get(setting)
            .map_or("the kubelet's default", String::as_str)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub role: CertificateRole,
    pub file: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateRole {
    /// The client certificate that the kubeconfig embeds or names.
    Client,
    /// The newest rotated client certificate, when the kubeconfig does not name it.
    Rotated,
    /// A serving certificate that the cluster signed.
    Serving,
    Authority,
}
