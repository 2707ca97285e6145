use crate::actions::{self, Action};
use crate::checks::{Check, Verdict};
use crate::facts;
use crate::model::{Finding, NoVerdict, Record, Severity, Snapshot, own_drop_in};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "repair.journal",
    title: "The journal of repairs cannot be used",
    symptom: "Every repair on this node is withheld with `the journal cannot be read`, and `nodetend history` fails.",
    cause: "The file was truncated or overwritten, or a newer nodetend has changed its format. Without it the agent cannot \
            know whether a repair was left half done, so it starts none. `nodetend check` on the node also reports \
            a plan that the journal shows as unfinished.",
    fix: "Make sure that the node is not in the middle of a repair: see `repair.cordon`, and `nodetend fleet`. Then move the \
          file aside, and the agent starts a new one. If no agent runs, `nodetend undo PLAN` on the node rolls an \
          unfinished plan back.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let Some(fault) = &snapshot.journal_fault else {
        if let Err(skipped @ NoVerdict::Skipped(_)) = facts::kubelet::joined(snapshot) {
            return Err(skipped);
        }
        // An agent resumes an open plan itself, so only a single `check` reports one.
        let is_reported = |record: &&Record| record.outcome.is_none() && snapshot.single_look;
        let open_records = snapshot.history.need()?.iter().filter(is_reported);
        return Ok(open_records
            .map(|record| describe_open_plan(snapshot, record))
            .collect());
    };
    let summary = format!("no repair can run or be undone here: {}: {}", fault.path, fault.problem);
    let aside = format!("{}.unusable", fault.path);
    let finding = Finding::new(Severity::Warning, &fault.path, summary);
    Ok(vec![finding.fix(format!(
        "mv {} {}",
        shell(&fault.path),
        shell(&aside)
    ))])
}

fn describe_open_plan(snapshot: &Snapshot, record: &Record) -> Finding {
    let steps = actions::steps(&record.plan.steps);
    let mut parts = vec![format!(
        "{} is unfinished, at step {} of {}",
        record.plan,
        record.begun,
        steps.len()
    )];
    for action in steps.iter().take(record.begun) {
        if let Action::OverrideKubelet(change) = action {
            parts.push(format!("its steps change {}", own_drop_in(&change.unit)));
        }
    }
    let is_overdue = snapshot.age(record.started_at) > *snapshot.config.timing.outage;
    let severity = if snapshot.kubelet_down() || is_overdue {
        Severity::Warning
    } else {
        Severity::Info
    };
    Finding::new(severity, &record.plan.id, parts.join("; "))
        .with("started", Some(record.started_at))
        .fix("# on the node, if no agent runs there to finish it:")
        .fix(format!("nodetend undo {}", shell(&record.plan.id)))
}
