//! What this node's own history says against running a plan again.

use jiff::Timestamp;

use crate::config::{Limits, Policy};
use crate::model::{Outcome, Plan, Record, age};
use crate::text::{count, duration};

pub fn objection(
    plan: &Plan,
    policy: Option<&Policy>,
    limits: &Limits,
    history: &[Record],
    now: Timestamp,
) -> Option<String> {
    let of_check: Vec<_> = history
        .iter()
        .filter(|record| record.plan.check() == plan.check())
        .collect();
    // An undo can leave a state that yields a slightly different plan, so it speaks for the whole check.
    let last = of_check.last()?;
    if last.undoes.is_some() || last.outcome == Some(Outcome::Undone) {
        let undone = last.undoes.as_ref().unwrap_or(&last.plan.id);
        return Some(format!(
            "an operator undid plan {undone} on this node, so it needs an approval"
        ));
    }
    let same = of_check.iter().rfind(|record| record.plan.id == plan.id);
    if same.and_then(|record| record.outcome).is_some_and(Outcome::halts_fleet) {
        return Some("this plan failed here before, so it needs an approval".into());
    }

    // A safe clean-up that fell short must not delay the disruptive plan behind it.
    let attempts: Vec<_> = of_check
        .into_iter()
        .filter(|record| record.plan.grade == plan.grade && record.undoes.is_none())
        .collect();
    let period = *limits.attempts_period;
    let recent = attempts
        .iter()
        .filter(|record| age(now, record.started_at) < period)
        .count();
    if recent >= policy.and_then(|policy| policy.attempts).unwrap_or(limits.attempts) {
        return Some(format!(
            "the fault keeps returning: {} in {}",
            count(recent, "attempt"),
            duration(period)
        ));
    }
    let cool_down = **policy
        .and_then(|policy| policy.cool_down.as_ref())
        .unwrap_or(&limits.cool_down);
    if age(now, attempts.last()?.finished_at?) < cool_down {
        return Some(format!(
            "cooling down for {} after the last attempt",
            duration(cool_down)
        ));
    }
    None
}
