//! What keeps a node from coming back after a restart or a reboot, as far as the checks and the restart's proof know.
//!
//! Findings are chosen by their severity, so a silence hides none.

use super::concern::{Concern, Effect};
use crate::facts::kubelet::{driver_mismatch, joined, reported_version};
use crate::facts::next_start::{self, StartFault};
use crate::facts::restart::{self, Obstacle};
use crate::facts::runtime_start::{self, RuntimeFault};
use crate::facts::{certificates, membership, reboot};
use crate::model::{Finding, Observed, Report, RuntimeFaultKind, Severity, Snapshot, Status};
use crate::sort;
use crate::text::{clean, count, shorten};

const MAX_CONCERNS: usize = 8;
const LONGEST_CAUSE: usize = 120;
const LONGEST_DETAIL: usize = 400;
const LONGEST_FIX: usize = 600;

const NEXT_START: &str = "kubelet.next-start";
const REGISTRATION: &str = "kubelet.registration";
const API_ACCESS: &str = "kubelet.api-access";
const RUNTIME: &str = "kubelet.runtime";
const SERVICE: &str = "kubelet.service";
const READY: &str = "kubelet.ready";
const RUNTIME_PROGRAMS: &str = "kubelet.runtime-programs";
const CNI_PLUGINS: &str = "network.cni-plugins";
const FLANNELD: &str = "network.flanneld";
const CERTIFICATES: &str = "kubelet.certificates";
const EXEC_START: &str = "kubelet.exec-start";
const PRESSURE_CONDITIONS: [&str; 3] = ["DiskPressure", "MemoryPressure", "PIDPressure"];

/// Without a verdict of these, it is not known that a node comes back.
const NEEDED: [&str; 10] = [
    EXEC_START,
    NEXT_START,
    REGISTRATION,
    API_ACCESS,
    RUNTIME,
    SERVICE,
    READY,
    RUNTIME_PROGRAMS,
    CNI_PLUGINS,
    FLANNELD,
];

const KUBELET_START: &str = "the kubelet's next start";
const RUNTIME_START: &str = "the runtime's next start";
const BOOT: &str = "the next boot";

pub fn concerns(snapshot: &Snapshot, report: &Report) -> Vec<Concern> {
    if let Err(none) = joined(snapshot) {
        return bounded(vec![Concern::unknown(KUBELET_START, none.reason())]);
    }
    let mut all = Vec::new();
    for (id, finding) in report.findings() {
        if let Some(effect) = effect(snapshot, id, finding) {
            all.push(Concern {
                fix: finding.fix.clone(),
                ..Concern::new(effect, &format!("{} ({id})", finding.subject), &finding.summary)
            });
        }
    }
    all.extend(
        restart::obstacles(snapshot)
            .iter()
            .filter_map(|obstacle| of_obstacle(snapshot, obstacle)),
    );
    for kind in PRESSURE_CONDITIONS {
        if snapshot.node.seen().is_some_and(|node| node.is(kind)) {
            let detail = format!("the Node has {kind}, so the kubelet evicts pods and rejects new ones");
            all.push(Concern::new(Effect::Unhealthy, kind, &detail));
        }
    }
    all.extend(unseen(snapshot, report));
    bounded(all)
}

