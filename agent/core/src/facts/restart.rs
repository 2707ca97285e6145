//! The proof that a restarted kubelet will come back.
//!
//! Each part has to be seen to hold: what cannot be read is an obstacle too. No part depends on a check being enabled.

use super::certificates::{self, CertificateState};
use super::change_risk::{self, Risk};
use super::kubelet::{DriverMismatch, driver_mismatch, joined, reported_version};
use super::next_start::{self, StartFault};
use crate::model::selector::find_label_mismatch;
use crate::model::{Binary, ExecStart, Kubelet, MountState, NextStart, NoVerdict, Resource, Snapshot};
use crate::parse::mountinfo::within;

/// A starting kubelet writes checkpoints, sockets and perhaps a certificate.
const BYTES_TO_START: u64 = 1 << 20;
const INODES_TO_START: u64 = 16;

/// Why the kubelet may not come back.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{what} cannot be checked: {why}")]
    Unseen { what: &'static str, why: String },
    #[error("{0} does not answer, and a restarted kubelet may hang on it")]
    MountSilent(String),
    #[error("{0}, which the kubelet needs, is on a stale mount")]
    MountStale(String),
    #[error("{0}, where the kubelet writes when it starts, is read-only")]
    ReadOnly(String),
    #[error("{directory}, where the kubelet writes when it starts, has run out of {}", resource.name())]
    Full { directory: String, resource: Resource },
    #[error("a kubelet cannot start without its runtime: {0}")]
    RuntimeAway(String),
    #[error("{0}")]
    CgroupDriver(DriverMismatch),
    #[error("{0}")]
    Certificate(Box<CertificateState>),
    #[error("a restarted kubelet would not get back to its Node: {0}")]
    Estranged(String),
    #[error("kubelet.next-start does not pass: {0}")]
    Start(Box<StartFault>),
    #[error("{0} has changed, and only a real start shows whether the kubelet can work with it")]
    Untried(String),
    #[error("{program} ({file}) runs with the kubelet, has not run in its present form, and cannot be tried")]
    UntriedHook { program: String, file: String },
    #[error("the next command line cannot be worked out: {0}")]
    UnknownCommand(String),
    #[error("a restarted kubelet would kill the running pod {pod}, since this Node {mismatch}")]
    RejectsPod { pod: String, mismatch: String },
}

impl Obstacle {
    /// Whether harm was seen, as opposed to safety not being seen.
    pub fn is_certain(&self) -> bool {
        !matches!(
            self,
            Self::Unseen { .. } | Self::Untried(_) | Self::UntriedHook { .. } | Self::UnknownCommand(_)
        )
    }
}

fn seen<T>(what: &'static str, observed: Result<T, NoVerdict>) -> Result<T, Obstacle> {
    observed.map_err(|none| Obstacle::Unseen {
        what,
        why: none.reason().into(),
    })
}

/// Proves that the unit would bring up the kubelet at `binary`, with the command line and the files as they are now.
///
/// It holds as well when the unit's files already name `binary` while another kubelet still runs.
pub fn prove(snapshot: &Snapshot, binary: &str) -> Result<(), Obstacle> {
    let kubelet = seen("the kubelet", joined(snapshot))?;
    let next = seen("the next start", kubelet.next.need())?;
    // A fault that is certain comes first, since it says more than what could not be seen.
    let faults = next_start::faults_of(snapshot, binary);
    if let Some(fault) = faults.iter().flatten().find(|fault| fault.stops_restart()) {
        return Err(Obstacle::Start(Box::new(fault.clone())));
    }
    prove_node(snapshot)?;
    prove_readmission(snapshot)?;
    seen("the next start", faults)?;
    seen("the kubelet's unit", snapshot.unit.need())?;
    drivers_agree(snapshot, kubelet, next, binary)?;
    command_is_known(kubelet, next)?;
    nothing_untried(next)
}

