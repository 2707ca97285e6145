//! What every restart of the kubelet has in common, whether nodetend or an operator carries it out.

use jiff::Timestamp;

use crate::actions::{self, Action, Goal};
use crate::facts::kubelet::{api_version, reported_version};
use crate::facts::restart::{self, Obstacle};
use crate::model::{Binary, Grade, Plan, Snapshot, Version, find_eviction_blockers};
use crate::text::{duration, shell};

/// A restart into the binary at `path`.
pub struct Restart<'a> {
    pub check: &'a str,
    pub path: &'a str,
    /// The version that runs now.
    pub from: Version,
    /// The least that the plan is graded.
    pub grade: Grade,
    /// The steps that end with the restart.
    pub steps: Vec<Action>,
}

impl Restart<'_> {
    /// Adds a drain if the minor version changes or the restart is disruptive, and the verification. `None` if the binary's version is not known.
    pub fn plan(self, snapshot: &Snapshot) -> Option<Plan> {
        let target = snapshot.kubelet.seen()?.binary(self.path)?;
        let to = target.parsed_version()?;
        let grade = if may_displace_pods(snapshot) {
            Grade::Disruptive
        } else {
            self.grade
        };
        // A kubelet that rejects a pod kills it, with no regard for its budget or for where else it could run.
        let drains = to.minors_ahead(self.from) != 0 || grade == Grade::Disruptive;
        let mut steps = Vec::new();
        if drains {
            steps.push(actions::Cordon.into());
            steps.push(
                actions::Drain {
                    loses: vec!["the emptyDir data of the pods that it evicts".into()],
                }
                .into(),
            );
        }
        steps.extend(self.steps);
        steps.push(
            actions::Verify(Goal::KubeletRuns {
                binary: self.path.into(),
                version: target.version.seen().cloned(),
            })
            .into(),
        );
        if drains {
            steps.push(actions::Uncordon.into());
        }
        let mut plan = actions::plan(&snapshot.node_name, &[self.check], grade, steps)
            .blocked_by(forbidden_move(self.from, to, api_version(snapshot)))
            .blocked_by(
                restart::prove(snapshot, self.path)
                    .err()
                    .map(|obstacle| obstacle.to_string()),
            )
            .blocked_by(restart::find_rollback_blocker(snapshot));
        if drains {
            plan = plan.blocked_by(lost_in_a_drain(snapshot));
        }
        Some(plan)
    }
}

/// Why the version policy forbids going from `from` to `to`.
pub fn forbidden_move(from: Version, to: Version, api: Option<Version>) -> Option<String> {
    if to < from {
        return Some(format!("{from} to {to} is a downgrade"));
    }
    if to.minors_ahead(from) > 1 {
        return Some(format!("{from} to {to} skips a minor version"));
    }
    let Some(api) = api else {
        return Some("the API server's version is unknown".into());
    };
    if to > from && to > api {
        return Some(format!("{to} is newer than the API server's {api}"));
    }
    None
}

fn lost_in_a_drain(snapshot: &Snapshot) -> Option<String> {
    let pods = match snapshot.pods.need() {
        Ok(pods) => pods,
        Err(none) => return Some(none.reason().into()),
    };
    find_eviction_blockers(actions::Drain::targets(pods))
}

/// Whether the next start's settings could make the kubelet turn pods out, or take fewer.
fn may_displace_pods(snapshot: &Snapshot) -> bool {
    let Some(now) = snapshot.settings() else { return true };
    let next = snapshot.kubelet.seen().and_then(|kubelet| kubelet.next.seen());
    let Some(next) = next.and_then(|next| next.settings.as_ref()) else {
        return true;
    };
    now.admission != next.admission || next.max_pods < now.max_pods
}

/// Holds a plan back until `changed_at` is long enough ago.
pub fn upgrade_under_way(snapshot: &Snapshot, changed_at: Timestamp) -> Option<String> {
    let wait = *snapshot.config.timing.restart_wait;
    if snapshot.age(changed_at) >= wait {
        return None;
    }
    Some(format!(
        "an upgrade may be under way; it waits until nothing has changed for {}",
        duration(wait)
    ))
}

/// The commands that restart the kubelet into the binary at `path`, under the same rules as a repair.
pub fn by_hand(snapshot: &Snapshot, path: &str) -> Vec<String> {
    let Some(unit) = snapshot.unit.seen() else {
        return Vec::new();
    };
    let mut commands = vec![format!(
        "systemctl daemon-reload && systemctl restart {}",
        shell(&unit.name)
    )];
    let target = snapshot.kubelet.seen().and_then(|kubelet| kubelet.binary(path));
    if let Some(from) = reported_version(snapshot)
        && let Some(to) = target.and_then(Binary::parsed_version)
    {
        if let Some(reason) = forbidden_move(from, to, api_version(snapshot)) {
            return vec![format!("# do not restart the kubelet yet: {reason}")];
        }
        if to.minors_ahead(from) != 0 || may_displace_pods(snapshot) {
            let node = shell(&snapshot.node_name);
            commands.insert(
                0,
                format!("kubectl drain {node} --ignore-daemonsets --delete-emptydir-data"),
            );
            commands.push(format!("kubectl uncordon {node}"));
        }
    }
    advice(restart::prove(snapshot, path), commands)
}

/// Commands that restart the kubelet, if `proof` holds. Otherwise remarks, which do nothing when they are pasted.
pub fn advice(proof: Result<(), Obstacle>, commands: Vec<String>) -> Vec<String> {
    let Err(obstacle) = proof else {
        return commands;
    };
    if obstacle.is_certain() {
        return vec![format!("# do not restart the kubelet yet: {obstacle}")];
    }
    let mut remarks = vec![format!(
        "# the kubelet may not come back: {obstacle}. If you know that it will:"
    )];
    remarks.extend(commands.iter().map(|command| format!("# {command}")));
    remarks
}
