//! What has happened on the node lately.

use crate::model::{OCCURRENCE_LIFE, Occurrence, Snapshot, age};
use crate::sort;
use crate::text::{clean, count};

pub const KUBELET_RESTART: &str = "kubelet.restart";

/// Those that the sources recorded and those that the state shows, oldest first.
pub fn recent(snapshot: &Snapshot) -> Vec<Occurrence> {
    let mut occurrences = snapshot.occurrences.clone();
    occurrences.extend(kubelet_restart(snapshot));
    occurrences.extend(super::kernel::words::occurrences(snapshot));
    occurrences.retain(|occurrence| {
        snapshot.age(occurrence.at) < OCCURRENCE_LIFE && !snapshot.config.disables(&occurrence.kind)
    });
    for occurrence in &mut occurrences {
        occurrence.subject = clean(&occurrence.subject);
        occurrence.summary = clean(&occurrence.summary);
    }
    sort::by_key(&mut occurrences, |occurrence| occurrence.at);
    occurrences
}

/// systemd counts only the restarts that it makes by itself, and starts again from zero when someone restarts the unit.
fn kubelet_restart(snapshot: &Snapshot) -> Option<Occurrence> {
    let unit = snapshot.unit.seen()?;
    if unit.restarts == 0 || unit.active_state != "active" {
        return None;
    }
    // Until the node joins, kubeadm's kubelet exits every few seconds by design.
    if !snapshot.kubelet.seen()?.joined {
        return None;
    }
    // kubeadm's unit does not wait for the runtime. At boot its kubelet exits until that answers.
    let booted_at = snapshot.host.seen().and_then(|host| host.booted_at);
    if booted_at.is_some_and(|booted_at| age(unit.state_since, booted_at) < *snapshot.config.timing.grace) {
        return None;
    }
    Some(Occurrence {
        kind: KUBELET_RESTART.into(),
        at: unit.state_since,
        subject: unit.name.clone(),
        summary: format!(
            "{} exited and systemd started it again ({} since it was last started on purpose)",
            unit.name,
            count(unit.restarts as usize, "restart")
        ),
    })
}