/// A starting kubelet admits the running pods again, and kills those whose selectors no longer match the Node's labels.
pub fn prove_readmission(snapshot: &Snapshot) -> Result<(), Obstacle> {
    let Some(node) = snapshot.node.seen() else {
        return Ok(());
    };
    for pod in snapshot
        .known_pods()
        .iter()
        .filter(|pod| !pod.finished() && !pod.terminating)
    {
        if let Some(required) = &pod.node_requirements
            && let Some(mismatch) = find_label_mismatch(
                &required.node_selector,
                required.affinity.as_ref(),
                &node.name,
                &node.scheduling_labels,
            )
        {
            return Err(Obstacle::RejectsPod {
                pod: pod.id.to_string(),
                mismatch,
            });
        }
    }
    Ok(())
}

/// [`prove`] for the binary that the unit's files name.
pub fn prove_next(snapshot: &Snapshot) -> Result<(), Obstacle> {
    let kubelet = seen("the kubelet", joined(snapshot))?;
    prove(snapshot, &seen("the next start", kubelet.next.need())?.program)
}

/// Why a restart of the kubelet could not be rolled back.
pub fn find_rollback_blocker(snapshot: &Snapshot) -> Option<String> {
    let next = snapshot.kubelet.seen()?.next.seen()?;
    next.working_settings_unknown.then(|| {
        "the kubelet's last working settings are not known, so a failed restart could not be rolled back; \
         the agent saves them only while the files still match the running kubelet"
            .into()
    })
}

/// The first obstacle in each part of [`prove_next`], so that one does not hide the others.
pub fn obstacles(snapshot: &Snapshot) -> Vec<Obstacle> {
    let kubelet = match seen("the kubelet", joined(snapshot)) {
        Ok(kubelet) => kubelet,
        Err(obstacle) => return vec![obstacle],
    };
    let mut parts = vec![
        prove_next(snapshot),
        prove_node(snapshot),
        directories_take_writes(kubelet),
        certificates_hold(snapshot),
        seen("the next start", next_start::faults(snapshot)).map(drop),
    ];
    if let Some(next) = kubelet.next.seen() {
        parts.extend([
            drivers_agree(snapshot, kubelet, next, &next.program),
            command_is_known(kubelet, next),
            nothing_untried(next),
        ]);
    }
    let mut all = Vec::new();
    for obstacle in parts.into_iter().filter_map(Result::err) {
        if !all.contains(&obstacle) {
            all.push(obstacle);
        }
    }
    all
}

/// The part of the proof that is about the node. It is all that can be proven of a kubelet inside k3s or its like.
pub fn prove_node(snapshot: &Snapshot) -> Result<(), Obstacle> {
    prove_storage(snapshot)?;
    if let Some(why) = super::membership::stops_return(snapshot) {
        return Err(Obstacle::Estranged(why));
    }
    if let Err(none) = snapshot.runtime.need() {
        return Err(Obstacle::RuntimeAway(none.reason().into()));
    }
    certificates_hold(snapshot)?;
    // A kubelet that starts without its API server runs static pods only.
    seen("the API server", snapshot.node.need())?;
    seen("the API server", snapshot.api_version.need())?;
    Ok(())
}

/// Every mount answers, and the kubelet's directories take writes.
pub(super) fn prove_storage(snapshot: &Snapshot) -> Result<(), Obstacle> {
    let kubelet = seen("the kubelet", joined(snapshot))?;
    mounts_work(snapshot, kubelet)?;
    directories_take_writes(kubelet)
}

pub(super) fn certificates_hold(snapshot: &Snapshot) -> Result<(), Obstacle> {
    for state in seen(
        "the kubelet's kubeconfig and certificates",
        certificates::states(snapshot),
    )? {
        if state.stops_start() {
            return Err(Obstacle::Certificate(Box::new(state)));
        }
    }
    Ok(())
}

