//! The settings of the config file: policies, limits, thresholds and waits. `docs/configuration.md` describes every key.

mod custom;
mod scope;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use custom::CustomCheck;
pub use scope::{Scope, area_of};
use serde::{Deserialize, Serialize};
pub use values::*;

/// Declares a section in which every key is optional.
///
/// Deserializing ignores an unknown key, since a snapshot may come from a newer release. `config::parse` refuses one.
macro_rules! section {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty = $default:expr,)* }) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$doc])* pub $field: $kind,)* }

        impl $name {
            pub const FIELDS: &[&str] = &[$(stringify!($field),)*];
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

/// A key with nothing under it, as when its lines are commented out.
fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A policy with nothing under it allows nothing.
fn policies<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Policy>, D::Error> {
    let named: BTreeMap<String, Option<Policy>> = or_empty(deserializer)?;
    Ok(named
        .into_iter()
        .map(|(name, policy)| (name, policy.unwrap_or_default()))
        .collect())
}

section!(Config {
    #[serde(deserialize_with = "or_empty")]
    checks: Checks = Checks::default(),
    #[serde(deserialize_with = "policies")]
    policies: BTreeMap<String, Policy> = BTreeMap::new(),
    #[serde(deserialize_with = "or_empty")]
    limits: Limits = Limits::default(),
    #[serde(deserialize_with = "or_empty")]
    disk: Disk = Disk::default(),
    #[serde(deserialize_with = "or_empty")]
    timing: Timing = Timing::default(),
    #[serde(deserialize_with = "or_empty")]
    host: HostOverrides = HostOverrides::default(),
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    custom: BTreeMap<String, CustomCheck> = BTreeMap::new(),
});

section!(Checks {
    #[serde(deserialize_with = "or_empty")]
    disabled: Vec<Scope> = Vec::new(),
    certificate_warning: Wait = seconds(14 * 86_400),
});

section!(Policy {
    #[serde(deserialize_with = "or_empty")]
    repair: Vec<Scope> = Vec::new(),
    allow_disruption: bool = false,
    /// The Node is tainted while one of these is critical.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    taint: Vec<Scope> = Vec::new(),
    /// Empty means at any time.
    #[serde(deserialize_with = "or_empty")]
    windows: Vec<Window> = Vec::new(),
    cool_down: Option<Wait> = None,
    attempts: Option<usize> = None,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The days on which it opens. Empty means every day.
    #[serde(default)]
    pub days: Vec<Days>,
    pub from: Clock,
    /// On the next day, if it is not after `from`.
    pub to: Clock,
    pub zone: Zone,
}

impl Window {
    pub const FIELDS: &[&str] = &["days", "from", "to", "zone"];
}

section!(Limits {
    safe: u8 = 10,
    disruptive: u8 = 1,
    cool_down: Wait = seconds(600),
    attempts: usize = 3,
    attempts_period: Wait = seconds(86_400),
    canary_period: Wait = seconds(86_400),
    tainted: Percent = Percent(10.0),
});

section!(Disk {
    margin: Percent = Percent(3.0),
    forecast_window: Wait = seconds(3600),
    forecast_horizon: Wait = seconds(6 * 3600),
    scan_time: Wait = seconds(60),
    #[serde(deserialize_with = "or_empty")]
    keep_images: Vec<String> = Vec::new(),
    min_image_age: Wait = seconds(3600),
    #[serde(deserialize_with = "or_empty")]
    host_logs: Vec<AbsolutePath> = Vec::new(),
});

section!(Timing {
    poll: Wait = seconds(60),
    glance: Wait = seconds(10),
    disk_poll: Wait = seconds(5),
    probe: Wait = seconds(10),
    source_deadline: Wait = seconds(3),
    confirm: Wait = Wait(Duration::from_millis(250)),
    heartbeat: Wait = seconds(300),
    flap_period: Wait = seconds(60),
    grace: Wait = seconds(300),
    settle: Wait = seconds(30),
    orphan_age: Wait = seconds(600),
    restart_wait: Wait = seconds(1800),
    mount_deadline: Wait = seconds(10),
    log_age: Wait = seconds(1800),
    kernel_quiet: Wait = seconds(600),
    retry: Wait = seconds(15),
    verify: Wait = seconds(300),
    stay_up: Wait = seconds(75),
    drain: Wait = seconds(600),
    slot: Wait = seconds(120),
    approval: Wait = seconds(3600),
    outage: Wait = seconds(1800),
    step_pause: Wait = seconds(0),
});

section!(HostOverrides {
    distribution: Option<DistributionName> = None,
    unit: Option<String> = None,
    runtime_socket: Option<AbsolutePath> = None,
    cni_dir: Option<AbsolutePath> = None,
    kubelet_root: Option<AbsolutePath> = None,
});

impl Limits {
    /// How many repairs of this grade may run at once.
    pub fn of(&self, grade: super::Grade) -> u8 {
        match grade {
            super::Grade::Safe => self.safe,
            super::Grade::Disruptive => self.disruptive,
        }
    }
}

impl Config {
    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.policies
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, policy)| policy)
    }

    pub fn disables(&self, check: &str) -> bool {
        self.checks.disabled.iter().any(|scope| scope.covers(check))
    }
}
