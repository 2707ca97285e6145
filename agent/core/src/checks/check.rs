//! How a built-in check is declared.

use crate::model::{Finding, NoVerdict, Snapshot};

pub type Verdict = Result<Vec<Finding>, NoVerdict>;

pub struct Check {
    /// The area, a dot and a name, such as `network.mtu`.
    pub id: &'static str,
    /// The fault in a few words.
    pub title: &'static str,
    /// What an operator sees, with the error texts that they would search for.
    pub symptom: &'static str,
    pub cause: &'static str,
    pub fix: &'static str,
    pub repair: Option<&'static str>,
    /// Checks whose failure explains this one's, the deepest cause first.
    pub explained_by: &'static [&'static str],
    pub run: fn(&Snapshot) -> Verdict,
}