/// `None` for a fault that has nothing to do with the next start.
fn effect(snapshot: &Snapshot, id: &str, finding: &Finding) -> Option<Effect> {
    let is_critical = finding.severity == Severity::Critical;
    let is_about_unusable_file = || {
        let file = membership::of(snapshot).and_then(|membership| membership.unusable.as_ref());
        file.is_some_and(|file| clean(&file.path) == finding.subject)
    };
    Some(match id {
        // The newer binary may be ahead of the API server, which makes this finding an `info` until the upgrade.
        EXEC_START if finding.evidence.contains_key("overrides") => Effect::FailsUpgrade,
        _ if finding.severity < Severity::Warning => return None,
        EXEC_START => Effect::FailsUpgrade,
        NEXT_START => of_next_start(snapshot, finding),
        REGISTRATION if finding.subject == "name" => Effect::FailsRestart,
        REGISTRATION if finding.subject == "/etc/hostname" => Effect::FailsReboot,
        API_ACCESS if is_about_unusable_file() => Effect::FailsRestart,
        CERTIFICATES if is_critical && stops_start(snapshot, &finding.subject) => Effect::FailsRestart,
        RUNTIME if speaks_older_cri(snapshot) => Effect::Unknown,
        RUNTIME if snapshot.runtime_fault.is_some() => Effect::FailsRestart,
        // Running pods go on until a reboot, and then none can start.
        RUNTIME | RUNTIME_PROGRAMS | CNI_PLUGINS if is_critical => Effect::FailsReboot,
        FLANNELD if finding.subject != "flanneld" => Effect::FailsReboot,
        // The node is out of order now, and a restart may or may not mend that.
        REGISTRATION | API_ACCESS | SERVICE | READY | FLANNELD | "kubelet.pod-start" => Effect::Unknown,
        RUNTIME | CERTIFICATES | "kubelet.restart-pending" => Effect::Note,
        // These concern the cluster or the number of pods, and neither a restart nor an upgrade depends on them.
        "storage.provisioner" | "capacity.pods" | "kubelet.version-skew" => return None,
        // An upgrade writes binaries and pulls images.
        "disk.pressure" | "disk.taint" => Effect::Unhealthy,
        _ if is_critical => Effect::Unhealthy,
        _ => return None,
    })
}

fn of_next_start(snapshot: &Snapshot, finding: &Finding) -> Effect {
    let is_it = |fault: &dyn ToString| clean(&fault.to_string()) == finding.summary;
    let of_kubelet = next_start::faults(snapshot).unwrap_or_default();
    let at_boot = |fault: &StartFault| !fault.stops_restart() && is_it(fault);
    if of_kubelet.iter().any(at_boot) || reboot::faults(snapshot).iter().any(|fault| is_it(fault)) {
        return Effect::FailsReboot;
    }
    match runtime_start::faults(snapshot).iter().find(|fault| is_it(fault)) {
        Some(RuntimeFault::Disabled { .. }) => Effect::FailsReboot,
        Some(RuntimeFault::Doubtful { .. } | RuntimeFault::OtherSettings { .. }) => Effect::Unknown,
        Some(RuntimeFault::BadFile { .. } | RuntimeFault::Masked { .. } | RuntimeFault::Lost { .. }) | None => {
            Effect::FailsRestart
        }
    }
}

fn stops_start(snapshot: &Snapshot, role: &str) -> bool {
    let states = certificates::states(snapshot).unwrap_or_default();
    states
        .iter()
        .any(|state| state.role_name() == role && state.stops_start())
}

/// Before 1.26 a kubelet also works with a runtime that nodetend cannot ask.
fn speaks_older_cri(snapshot: &Snapshot) -> bool {
    let kind = snapshot.runtime_fault.as_ref().map(|fault| &fault.kind);
    kind == Some(&RuntimeFaultKind::NoCri { disabled_in: None })
        && reported_version(snapshot).is_some_and(|version| !version.at_least(26))
}

/// `None` for one that a finding states, or that a restart does not bring about.
fn of_obstacle(snapshot: &Snapshot, obstacle: &Obstacle) -> Option<Concern> {
    let (effect, cause) = match obstacle {
        Obstacle::Start(_) | Obstacle::Estranged(_) => return None,
        Obstacle::RuntimeAway(_) if snapshot.runtime_fault.is_some() => return None,
        Obstacle::CgroupDriver(_) if drivers_differ_now(snapshot) => return None,
        Obstacle::UnknownCommand(_) if has_run_as_it_is(snapshot) => return None,
        Obstacle::Certificate(state) if has_finding(snapshot, state) => return None,
        Obstacle::Certificate(_) => (Effect::FailsRestart, "a certificate"),
        Obstacle::RejectsPod { .. } => (Effect::FailsRestart, "pod admission"),
        Obstacle::CgroupDriver(_) => (Effect::FailsRestart, "cgroup driver"),
        Obstacle::MountStale(_) | Obstacle::ReadOnly(_) | Obstacle::Full { .. } => {
            (Effect::FailsRestart, "the kubelet's directories")
        }
        Obstacle::Unseen { .. }
        | Obstacle::MountSilent(_)
        | Obstacle::RuntimeAway(_)
        | Obstacle::Untried(_)
        | Obstacle::UntriedHook { .. }
        | Obstacle::UnknownCommand(_) => (Effect::Unknown, KUBELET_START),
    };
    Some(Concern::new(effect, cause, &obstacle.to_string()))
}

