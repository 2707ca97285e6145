//! Whether the kubelet and the runtime keep dying, or run and do not answer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Daemons {
    pub kubelet: Daemon,
    pub runtime: Daemon,
    pub kubelet_health: Option<HealthFailure>,
}

impl Daemons {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Daemon {
    /// Since when its unit is active.
    pub up_since: Option<Timestamp>,
    /// Read only after several restarts.
    pub crashes: Option<Crashes>,
    /// Read only while it does not answer.
    pub hang: Option<Hang>,
}

/// The restarts that systemd has made by itself lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crashes {
    pub unit: String,
    /// Oldest first.
    pub at: Vec<Timestamp>,
    /// The line that ended the last of those runs.
    pub died_of: Option<String>,
    /// Why the unit's log could not be read.
    pub unreadable: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HealthFailure {
    pub pid: u32,
    pub url: String,
    /// Continues a sentence that starts with the URL.
    pub answer: String,
    /// When the agent first saw it; a single `check` has no such memory.
    pub since: Option<Timestamp>,
}

/// A process that does not answer, and what a restart of its unit would do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hang {
    pub pid: u32,
    pub started_at: Timestamp,
    pub state: HangState,
    pub unit: String,
    pub main_pid: u32,
    pub kill_mode: String,
    /// It has an `ExecStop` or an `ExecStopPost`.
    pub has_stop_commands: bool,
    /// Units that systemd restarts with it.
    pub dependents: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HangState {
    /// Every thread sleeps.
    Idle,
    /// By a signal.
    Stopped,
    /// A thread runs, or waits for a processor.
    #[default]
    Busy,
    /// A thread waits in the kernel, and no signal ends that.
    Blocked,
    /// By a debugger, or a frozen cgroup.
    Held,
}
