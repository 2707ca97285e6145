//! May this plan run now, and if not, why not. The Node, the config, the history and the time are inputs.

mod approval;
mod fleet;
mod grant;
mod history;
pub mod other_tools;
mod permission;
mod silences;
mod suggestion;
pub mod taint;
mod window;
mod withheld;
mod witness;

pub use approval::{UnusedApproval, unused_approval};
pub use fleet::{Fleet, Needed, Silent};
pub use grant::Grant;
pub use permission::{Basis, Situation, approval_expired};
pub use silences::Silences;
pub use withheld::Withheld;
pub use witness::Witness;

use crate::config::Config;
use crate::model::{Plan, Progress, Record, Repair, Report, Snapshot};
use crate::{actions, checks, text};

fn situation(snapshot: &Snapshot) -> Result<Situation<'_>, Withheld> {
    if snapshot.shutting_down() {
        return Err("the node is shutting down".into());
    }
    let node = snapshot.node.need();
    let node = node.map_err(|none| format!("no repair starts without the Node's permission: {}", none.reason()))?;
    let history = snapshot.history.need();
    let history = history.map_err(|none| format!("the journal cannot be read: {}", none.reason()))?;
    Ok(Situation {
        node,
        pods: snapshot.known_pods(),
        config: &snapshot.config,
        history,
        now: snapshot.taken_at,
    })
}

/// Decides on what a snapshot shows.
pub fn decide_from(plan: &Plan, snapshot: &Snapshot) -> Result<Basis, Withheld> {
    situation(snapshot)?.decide(plan)
}

/// Everything on the node and its Node that would hold the plan back even if it were approved.
pub fn obstacles_to_approval(plan: &Plan, snapshot: &Snapshot) -> Vec<Withheld> {
    match situation(snapshot) {
        Ok(situation) => situation.obstacles_to_approval(plan),
        Err(withheld) => vec![withheld],
    }
}

/// Runs the checks, applies the Node's silences, and shows each plan with the policy's answer.
pub fn assess(snapshot: &Snapshot) -> Report {
    let mut report = checks::run(snapshot);
    if let Some(node) = snapshot.node.seen() {
        let silences = Silences::read(node, &snapshot.config, snapshot.taken_at);
        silences.apply(&mut report);
        report.permission_errors = Grant::read(node, &snapshot.config).err().unwrap_or_default();
        report
            .permission_errors
            .retain(|error| !is_due_to_missing_config(snapshot, error));
        report.permission_errors.extend(silences.mistakes);
    }
    for finding in report.checks.iter_mut().flat_map(|check| &mut check.findings) {
        finding.repair = finding.plan.as_ref().and_then(|plan| offer(plan, snapshot));
    }
    report.last_repair = snapshot.history.seen().and_then(|records| records.last()).map(progress);
    report
}

/// Whether `error` only shows that a single command ran without the config that defines a policy or a custom check.
fn is_due_to_missing_config(snapshot: &Snapshot, error: &str) -> bool {
    snapshot.single_look && error.ends_with(grant::MISSING_CONFIG_HINT) && *snapshot.config == Config::default()
}

fn progress(record: &Record) -> Progress {
    let steps = actions::describe(&record.plan.steps);
    let current = record.begun.checked_sub(1).and_then(|index| steps.get(index));
    let step = current.filter(|_| record.outcome.is_none() && record.undoing.is_none());
    Progress {
        plan: record.undoes.clone().unwrap_or_else(|| record.plan.id.clone()),
        check: record.plan.check().into(),
        outcome: record.state().into(),
        step: step.map(|step| {
            let step = text::shorten(&format!("step {} of {}: {step}", record.begun, steps.len()), 200);
            step + &record.waiting.as_ref().map_or_default(|waiting| format!("; {waiting}"))
        }),
        started_at: record.started_at,
        finished_at: record.finished_at,
    }
}

/// `None` for a plan that only describes the half-way state of the repair that is running.
fn offer(plan: &Plan, snapshot: &Snapshot) -> Option<Repair> {
    let open = snapshot
        .history
        .seen()
        .into_iter()
        .flatten()
        .find(|record| record.outcome.is_none());
    let withheld = match open {
        None => match decide_from(plan, snapshot) {
            Err(withheld) if is_due_to_missing_config(snapshot, &withheld.reason) => Some(
                "the Node's permission depends on the agents' config, which this command lacks; `nodetend node` shows \
                 the agent's decision"
                    .into(),
            ),
            decision => decision.err(),
        },
        Some(open) if open.plan.id == plan.id => None,
        Some(open) if open.plan.shares_a_check_with(plan) => return None,
        Some(open) => Some(format!("plan {} is still running", open.plan.id).into()),
    };
    Some(Repair {
        plan: plan.id.clone(),
        grade: plan.grade,
        steps: actions::describe(&plan.steps),
        withheld: withheld.as_ref().map(|withheld| text::clean(&withheld.reason)),
        allow: withheld.map_or_default(|withheld| withheld.allow),
        tried: false,
    })
}
