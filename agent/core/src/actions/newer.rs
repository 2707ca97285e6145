//! A step that only a newer release knows. It is shown and kept, and never taken for done.

use super::{Change, Machine, Nature, StepError, StepResult, Undo};
use crate::model::{NoVerdict, Snapshot, Step, unknown};

#[derive(Debug, Clone, PartialEq)]
pub struct Newer(pub Step);

const NOT_KNOWN: &str = "this nodetend does not know that step";

impl Change for Newer {
    fn words(&self) -> String {
        format!("{} (a step of a newer nodetend)", self.0.kind().replace('_', " "))
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Reconfigures
    }

    fn guard(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        unknown(NOT_KNOWN)
    }

    async fn perform(&self, _: &impl Machine) -> StepResult {
        Err(StepError::Failed(NOT_KNOWN.into()))
    }

    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        unknown(NOT_KNOWN)
    }

    /// The release that began the step has put its undo into the journal.
    fn undo(&self) -> Undo {
        Undo::Unneeded
    }
}
