//! From actions to a plan, and back.

use super::{Action, Change, Goal, Nature, Undo, Verify};
use crate::model::{Grade, Plan, Step};
use crate::text;

/// A plan that evicts is disruptive, whatever `grade` says. One that would end unverified gets a verification.
pub fn plan(node: &str, checks: &[&str], grade: Grade, mut actions: Vec<Action>) -> Plan {
    let evicts = actions.iter().any(|action| action.nature() == Nature::Evicts);
    let grade = if evicts { Grade::Disruptive } else { grade };
    end_with_verification(&mut actions);
    let steps: Vec<Step> = actions.iter().map(Step::from).collect();
    let identities: Vec<Step> = actions.into_iter().map(identity).collect();
    let identity = serde_json::json!([node, grade, identities]).to_string();
    Plan {
        id: text::digest(identity.as_bytes(), 8),
        checks: checks.iter().map(ToString::to_string).collect(),
        grade,
        steps,
        blocked: None,
    }
}

/// Only the agent knows when an image was last used, so `check` may list the same images in another order.
/// The id that `check` prints has to be the one that the agent waits for.
fn identity(mut action: Action) -> Step {
    if let Action::RemoveImages(step) = &mut action {
        step.images.sort();
    }
    Step::from(&action)
}

/// Makes sure that the last change is followed by a verification, if only of the changes' own results.
pub fn end_with_verification(actions: &mut Vec<Action>) {
    let last = actions.iter().rposition(|action| action.nature() != Nature::Uncordons);
    if let Some(last) = last
        && !matches!(actions[last].nature(), Nature::Verifies(_))
    {
        actions.insert(last + 1, Verify(Goal::Pass(Vec::new())).into());
    }
}

/// The version of the kubelet that the plan ends with, if it restarts one.
pub fn kubelet_version(plan: &Plan) -> Option<String> {
    steps(&plan.steps).into_iter().find_map(|action| match action {
        Action::Verify(Verify(Goal::KubeletRuns { version, .. })) => version,
        _ => None,
    })
}

pub fn steps(stored: &[Step]) -> Vec<Action> {
    stored.iter().map(Action::from).collect()
}

/// One line for each step.
pub fn describe(stored: &[Step]) -> Vec<String> {
    let line = |action: &Action| match action.undo() {
        Undo::Impossible if action.nature().get_protected_service().is_some() => {
            format!("{} (returns to the last working settings if it fails)", action.words())
        }
        Undo::Impossible => format!("{} (cannot be undone)", action.words()),
        Undo::By(_) | Undo::Unneeded => action.words(),
    };
    steps(stored).iter().map(|action| text::clean(&line(action))).collect()
}
