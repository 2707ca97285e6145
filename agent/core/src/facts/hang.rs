//! The proof that restarting a kubelet or a runtime that does not answer is called for, and does no harm.
//!
//! Each part has to be seen to hold.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::host::limits;
use super::{next_start, pending, restart, runtime_start};
use crate::distribution::Style;
use crate::model::{Hang, HangState, HealthFailure, NoVerdict, Observed, RuntimeFaultKind, Snapshot};
use crate::text::{duration, list};

/// containerd writes to its databases when it starts.
const BYTES_TO_START: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Patient {
    Kubelet,
    Runtime,
}

/// Why there is no restart.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Objection {
    /// It holds for a restart by hand too.
    #[error("{0}")]
    Harm(String),
    #[error("{0}")]
    Doubt(String),
}

impl From<NoVerdict> for Objection {
    fn from(none: NoVerdict) -> Self {
        Self::Doubt(none.reason().into())
    }
}

impl From<restart::Obstacle> for Objection {
    fn from(obstacle: restart::Obstacle) -> Self {
        if obstacle.is_certain() {
            Self::Harm(obstacle.to_string())
        } else {
            Self::Doubt(obstacle.to_string())
        }
    }
}

fn harm(why: impl Into<String>) -> Result<(), Objection> {
    Err(Objection::Harm(why.into()))
}

fn doubt(why: impl Into<String>) -> Result<(), Objection> {
    Err(Objection::Doubt(why.into()))
}

/// What the health endpoint of the kubelet that runs now has against it.
pub fn health_failure(snapshot: &Snapshot) -> Option<&HealthFailure> {
    let process = snapshot.kubelet.seen()?.process.as_ref()?;
    let failure = snapshot.daemons.kubelet_health.as_ref();
    failure.filter(|failure| failure.pid == process.pid)
}

impl Patient {
    /// `None` while it answers. Otherwise since when it does not, if that is known.
    pub fn silence(self, snapshot: &Snapshot) -> Option<Option<Timestamp>> {
        match self {
            Self::Kubelet => health_failure(snapshot).map(|failure| failure.since),
            Self::Runtime => {
                let fault = snapshot.runtime_fault.as_ref()?;
                matches!(fault.kind, RuntimeFaultKind::Hung | RuntimeFaultKind::HungOnLists).then_some(fault.since)
            }
        }
    }

    pub fn hang(self, snapshot: &Snapshot) -> Option<&Hang> {
        self.silence(snapshot)?;
        match self {
            Self::Kubelet => snapshot.daemons.kubelet.hang.as_ref(),
            Self::Runtime => snapshot.daemons.runtime.hang.as_ref(),
        }
    }

    /// Whether one and the same process has not answered for `timing.grace`.
    pub fn has_hung_long(self, snapshot: &Snapshot) -> bool {
        let since = self.silence(snapshot).flatten().zip(self.hang(snapshot));
        since.is_some_and(|(since, hang)| snapshot.age(since.max(hang.started_at)) >= *snapshot.config.timing.grace)
    }

    /// A harm goes before a doubt.
    pub fn prove(self, snapshot: &Snapshot) -> Result<(), Objection> {
        let Some(hang) = self.hang(snapshot) else {
            return doubt("it is not seen to hang");
        };
        let comes_back = match self {
            Self::Kubelet => kubelet_comes_back(snapshot, hang),
            Self::Runtime => runtime_comes_back(snapshot, hang),
        };
        let parts = [
            has_its_own_unit(snapshot, hang),
            comes_back,
            spares_the_kubelet(snapshot, self, hang),
            can_be_ended(hang),
            is_more_than_slow(snapshot, self, hang),
        ];
        let objections = parts.into_iter().filter_map(Result::err);
        let first = objections.min_by_key(|objection| matches!(objection, Objection::Doubt(_)));
        first.map_or(Ok(()), Err)
    }
}

fn has_its_own_unit(snapshot: &Snapshot, hang: &Hang) -> Result<(), Objection> {
    let distribution = snapshot.host.need()?.distribution();
    if distribution.style != Style::Unit {
        return doubt(format!("under {} a restart takes more along", distribution.name));
    }
    if hang.main_pid != hang.pid {
        return doubt(format!("the process that hangs is not the main one of {}", hang.unit));
    }
    Ok(())
}

fn can_be_ended(hang: &Hang) -> Result<(), Objection> {
    match hang.state {
        HangState::Blocked => harm("it waits in the kernel, as for a disk or a mount, and a new process would too"),
        HangState::Held => harm("a debugger or a frozen cgroup holds it"),
        HangState::Idle | HangState::Stopped | HangState::Busy => Ok(()),
    }
}

