//! Whether the kubelet is in touch with its cluster, and would be again after a restart.

use std::time::Duration;

use super::kubelet::joined;
use crate::model::{Contact, Kubelet, Membership, NoVerdict, Snapshot, age};

/// A kubelet asks for its first Lease and its certificate within this time of its start.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// Like `joined`, and also for a running kubelet that is asking for its first certificate.
pub fn joining_or_joined(snapshot: &Snapshot) -> Result<&Kubelet, NoVerdict> {
    let kubelet = snapshot.kubelet.need()?;
    if kubelet.process.is_some() && of(snapshot).is_some_and(|membership| membership.bootstrapping) {
        return Ok(kubelet);
    }
    joined(snapshot)
}

pub fn of(snapshot: &Snapshot) -> Option<&Membership> {
    snapshot.membership.as_ref()?.seen()
}

pub fn contact(snapshot: &Snapshot) -> Option<&Contact> {
    of(snapshot)?.contact.as_ref()
}

/// Whether the running kubelet has had the time to speak to the API server.
pub fn has_had_time(snapshot: &Snapshot) -> bool {
    let process = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref());
    process.is_some_and(|process| snapshot.age(process.started_at) >= FIRST_CONTACT)
}

/// How the running kubelet's heartbeat is late.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Silence {
    pub lasts: Duration,
    /// The Lease has run out, so the Node is about to be marked.
    pub expired: bool,
}

/// `Some` once it has missed two renewals of its Lease.
pub fn silence(snapshot: &Snapshot) -> Option<Silence> {
    let process = snapshot.kubelet.seen()?.process.as_ref()?;
    let lease = contact(snapshot)?.lease.as_ref()?;
    let lasts = age(lease.read_at, lease.renewed_at.max(process.started_at));
    (lasts > lease.duration / 2).then_some(Silence {
        lasts,
        expired: lasts > lease.duration,
    })
}

/// Whether the running kubelet is known not to get through: its Lease is late, or its Node has been given up.
pub fn is_cut_off(snapshot: &Snapshot) -> bool {
    let ready = snapshot.node.seen().and_then(|node| node.condition("Ready"));
    silence(snapshot).is_some() || ready.is_some_and(|ready| ready.status == "Unknown")
}

/// An excuse for a silent kubelet. After an outage its retries are up to a minute apart, which is twice `timing.settle`.
pub fn awaits_reconnection(snapshot: &Snapshot) -> Option<&'static str> {
    let patience = *snapshot.config.timing.settle * 2;
    (snapshot.age(snapshot.api_back_at?) < patience).then_some("the API server has only just come back")
}

/// Whether the API server answers on the kubelet's route again. The agent's own watch can take 30 s more to find that out.
pub fn has_come_back(earlier: Option<&Contact>, now: Option<&Contact>) -> bool {
    let has_failed = |contact: &Contact| contact.failure.is_some();
    earlier.is_some_and(has_failed) && now.is_some_and(|contact| !has_failed(contact))
}

/// A kubelet that starts now takes another name than its Node has.
#[derive(Debug, Clone, PartialEq)]
pub struct Rename {
    pub node: String,
    pub new_name: String,
}

pub fn rename(snapshot: &Snapshot) -> Option<Rename> {
    let membership = of(snapshot)?;
    let new_name = membership.name_at_start.as_ref()?;
    let node = membership
        .name_in_credentials
        .as_ref()
        .or_else(|| contact(snapshot)?.other_node.as_ref())
        .or_else(|| Some(&snapshot.node.seen()?.name))?;
    (node != new_name).then(|| Rename {
        node: node.clone(),
        new_name: new_name.clone(),
    })
}

/// Why a restarted kubelet would not get back to its Node.
pub fn stops_return(snapshot: &Snapshot) -> Option<String> {
    if let Some(Rename { node, new_name }) = rename(snapshot) {
        return Some(format!("it would call itself {new_name}, and its Node is {node}"));
    }
    let membership = of(snapshot)?;
    let file = membership.unusable.as_ref().filter(|_| !membership.bootstrapping)?;
    Some(format!("{} {}", file.path, file.problem))
}
