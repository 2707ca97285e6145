//! `nodetend undo`: whether a repair can be taken back, and the record that does it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::actions::{self, Action, Change, Nature, OverrideKubelet};
use crate::facts::restart;
use crate::model::{Observed, Outcome, Pod, Record, Snapshot};
use crate::text::{shell, shorten};

/// What the operator asks for.
pub struct UndoRequest<'a> {
    pub plan: &'a str,
    pub node: &'a str,
    pub pods: &'a Observed<Arc<Vec<Pod>>>,
    pub without_drain: bool,
    /// The user who asks, if that is known.
    pub by: Option<&'a str>,
}

/// The repair, if it is the newest change of its checks that still stands.
fn repair_to_undo<'a>(history: &'a [Record], id: &str) -> Result<&'a Record, String> {
    let Some(index) = history
        .iter()
        .rposition(|record| record.plan.id == id && record.undoes.is_none())
    else {
        return Err(format!(
            "no plan {} has run on this node; see its `history`",
            shorten(id, 60)
        ));
    };
    if history.iter().any(|record| record.outcome.is_none()) {
        return Err("a plan is still open; wait until the agent has finished it, or undo that plan on the node".into());
    }
    let record = &history[index];
    if !matches!(record.outcome, Some(Outcome::Repaired | Outcome::UndoFailed)) {
        let outcome = record.outcome.map_or("", Outcome::name);
        return Err(format!(
            "plan {id} ended as {outcome}, so there is nothing to take back"
        ));
    }
    let is_undone = |index: usize| {
        let id = &history[index].plan.id;
        let undoes = |later: &Record| later.undoes.as_ref() == Some(id) && later.outcome == Some(Outcome::Undone);
        history[index..].iter().any(undoes)
    };
    if is_undone(index) {
        return Err(format!("plan {id} has been undone already"));
    }
    for (index, later) in history.iter().enumerate().skip(index + 1) {
        let stands = later.outcome == Some(Outcome::Repaired) && !is_undone(index);
        if stands && later.plan.shares_a_check_with(&record.plan) {
            return Err(format!(
                "plan {} has changed the same things since; undo that first",
                later.plan.id
            ));
        }
    }
    Ok(record)
}

/// The open record of `plan_id`, marked so that resuming it rolls it back; `None` if that plan is not open.
pub fn abort_open_plan(history: &[Record], plan_id: &str, user: &str) -> Option<Record> {
    let is_open = |record: &&Record| record.plan.id == plan_id && record.outcome.is_none();
    let mut record = history.iter().find(is_open)?.clone();
    record.undoing.get_or_insert(Outcome::RolledBack);
    record
        .notes
        .push(format!("{user} ran `nodetend undo` while the plan was open"));
    Some(record)
}

/// A node that cannot be seen to be empty counts as full.
fn drained(request: &UndoRequest) -> Result<(), String> {
    let state = match request.pods.need() {
        Ok(pods) if !pods.iter().any(Pod::drained) => return Ok(()),
        Ok(_) => String::new(),
        Err(none) => format!(", and its pods cannot be listed ({})", none.reason()),
    };
    let drain = format!("kubectl drain {} --ignore-daemonsets", shell(request.node));
    Err(format!(
        "plan {} needed a drain, and so does its undo{state}: run `{drain}` first, or add --without-drain",
        request.plan
    ))
}

/// An undo needs no permission, but it does not trade a kubelet that runs for one that is seen not to start.
/// Nor does it set a limit below what is in use.
pub fn way_back_is_open(undo: &Record, snapshot: &Snapshot) -> Result<(), String> {
    for action in actions::steps(&undo.undo) {
        if let Action::RestoreLimit(restore) = action {
            restore.guard(snapshot).map_err(|why| why.reason().to_owned())?;
        }
    }
    let Some(kubelet) = snapshot.kubelet.seen().filter(|kubelet| kubelet.process.is_some()) else {
        return Ok(());
    };
    for action in actions::steps(&undo.undo) {
        let Action::OverrideKubelet(OverrideKubelet { running: old, .. }) = action else {
            continue;
        };
        if kubelet.binary(&old).is_none() {
            return Err(format!("the undo would start {old}, which is gone"));
        }
        if let Err(obstacle) = restart::prove(snapshot, &old)
            && obstacle.is_certain()
        {
            return Err(format!(
                "the undo would start {old}, which would not come up: {obstacle}"
            ));
        }
    }
    Ok(())
}

/// The steps that an undo by hand would run. The repair has lifted its cordon itself.
pub fn way_back(repair: &Record) -> Vec<Action> {
    let mut steps = actions::steps(&repair.undo);
    steps.retain(|action| action.nature() != Nature::Uncordons);
    steps
}

/// A record of its own, so that the repair's stays as it was. Saved and then resumed, it runs the undo.
pub fn undo_record(history: &[Record], request: &UndoRequest, now: Timestamp) -> Result<Record, String> {
    let repair = repair_to_undo(history, request.plan)?;
    let cordoned = actions::steps(&repair.undo)
        .iter()
        .any(|action| action.nature() == Nature::Uncordons);
    let steps = way_back(repair);
    if steps.is_empty() {
        return Err(format!("no step of plan {} can be undone", request.plan));
    }
    if cordoned && !request.without_drain {
        drained(request)?;
    }
    let checks: Vec<_> = repair.plan.checks.iter().map(String::as_str).collect();
    let plan = actions::plan(request.node, &checks, repair.plan.grade, steps);
    let mut record = Record::new(plan, "nodetend undo".into(), now);
    record.by = request.by.map(Into::into);
    record.begun = record.plan.steps.len();
    record.undo.clone_from(&record.plan.steps);
    record.undoing = Some(Outcome::Undone);
    record.undoes = Some(repair.plan.id.clone());
    Ok(record)
}
