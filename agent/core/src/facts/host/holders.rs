//! Words for the pod or process that uses something up.

use crate::model::{Holder, Snapshot};

/// "pod shop/web (java, PID 4711)".
pub fn name(snapshot: &Snapshot, holder: &Holder) -> String {
    let Holder { process, pid, .. } = holder;
    match (&holder.pod_uid, &holder.unit) {
        (Some(uid), _) => format!("pod {} ({process}, PID {pid})", snapshot.pod_name(uid)),
        (None, Some(unit)) => format!("{unit} ({process}, PID {pid})"),
        (None, None) => format!("{process} (PID {pid})"),
    }
}

/// Ends a summary with the largest holder, if one is known.
pub fn largest(snapshot: &Snapshot, holders: &[Holder], show: fn(u64) -> String) -> String {
    holders.first().map_or_else(String::new, |holder| {
        format!("; {} has the most, {}", name(snapshot, holder), show(holder.amount))
    })
}

/// For a finding's evidence.
pub fn listed(snapshot: &Snapshot, holders: &[Holder], show: fn(u64) -> String) -> Option<Vec<String>> {
    let line = |holder| crate::text::clean(&format!("{}: {}", name(snapshot, holder), show(holder.amount)));
    (!holders.is_empty()).then(|| holders.iter().map(line).collect())
}

pub fn plain(amount: u64) -> String {
    amount.to_string()
}
