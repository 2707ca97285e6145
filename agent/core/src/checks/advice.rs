//! Holds every check's "By hand" lines to the hazards that hold a repair back.
//!
//! A check only says what would mend its own fault. Whether a restart can be survived is decided here.

use crate::facts::restart::{self, Obstacle};
use crate::facts::runtime_start;
use crate::model::{Report, Snapshot};
use crate::text::clean;

const RUNTIMES: [&str; 3] = ["containerd", "crio", "runtime"];
const HELD_BACK: &str = "# do not ";

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Kubelet,
    Runtime,
    Machine,
}

pub fn hold_back_restarts(snapshot: &Snapshot, report: &mut Report) {
    for finding in report.checks.iter_mut().flat_map(|check| &mut check.findings) {
        if finding.fix.iter().any(|line| !targets(snapshot, line).is_empty()) {
            finding.fix = guarded(snapshot, &finding.fix);
        }
    }
}

/// From the first restart that would fail, every line is a remark, since the later ones count on it.
fn guarded(snapshot: &Snapshot, lines: &[String]) -> Vec<String> {
    let mut restarts_runtime = false;
    for (at, line) in lines.iter().enumerate() {
        let targets = targets(snapshot, line);
        restarts_runtime |= targets.iter().any(|target| *target != Target::Kubelet);
        let Some(warning) = targets
            .iter()
            .find_map(|target| warning(snapshot, *target, restarts_runtime))
        else {
            continue;
        };
        let mut kept = lines[..at].to_vec();
        kept.push(clean(&format!("{HELD_BACK}{warning}. Once that is mended:")));
        kept.extend(
            lines[at..]
                .iter()
                .map(|line| format!("# {}", line.trim_start_matches("# "))),
        );
        return kept;
    }
    lines.to_vec()
}

fn warning(snapshot: &Snapshot, target: Target, restarts_runtime: bool) -> Option<String> {
    let of_runtime = runtime_start::faults(snapshot);
    match target {
        Target::Kubelet => {
            let obstacle = kubelet_obstacle(snapshot, restarts_runtime)?;
            Some(format!("restart the kubelet yet: {obstacle}"))
        }
        Target::Runtime => {
            let fault = of_runtime.iter().find(|fault| fault.makes_restart_harmful())?;
            Some(format!("restart the runtime yet: {fault}"))
        }
        Target::Machine => {
            // A reboot is the usual way out of a hung mount or runtime, so only what lasts through it counts.
            let of_kubelet = crate::facts::next_start::faults(snapshot).unwrap_or_default();
            let mut reasons = of_kubelet.iter().map(ToString::to_string).collect::<Vec<_>>();
            reasons.extend(
                of_runtime
                    .iter()
                    .find(|fault| fault.stops_restart())
                    .map(ToString::to_string),
            );
            reasons.extend(crate::facts::reboot::faults(snapshot).iter().map(ToString::to_string));
            Some(format!("reboot yet: {}", reasons.first()?))
        }
    }
}

fn kubelet_obstacle(snapshot: &Snapshot, restarts_runtime: bool) -> Option<Obstacle> {
    let proofs = [
        restart::prove_next(snapshot),
        restart::prove_node(snapshot),
        restart::prove_readmission(snapshot),
    ];
    proofs
        .into_iter()
        .filter_map(Result::err)
        .find(|obstacle| match obstacle {
            Obstacle::Start(_) => true,
            // A kubelet that is down has nothing to lose by a try.
            _ if snapshot.kubelet_down() => false,
            Obstacle::RuntimeAway(_) => !restarts_runtime && snapshot.runtime_fault.is_some(),
            Obstacle::MountSilent(_)
            | Obstacle::MountStale(_)
            | Obstacle::ReadOnly(_)
            | Obstacle::Full { .. }
            | Obstacle::CgroupDriver(_)
            | Obstacle::RejectsPod { .. }
            | Obstacle::Certificate(_) => true,
            // The others are doubts, or what the advice itself is there to mend.
            _ => false,
        })
}

/// What a command or a remark would have someone restart.
fn targets(snapshot: &Snapshot, line: &str) -> Vec<Target> {
    let line = line.to_lowercase();
    if line.contains("do not re") {
        return Vec::new();
    }
    let kubelet_unit = snapshot.unit.seen().map_or("", |unit| &unit.name);
    let named = |word: &str| {
        let name = word.trim_end_matches('.').trim_end_matches(".service");
        if name == "kubelet" || name == kubelet_unit.trim_end_matches(".service") {
            return Some(Target::Kubelet);
        }
        RUNTIMES.contains(&name).then_some(Target::Runtime)
    };
    let is_in_word = |c: char| c.is_alphanumeric() || "-./_'".contains(c);
    let words: Vec<_> = line.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).collect();
    let mut targets = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let after_article = at > 0 && ["a", "the", "next"].contains(&words[at - 1]);
        match *word {
            _ if after_article => {}
            "reboot" => targets.push(Target::Machine),
            "restart" | "try-restart" | "start" => {
                let objects = words[at + 1..].iter().filter(|word| !["the", "and"].contains(word));
                for object in objects {
                    // "it" is what the line has named before.
                    let earlier = || words[..at].iter().rev().find_map(|word| named(word));
                    let Some(target) = (if *object == "it" { earlier() } else { named(object) }) else {
                        break;
                    };
                    targets.push(target);
                }
            }
            _ => {}
        }
    }
    targets
}