/// A start is the heaviest work that either does, so it makes a slow node slower.
fn is_more_than_slow(snapshot: &Snapshot, patient: Patient, hang: &Hang) -> Result<(), Objection> {
    if !patient.has_hung_long(snapshot) {
        let wait = duration(*snapshot.config.timing.grace);
        return doubt(format!(
            "it may only be slow, until the agent has seen it hang for {wait}"
        ));
    }
    if snapshot.node.need()?.is("Ready") {
        return doubt("the Node is still Ready, so it may only be slow");
    }
    if patient == Patient::Runtime && is_only_late_for_us(snapshot) {
        return doubt("the kubelet does not complain of it, so its lists may only be slow");
    }
    if hang.state == HangState::Busy {
        return doubt("it is at work or waits for a processor, so it may only be slow");
    }
    match &snapshot.resources {
        Observed::Failed(why) => doubt(why),
        Observed::Seen(resources) if limits::any_is_short(snapshot, resources) => {
            doubt("the node is short of memory, PIDs or files, which a new process needs too")
        }
        Observed::Seen(_) | Observed::Absent(_) => Ok(()),
    }
}

/// The kubelet waits much longer for a list than the agent, and a Node can be not Ready for other reasons.
fn is_only_late_for_us(snapshot: &Snapshot) -> bool {
    let ready = snapshot.node.seen().and_then(|node| node.condition("Ready"));
    let complaint = ready.and_then(|ready| ready.message.as_deref()).unwrap_or_default();
    let is_blamed = complaint.contains("PLEG is not healthy") || complaint.contains("container runtime is down");
    let fault = snapshot.runtime_fault.as_ref();
    fault.is_some_and(|fault| fault.kind == RuntimeFaultKind::HungOnLists) && !is_blamed
}

/// Mending a hang must not put a change into force on the way.
fn kubelet_is_unchanged(snapshot: &Snapshot) -> Result<(), Objection> {
    let next = snapshot.kubelet.need()?.next.need()?;
    let changes = pending::changes(snapshot)?;
    let files = pending::changed_files(snapshot, next);
    let change = changes.first().map(ToString::to_string);
    match change.or_else(|| Some(format!("{} has changed", files.first()?))) {
        Some(change) => doubt(format!("a restart would bring up another kubelet: {change}")),
        None => Ok(()),
    }
}

fn kubelet_comes_back(snapshot: &Snapshot, hang: &Hang) -> Result<(), Objection> {
    restart::prove_next(snapshot)?;
    if !hang.dependents.is_empty() {
        return doubt(format!("systemd would restart {} with it", list(&hang.dependents)));
    }
    kubelet_is_unchanged(snapshot)
}

fn runtime_comes_back(snapshot: &Snapshot, hang: &Hang) -> Result<(), Objection> {
    let unit = &hang.unit;
    let start = snapshot.runtime_start.need()?;
    if start.name != "containerd" {
        return doubt("only containerd is known to keep its containers through a restart");
    }
    if hang.kill_mode != "process" {
        let mode = &hang.kill_mode;
        return harm(format!(
            "{unit} has KillMode={mode}, and only KillMode=process ends it and spares the containers"
        ));
    }
    let kubelet_unit = &snapshot.unit.need()?.name;
    if let Some(other) = hang.dependents.iter().find(|other| *other != kubelet_unit) {
        return harm(format!("systemd would restart {other} with it"));
    }
    if let Some(fault) = runtime_start::faults(snapshot)
        .iter()
        .find(|fault| fault.makes_restart_harmful())
    {
        return harm(fault.to_string());
    }
    restart::prove_storage(snapshot)?;
    let mut filesystems = snapshot.disks.need()?.filesystems.iter();
    if let Some(full) = filesystems.find(|fs| fs.available.bytes < BYTES_TO_START) {
        return doubt(format!("{} is full, and it writes when it starts", full.mount_point));
    }
    if hang.has_stop_commands {
        return doubt(format!("{unit} runs a command when it stops, which may end containers"));
    }
    if let Some(why) = &start.unseen {
        return doubt(why);
    }
    match start.changed_files.as_deref() {
        None => return doubt("it is not known which files it has started from"),
        Some([]) => {}
        Some(files) => return doubt(format!("{} changed after it started", list(files))),
    }
    Ok(())
}

/// A kubelet may exit while its runtime is away, and some units restart with it.
fn spares_the_kubelet(snapshot: &Snapshot, patient: Patient, hang: &Hang) -> Result<(), Objection> {
    if patient == Patient::Kubelet {
        return Ok(());
    }
    let faults = next_start::faults(snapshot)?;
    let fatal = faults.iter().find(|fault| fault.stops_restart());
    if hang.dependents.is_empty() {
        return fatal.map_or(Ok(()), |fault| {
            doubt(format!("the kubelet may restart with it, and {fault}"))
        });
    }
    if let Some(fault) = fatal {
        return harm(format!("the kubelet restarts with it, and {fault}"));
    }
    if let Some(why) = super::membership::stops_return(snapshot) {
        return harm(format!("the kubelet restarts with it, and would not get back: {why}"));
    }
    restart::certificates_hold(snapshot)?;
    // The proof of a kubelet's restart needs a runtime that answers.
    doubt(format!("systemd would restart {} with it", list(&hang.dependents)))
}
