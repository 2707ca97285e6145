//! What would stop the kubelet at its next start, with its files as they are now.

use std::fmt;

use super::kubelet::{joined, reported_version};
use super::pending;
use crate::model::{
    BadFile, Binary, Given, Host, NextStart, NoVerdict, Rejection, Settings, Snapshot, Sourced, unknown,
};
use crate::text::list;

#[derive(Debug, Clone, PartialEq)]
pub enum StartFault {
    BadFile(BadFile),
    Rejected {
        binary: String,
        version: Option<String>,
        rejection: Rejection,
    },
    /// The running kubelet has a kubeconfig, and the next one gets none.
    Standalone {
        files: Vec<String>,
    },
    SoftEvictionWithoutGrace {
        signals: Vec<String>,
        origin: String,
    },
    SwapOn {
        areas: Vec<String>,
        origin: String,
    },
    SwapInFstab {
        areas: Vec<String>,
        origin: String,
    },
    CgroupV1 {
        origin: String,
    },
    LimitedSwapOnCgroupV1 {
        file: String,
    },
    CpuPolicyChanged {
        checkpoint: Sourced,
        policy: String,
        origin: String,
    },
    DamagedUnit {
        file: String,
    },
    Masked {
        unit: String,
    },
    Disabled {
        unit: String,
    },
}

/// The first occasion on which a fault stops the kubelet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Restart,
    Boot,
}

impl StartFault {
    pub fn occasion(&self) -> Occasion {
        match self {
            Self::SwapInFstab { .. } | Self::DamagedUnit { .. } | Self::Disabled { .. } => Occasion::Boot,
            Self::BadFile(_)
            | Self::Rejected { .. }
            | Self::Standalone { .. }
            | Self::SoftEvictionWithoutGrace { .. }
            | Self::SwapOn { .. }
            | Self::CgroupV1 { .. }
            | Self::LimitedSwapOnCgroupV1 { .. }
            | Self::CpuPolicyChanged { .. }
            | Self::Masked { .. } => Occasion::Restart,
        }
    }

    pub fn stops_restart(&self) -> bool {
        self.occasion() == Occasion::Restart
    }
}

impl fmt::Display for StartFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FAILS: &str = "the next start will fail";
        match self {
            Self::BadFile(bad) => write!(f, "{FAILS} on {}: {}", bad.path, bad.problem),
            Self::Rejected { binary, rejection, .. } => {
                let Rejection { what, why, file } = rejection;
                write!(f, "{FAILS}: {binary} rejects the {what} from {file} ({why})")
            }
            Self::Standalone { files } => write!(
                f,
                "the next start has no --kubeconfig, so the kubelet will leave the cluster; see {}",
                list(files)
            ),
            Self::SoftEvictionWithoutGrace { signals, origin } => {
                write!(
                    f,
                    "{FAILS}: evictionSoft ({origin}) has no grace period for {}",
                    list(signals)
                )
            }
            Self::SwapOn { areas, origin } => {
                write!(
                    f,
                    "{FAILS}: swap is on ({}) and failSwapOn is true ({origin})",
                    list(areas)
                )
            }
            Self::SwapInFstab { areas, origin } => write!(
                f,
                "the kubelet will not survive a reboot: /etc/fstab turns on swap ({}) and failSwapOn is true ({origin})",
                list(areas)
            ),
            Self::CgroupV1 { origin } => {
                write!(
                    f,
                    "{FAILS}: this host uses cgroup v1 and failCgroupV1 is true ({origin})"
                )
            }
            Self::LimitedSwapOnCgroupV1 { file } => {
                write!(
                    f,
                    "{FAILS}: this host uses cgroup v1 and swapBehavior is LimitedSwap ({file})"
                )
            }
            Self::CpuPolicyChanged {
                checkpoint,
                policy,
                origin,
            } => write!(
                f,
                "{FAILS}: {} holds the policy {}, but cpuManagerPolicy is {policy} ({origin})",
                checkpoint.file, checkpoint.value
            ),
            Self::DamagedUnit { file } => write!(
                f,
                "{file} has no [Service] section, so nothing will start the kubelet again if it exits at boot"
            ),
            Self::Masked { unit } => write!(f, "{unit} is masked, so the kubelet will not start again"),
            Self::Disabled { unit } => write!(f, "{unit} is disabled, so the kubelet will not start after a reboot"),
        }
    }
}

/// The faults of the program that the unit's files name.
pub fn faults(snapshot: &Snapshot) -> Result<Vec<StartFault>, NoVerdict> {
    faults_of(snapshot, &joined(snapshot)?.next.need()?.program)
}

