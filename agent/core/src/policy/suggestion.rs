//! The commands that would let a withheld plan run. None of them allows more than it says.

use super::Grant;
use crate::model::{Grade, Node, Plan, keys};
use crate::text::shell;

fn annotate(node: &Node, settings: &str) -> String {
    format!("kubectl annotate --overwrite node {} {settings}", shell(&node.name))
}

pub fn area(check: &str) -> &str {
    check.split('.').next().unwrap_or_default()
}

pub fn approve(node: &Node, plan: &Plan) -> String {
    annotate(node, &format!("{}={}", keys::APPROVE, plan.id))
}

pub fn format_downtime_approval(node: &Node, plan: &Plan) -> String {
    format!("{},{}", approve(node, plan), keys::ACCEPT_DOWNTIME)
}

/// A standing permission for the plan's area, unless that would have a side effect.
pub fn allow_area(node: &Node, plan: &Plan, grant: &Grant) -> Option<String> {
    let wanted = area(plan.check());
    let covered = grant.covers(plan);
    let mut settings = Vec::new();
    if !covered {
        // A `repair` annotation replaces a policy whole, and with it its windows and limits.
        if grant.policy.is_some() {
            return None;
        }
        // Disruption is allowed already, and would extend to the new area without a word.
        if grant.disruption && plan.grade == Grade::Safe {
            return None;
        }
        let mut scopes: Vec<_> = grant.scopes.iter().map(|scope| scope.as_str()).collect();
        scopes.push(wanted);
        settings.push(format!("{}={}", keys::REPAIR, scopes.join(",")));
    }
    if plan.grade == Grade::Disruptive {
        // The annotation holds for every area that is allowed, so it would let those disrupt too.
        if !grant.disruption && grant.scopes.iter().any(|scope| area(scope) != wanted) {
            return None;
        }
        settings.push(format!("{}=true", keys::ALLOW_DISRUPTION));
    }
    Some(annotate(node, &settings.join(" ")))
}