fn mounts_work(snapshot: &Snapshot, kubelet: &Kubelet) -> Result<(), Obstacle> {
    let mut needed: Vec<_> = kubelet.directories.iter().map(|directory| &directory.path).collect();
    if let Some(settings) = kubelet.settings.seen() {
        needed.extend([&settings.root_dir, &settings.pod_logs_dir]);
    }
    for mount in seen("the mounts", snapshot.mounts.need())? {
        let held = needed
            .iter()
            .find(|directory| mount.paths.iter().any(|path| within(directory, path)));
        match (&mount.state, held) {
            (MountState::Hung { .. } | MountState::Probing, _) => {
                return Err(Obstacle::MountSilent(mount.source.clone()));
            }
            (MountState::Stale { .. }, Some(directory)) => return Err(Obstacle::MountStale((*directory).clone())),
            (MountState::ReadOnly, Some(directory)) => return Err(Obstacle::ReadOnly((*directory).clone())),
            (MountState::Answers, _) | (MountState::Stale { .. } | MountState::ReadOnly, None) => {}
        }
    }
    Ok(())
}

fn directories_take_writes(kubelet: &Kubelet) -> Result<(), Obstacle> {
    for directory in &kubelet.directories {
        let room = seen("the kubelet's directories", directory.room.need())?;
        if room.read_only {
            return Err(Obstacle::ReadOnly(directory.path.clone()));
        }
        let resource = if room.free_bytes < BYTES_TO_START {
            Resource::Bytes
        } else if room.free_inodes.is_some_and(|free| free < INODES_TO_START) {
            Resource::Inodes
        } else {
            continue;
        };
        return Err(Obstacle::Full {
            directory: directory.path.clone(),
            resource,
        });
    }
    Ok(())
}

fn drivers_agree(snapshot: &Snapshot, kubelet: &Kubelet, next: &NextStart, binary: &str) -> Result<(), Obstacle> {
    let Some(settings) = &next.settings else {
        return Err(Obstacle::Unseen {
            what: "the next start",
            why: "the kubelet's config cannot be read".into(),
        });
    };
    let version = kubelet.binary(binary).and_then(Binary::parsed_version);
    let version = version.or(reported_version(snapshot));
    match seen("the cgroup driver", driver_mismatch(snapshot, settings, version))? {
        Some(mismatch) => Err(Obstacle::CgroupDriver(mismatch)),
        None => Ok(()),
    }
}

fn command_is_known(kubelet: &Kubelet, next: &NextStart) -> Result<(), Obstacle> {
    if next.has_specifiers {
        return Err(Obstacle::UnknownCommand(
            "the unit uses a specifier that only systemd fills in".into(),
        ));
    }
    // A script has answered the probe as nobody, and may do otherwise as root. That is enough only with a way back.
    if next.is_script && !switch_can_be_undone(kubelet, next) {
        let script = next.wrapper.as_ref().unwrap_or(&next.program);
        return Err(Obstacle::UnknownCommand(format!("{script} is a script")));
    }
    Ok(())
}

/// Whether our own drop-in names the next program while another known binary still runs.
fn switch_can_be_undone(kubelet: &Kubelet, next: &NextStart) -> bool {
    let exe = kubelet.process.as_ref().and_then(|process| process.exe.as_ref());
    let Some(running) = exe.and_then(|exe| kubelet.binary(exe)) else {
        return false;
    };
    kubelet.exec_starts.last().is_some_and(ExecStart::is_ours) && !running.paths.contains(&next.program)
}

/// Whatever the probe does not reach has to be as it was when the running kubelet started.
fn nothing_untried(next: &NextStart) -> Result<(), Obstacle> {
    if let Some(hook) = next.hooks.iter().find(|hook| !hook.ran_before) {
        return Err(Obstacle::UntriedHook {
            program: hook.program.clone(),
            file: hook.file.clone(),
        });
    }
    if let Some(file) = next.untried_files.first() {
        return Err(Obstacle::Untried(file.clone()));
    }
    if let Some(name) = next.changed_variables.iter().chain(&next.changed_directives).next() {
        return Err(Obstacle::Untried(name.value.clone()));
    }
    for name in change_risk::changed_names(next) {
        if change_risk::of(name) == Risk::Vital {
            return Err(Obstacle::Untried(name.into()));
        }
    }
    Ok(())
}