fn has_finding(snapshot: &Snapshot, state: &certificates::CertificateState) -> bool {
    matches!(state.validity, certificates::Validity::Expired { .. }) && !snapshot.config.disables(CERTIFICATES)
}

fn drivers_differ_now(snapshot: &Snapshot) -> bool {
    let mismatch = |settings| driver_mismatch(snapshot, settings, reported_version(snapshot));
    matches!(snapshot.settings().map(mismatch), Some(Ok(Some(_))))
}

/// Whether the running kubelet was started from the unit's files as they are now.
fn has_run_as_it_is(snapshot: &Snapshot) -> bool {
    let Some(kubelet) = snapshot.kubelet.seen() else {
        return false;
    };
    let (process, next) = (kubelet.process.as_ref(), kubelet.next.seen());
    process
        .zip(next)
        .is_some_and(|(process, next)| next.changed_at < process.started_at)
}

/// A check that has a finding does not say what else it could not see, so the sources are asked too.
fn unseen(snapshot: &Snapshot, report: &Report) -> Vec<Concern> {
    let runtime_start = match snapshot.runtime_start.need() {
        Ok(start) => match &start.config {
            Observed::Failed(why) => Some(why.clone()),
            Observed::Seen(_) | Observed::Absent(_) => start.unseen.clone(),
        },
        Err(none) => Some(none.reason().into()),
    };
    let mut all = Vec::from_iter(runtime_start.map(|why| Concern::unknown(RUNTIME_START, &why)));
    if let Err(none) = snapshot.boot.need() {
        all.push(Concern::unknown(BOOT, none.reason()));
    }
    for id in NEEDED {
        let why = match report.check(id) {
            None => "it has not run",
            Some(_) if snapshot.config.disables(id) => "it is disabled in the config",
            Some(check) if check.status == Status::Unknown => check.reason.as_deref().unwrap_or_default(),
            Some(_) => continue,
        };
        all.push(Concern::unknown(id, why));
    }
    all
}

/// Problems come first, and what is left out counts as not known.
fn bounded(mut all: Vec<Concern>) -> Vec<Concern> {
    sort::by_key(&mut all, |concern| (concern.effect == Effect::Note, concern.effect));
    let mut kept: Vec<Concern> = Vec::new();
    for mut concern in all {
        concern.cause = shorten(&concern.cause, LONGEST_CAUSE);
        concern.detail = shorten(&concern.detail, LONGEST_DETAIL);
        // Half a command is worse than none.
        if concern.fix.iter().map(String::len).sum::<usize>() > LONGEST_FIX {
            concern.fix = vec!["# the node's whole report has the commands".into()];
        }
        // One unreadable source blinds several checks.
        let says_the_same =
            |known: &Concern| known.effect == Effect::Unknown && known.detail.ends_with(&concern.detail);
        if !kept.iter().any(says_the_same) {
            kept.push(concern);
        }
    }
    if kept.len() > MAX_CONCERNS {
        let rest = kept.split_off(MAX_CONCERNS);
        let is_minor = rest.iter().all(|concern| concern.effect == Effect::Note);
        let effect = if is_minor { Effect::Note } else { Effect::Unknown };
        let detail = format!("there is no room for {}", count(rest.len(), "further point"));
        kept.push(Concern::new(effect, "the rest of the node's report", &detail));
    }
    kept
}
