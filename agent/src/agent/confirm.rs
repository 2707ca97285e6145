//! Reads the node again before a new problem is believed.

use std::collections::HashSet;

use crate::model::{Report, Snapshot};
use crate::policy;

/// A node on which new problems keep appearing is reported as it is after this many readings.
const MAX_READINGS: usize = 3;

/// Sources are read one after another, so a change in between can look like a fault.
///
/// If `first` shows a problem that `before` lacks, everything is read again after `timing.confirm`.
pub async fn assess(
    first: Snapshot,
    before: Option<&Report>,
    read_everything: impl AsyncFn() -> Snapshot,
) -> (Snapshot, Report) {
    let mut seen: HashSet<_> = before.map_or_default(Report::problems).into_iter().collect();
    let mut snapshot = first;
    let mut readings = 1;
    loop {
        let report = policy::assess(&snapshot);
        let has_new_problem = report.problems().iter().any(|problem| !seen.contains(problem));
        // A first reading can be partly old, and old data must not clear a problem or change a verdict either.
        let has_other_news = readings == 1 && before.is_some_and(|before| !same_verdicts(before, &report));
        if readings == MAX_READINGS || !(has_new_problem || has_other_news) {
            return (snapshot, report);
        }
        seen.extend(report.problems());
        let pause = *snapshot.config.timing.confirm;
        drop(snapshot);
        if has_new_problem {
            tokio::time::sleep(pause).await;
        }
        snapshot = read_everything().await;
        readings += 1;
    }
}

pub fn same_verdicts(before: &Report, now: &Report) -> bool {
    let statuses = |report: &Report| report.checks.iter().map(|check| check.status).collect::<Vec<_>>();
    statuses(before) == statuses(now) && before.problems() == now.problems()
}
