//! A node's history and timeline, as an agent stores them in the API.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::history::Run;
use super::timeline::Changes;
use crate::actions::{self, Action};
use crate::model::{Observed, Outcome, Record, own_drop_in};

/// The journal can hold more than is right for one API object.
const MAX_HISTORY_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    /// Oldest first.
    pub repairs: Vec<Run>,
    /// How many older runs only the node's journal has.
    pub left_out: usize,
    /// Why the journal could not be read.
    pub journal_fault: Option<String>,
    /// The files that repairs have written or renamed, and that no undo has taken back.
    pub files: BTreeSet<String>,
    pub timeline: Option<Changes>,
}

impl Past {
    pub fn of(history: &Observed<Vec<Record>>, timeline: Option<Changes>) -> Self {
        let records = history.seen().map_or(&[][..], Vec::as_slice);
        let mut repairs = Vec::new();
        let mut bytes = 0;
        for run in records.iter().rev().map(Run::from) {
            bytes += run.steps.iter().chain(&run.notes).map(String::len).sum::<usize>();
            if bytes > MAX_HISTORY_BYTES && !repairs.is_empty() {
                break;
            }
            repairs.insert(0, run);
        }
        Self {
            left_out: records.len() - repairs.len(),
            repairs,
            journal_fault: history.need().err().map(|none| none.reason().to_owned()),
            files: files_left(records),
            timeline,
        }
    }
}

fn files_left(records: &[Record]) -> BTreeSet<String> {
    let mut files = BTreeSet::new();
    let may_stand = |record: &&Record| {
        matches!(
            record.outcome,
            None | Some(Outcome::Repaired | Outcome::Undone | Outcome::Failed | Outcome::UndoFailed)
        )
    };
    for record in records.iter().filter(may_stand) {
        // An undo that failed may have removed nothing.
        let has_worked = matches!(record.outcome, Some(Outcome::Repaired | Outcome::Undone));
        for action in actions::steps(&record.plan.steps).into_iter().take(record.begun) {
            let (gone, new) = match action {
                Action::OverrideKubelet(change) if change.to.is_some() => (None, Some(own_drop_in(&change.unit))),
                Action::OverrideKubelet(change) => (Some(own_drop_in(&change.unit)), None),
                Action::Rename(rename) => (Some(rename.from), record.undoes.is_none().then_some(rename.to)),
                _ => (None, None),
            };
            if let Some(path) = gone.filter(|_| has_worked) {
                files.remove(&path);
            }
            files.extend(new);
        }
    }
    files
}
