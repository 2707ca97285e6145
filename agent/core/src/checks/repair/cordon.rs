use crate::checks::{Check, Verdict};
use crate::facts;
use crate::model::{Finding, Record, Severity, Snapshot, keys};
use crate::text::{shell, shorten};

pub const CHECK: Check = Check {
    id: "repair.cordon",
    title: "A cordon of nodetend's has outlived its repair",
    symptom: "The Node is `SchedulingDisabled` and has the annotation `nodetend.io/cordoned`, but no repair is running.",
    cause: "The journal was lost or damaged in the middle of a repair, or the API server applied a cordon after the \
            repair had given up on it. The agent lifts a cordon only when it knows that the repair ended well.",
    fix: "See that the kubelet is the one that you want and that the Node is Ready. Then uncordon it.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    facts::kubelet::joined(snapshot)?;
    let node = snapshot.node.need()?;
    let Some(plan) = node.annotations.get(keys::CORDONED) else {
        return Ok(Vec::new());
    };
    if !node.unschedulable {
        return Ok(Vec::new());
    }
    // The Node's watch can lag behind the journal for a moment.
    let in_hand = |record: &Record| {
        let just_ended = record.finished_at.is_some_and(|ended| snapshot.unsettled(ended));
        record.plan.id == *plan && (!record.settled() || just_ended)
    };
    if snapshot.journal_fault.is_none() && snapshot.history.need()?.iter().any(in_hand) {
        return Ok(Vec::new());
    }
    let plan = shorten(plan, 20);
    let summary =
        format!("plan {plan} cordoned this Node, and the journal has no unfinished repair that would lift that");
    let name = shell(&node.name);
    let finding = Finding::new(Severity::Warning, "cordon", summary)
        .fix("# once the node is well:")
        .fix(format!(
            "kubectl uncordon {name} && kubectl annotate node {name} {}-",
            keys::CORDONED
        ));
    Ok(vec![finding])
}
