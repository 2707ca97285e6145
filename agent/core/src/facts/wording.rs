//! What the checks of the kubelet's symptoms say alike.

use super::restart;
use crate::model::{Finding, NoVerdict, Severity, Snapshot, unknown};
use crate::text::shell;

/// Reports a fault, unless there is an `excuse` for which it may pass by itself.
///
/// The agent then waits and sees. A single `check` cannot, and warns.
pub fn unless_passing(
    snapshot: &Snapshot,
    excuse: Option<&str>,
    mut finding: Finding,
) -> Result<Vec<Finding>, NoVerdict> {
    if snapshot.shutting_down() {
        return unknown(format!("{}, but the node is shutting down", finding.summary));
    }
    if let Some(excuse) = excuse {
        finding.summary = format!("{}, but {excuse}", finding.summary);
        if !snapshot.single_look {
            return unknown(finding.summary);
        }
        finding.severity = Severity::Warning;
    }
    Ok(vec![finding])
}

/// Adds a program's own words to a summary.
pub fn quoting(summary: &str, who_says: &str, words: Option<&String>) -> String {
    match words {
        Some(words) => format!("{summary}; {who_says}: `{words}`"),
        None => summary.to_owned(),
    }
}

pub fn with_complaint(snapshot: &Snapshot, summary: &str) -> String {
    quoting(summary, "it logs", snapshot.symptoms.kubelet_complaint.as_ref())
}

pub fn read_log(snapshot: &Snapshot) -> String {
    match snapshot.unit.seen() {
        Some(unit) => format!("journalctl -u {} -n 50", shell(&unit.name)),
        None => "# read the kubelet's log".into(),
    }
}

/// The command that restarts a running kubelet, or the reason not to.
pub fn restart_kubelet(snapshot: &Snapshot) -> String {
    match restart::prove_next(snapshot) {
        Err(obstacle) if obstacle.is_certain() => format!("# do not restart the kubelet yet: {obstacle}"),
        _ => restart_command(snapshot),
    }
}

/// For a restart that follows the removal of what would stop it.
pub fn restart_command(snapshot: &Snapshot) -> String {
    match snapshot.unit.seen() {
        Some(unit) => format!("systemctl restart {}", shell(&unit.name)),
        None => "# restart the kubelet".into(),
    }
}