/// The faults that the binary at `path` would meet if the unit started it.
///
/// A list in which nothing stops a restart means that the binary has accepted its command line and its config.
pub fn faults_of(snapshot: &Snapshot, path: &str) -> Result<Vec<StartFault>, NoVerdict> {
    let kubelet = joined(snapshot)?;
    let next = kubelet.next.need()?;
    let mut faults: Vec<_> = next.bad_files.iter().cloned().map(StartFault::BadFile).collect();
    faults.extend(standalone(snapshot, next));
    faults.extend(next.damaged_unit.clone().map(|file| StartFault::DamagedUnit { file }));
    let Some(binary) = kubelet.binary(path) else {
        faults.extend(snapshot.host.seen().and_then(|host| in_unit(snapshot, host)));
        if !faults.iter().any(StartFault::stops_restart) {
            return unknown(format!("{path} is not a kubelet whose flags can be judged"));
        }
        return Ok(faults);
    };
    for rejection in binary.rejects.seen().into_iter().flatten() {
        faults.push(StartFault::Rejected {
            binary: binary.real_path().into(),
            version: binary.version.seen().cloned(),
            rejection: rejection.clone(),
        });
    }
    let host = snapshot.host.need()?;
    if let Some(settings) = &next.settings {
        faults.extend(in_settings(next, settings));
        faults.extend(from_swap(host, next, settings));
        if host.cgroup_v1 && refuses_cgroup_v1(snapshot, binary, settings) {
            let origin = settings.origin("failCgroupV1").into();
            faults.push(StartFault::CgroupV1 { origin });
        }
    }
    faults.extend(limited_swap(snapshot, binary, next).filter(|_| host.cgroup_v1));
    faults.extend(in_unit(snapshot, host));
    if !faults.iter().any(StartFault::stops_restart) {
        binary.rejects.need()?;
        if next.settings.is_none() {
            return unknown("the kubelet's config cannot be read");
        }
    }
    Ok(faults)
}

fn standalone(snapshot: &Snapshot, next: &NextStart) -> Option<StartFault> {
    let mut changed = next.changed_values.iter();
    changed.find(|flag| flag.name == "--kubeconfig" && flag.removed)?;
    // With no file changed, the flag may come from a variable that only systemd knows.
    let files = pending::changed_files(snapshot, next);
    (!files.is_empty()).then_some(StartFault::Standalone { files })
}

/// Faults that the kubelet finds only after it has validated its config, so that the probe does not show them.
fn in_settings(next: &NextStart, settings: &Settings) -> Vec<StartFault> {
    let mut faults = Vec::new();
    if !settings.soft_without_grace.is_empty() {
        faults.push(StartFault::SoftEvictionWithoutGrace {
            signals: settings.soft_without_grace.clone(),
            origin: settings.origin("evictionSoft").into(),
        });
    }
    if let Some(checkpoint) = &next.cpu_checkpoint
        && checkpoint.value != settings.cpu_manager_policy
    {
        faults.push(StartFault::CpuPolicyChanged {
            checkpoint: checkpoint.clone(),
            policy: settings.cpu_manager_policy.clone(),
            origin: settings.origin("cpuManagerPolicy").into(),
        });
    }
    faults
}

fn from_swap(host: &Host, next: &NextStart, settings: &Settings) -> Vec<StartFault> {
    let mut faults = Vec::new();
    if !settings.fail_swap_on || next.swaps_off {
        return faults;
    }
    let origin = settings.origin("failSwapOn");
    if !host.swap_active.is_empty() {
        faults.push(StartFault::SwapOn {
            areas: host.swap_active.clone(),
            origin: origin.into(),
        });
    }
    if !host.swap_at_boot.is_empty() {
        faults.push(StartFault::SwapInFstab {
            areas: host.swap_at_boot.clone(),
            origin: origin.into(),
        });
    }
    faults
}

fn refuses_cgroup_v1(snapshot: &Snapshot, binary: &Binary, settings: &Settings) -> bool {
    let version = binary.parsed_version().or(reported_version(snapshot));
    let by_default = version.is_some_and(|version| version.at_least(35));
    let knows_setting = version.is_none_or(|version| version.at_least(31));
    knows_setting && settings.fail_cgroup_v1.unwrap_or(by_default)
}

/// From 1.30 a kubelet on cgroup v1 exits on this, after it has validated its config.
fn limited_swap(snapshot: &Snapshot, binary: &Binary, next: &NextStart) -> Option<StartFault> {
    let version = binary.parsed_version().or(reported_version(snapshot))?;
    let asks = |given: &&Given| {
        given
            .values
            .get("memorySwap")
            .is_some_and(|value| value.contains("=LimitedSwap"))
    };
    let file = next.given.seen()?.iter().find(asks)?.file.clone();
    version
        .at_least(30)
        .then_some(StartFault::LimitedSwapOnCgroupV1 { file })
}

fn in_unit(snapshot: &Snapshot, host: &Host) -> Option<StartFault> {
    let unit = snapshot.unit.seen()?;
    if unit.file_state.starts_with("masked") {
        return Some(StartFault::Masked {
            unit: unit.name.clone(),
        });
    }
    // A provider starts the unit from its own bootstrap at each boot.
    let is_disabled = unit.file_state == "disabled" && unit.wanted_by.is_empty();
    let is_unlinked = snapshot.boot.seen().is_some_and(|boot| boot.kubelet_unlinked) && !unit.is_pulled_in();
    if (is_disabled || is_unlinked) && !host.distribution().managed {
        return Some(StartFault::Disabled {
            unit: unit.name.clone(),
        });
    }
    None
}
