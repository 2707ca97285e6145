//! The running pods, and those that the pod network no longer reaches.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::cni;
use super::ranges::PodRanges;
use crate::model::{CniKind, Link, NoVerdict, Sandbox, Snapshot};

/// The pods that are meant to have a network now.
///
/// CRI-O takes a sandbox's network away while it still lists that as ready, but only after its containers have stopped.
pub fn live(snapshot: &Snapshot) -> Result<Vec<&Sandbox>, NoVerdict> {
    let runtime = snapshot.runtime.need()?;
    let running = runtime.containers.iter().filter(|container| container.running);
    let busy: HashSet<_> = running.map(|container| &container.sandbox).collect();
    let is_wanted = |sandbox: &Sandbox| {
        let pod = snapshot.pod(&sandbox.pod.uid);
        pod.is_some_and(|pod| !pod.terminating && !pod.finished())
    };
    let sandboxes = runtime.networked();
    Ok(sandboxes
        .filter(|sandbox| busy.contains(&sandbox.id) || is_wanted(sandbox))
        .collect())
}

#[derive(Default)]
pub struct Stranded<'a> {
    /// Pods with an address outside the pod ranges.
    pub off_range: Vec<&'a Sandbox>,
    /// Pods whose veth is no longer a port of the bridge.
    pub off_bridge: Vec<&'a Sandbox>,
}

pub fn stranded(snapshot: &Snapshot) -> Result<Stranded<'_>, NoVerdict> {
    cni::skip_before_join(snapshot)?;
    let config = cni::active(snapshot)?;
    let ranges = PodRanges::of(snapshot)?;
    let links = &snapshot.network.need()?.links;

    // The pods outside a stray sample config's range are those that the real pod network started.
    let is_stray_config = config.kind == CniKind::Sample && !cni::rivals(snapshot.cni.need()?).is_empty();
    let is_off_range = |address: &IpAddr| {
        if is_stray_config || ranges.in_family_of((*address).into()).is_none() || ranges.contains(*address) {
            return false;
        }
        // Where someone chose the range by hand, pods of an earlier one may be meant to stay while a device serves it.
        let still_served = links.iter().flat_map(Link::routable).any(|net| net.contains(address));
        !(config.kind == CniKind::Static && still_served)
    };

    let mut links_by_sandbox = HashMap::new();
    for file in snapshot.cni.need()?.cache.seen().into_iter().flatten() {
        if !file.host_links.is_empty() {
            links_by_sandbox.insert(&file.sandbox, &file.host_links);
        }
    }
    let detached_veths: HashSet<_> = links
        .iter()
        .filter(|link| link.kind == "veth" && link.master.is_none())
        .map(|link| &link.name)
        .collect();
    let is_off_bridge = |sandbox: &Sandbox| {
        let Some(own_links) = links_by_sandbox.get(&sandbox.id) else {
            return false;
        };
        let was_on_bridge = config.bridge.as_ref().is_some_and(|bridge| own_links.contains(bridge));
        was_on_bridge && own_links.iter().any(|link| detached_veths.contains(link))
    };

    let mut stranded = Stranded::default();
    for sandbox in snapshot.runtime.need()?.networked() {
        if sandbox.addresses.iter().any(is_off_range) {
            stranded.off_range.push(sandbox);
        } else if is_off_bridge(sandbox) {
            stranded.off_bridge.push(sandbox);
        }
    }
    Ok(stranded)
}
