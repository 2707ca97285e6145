//! flanneld: whether it carries the pod network, what owns it, and whether its lease is up to date.

use ipnet::IpNet;

use super::cni;
use super::ranges::PodRanges;
use crate::model::{CniKind, FlannelOwner, NoVerdict, Observed, Snapshot, skipped, unknown};

/// What flanneld announces for an address family that it does not carry.
const NOTHING: [&str; 3] = ["", "null", "0.0.0.0"];

pub fn in_use(snapshot: &Snapshot) -> Result<(), NoVerdict> {
    cni::skip_before_join(snapshot)?;
    let state = snapshot.cni.need()?;
    match cni::active(snapshot)?.kind {
        CniKind::Flannel => Ok(()),
        CniKind::Canal if state.flanneld.is_some() => Ok(()),
        _ => skipped("the pod network is not flannel"),
    }
}

/// The container or unit of the running flanneld.
pub fn owner(snapshot: &Snapshot) -> Option<&FlannelOwner> {
    snapshot.cni.seen()?.flanneld.as_ref()?.owner.as_ref()
}

/// The backend that the Node announces. There is none in etcd mode, or after the Node has registered again.
pub fn backend(snapshot: &Snapshot) -> Option<&str> {
    snapshot.node.seen()?.flannel("backend-type")
}

/// The pod subnets whose traffic flannel carries, which on a dual-stack Node may be only one.
pub fn subnets(snapshot: &Snapshot) -> Result<Vec<IpNet>, NoVerdict> {
    in_use(snapshot)?;
    let mut subnets: Vec<_> = PodRanges::of(snapshot)?.subnets().collect();
    if let Some(node) = snapshot.node.seen()
        && backend(snapshot).is_some()
    {
        let announces = |key| node.flannel(key).is_some_and(|value| !NOTHING.contains(&value));
        let ipv4 = announces("public-ip") || announces("backend-data");
        let ipv6 = announces("public-ipv6") || announces("backend-v6-data");
        if ipv4 != ipv6 {
            subnets.retain(|subnet| subnet.addr().is_ipv4() == ipv4);
        }
    }
    Ok(subnets)
}

/// Whether flanneld may yet set up by itself what is missing.
///
/// Its age says little, because a start waits for the API server. It writes subnet.env when its device and annotations
/// are in place, and adds the routes to its peers just after that.
pub fn is_starting(snapshot: &Snapshot) -> bool {
    let Some(state) = snapshot.cni.seen() else {
        return false;
    };
    let Some(flanneld) = &state.flanneld else {
        return snapshot.starting_up();
    };
    if snapshot.unsettled(flanneld.started_at) {
        return true;
    }
    let within_grace = snapshot.age(flanneld.started_at) < *snapshot.config.timing.grace;
    match &state.subnet_env {
        Observed::Seen(env) => match env.written_at {
            Some(written_at) if written_at < flanneld.started_at => within_grace,
            Some(written_at) => snapshot.unsettled(written_at),
            None => false,
        },
        // Canal's flanneld keeps the file inside its container, so there is no sign that it has finished.
        Observed::Absent(_) | Observed::Failed(_) => within_grace,
    }
}

/// Unknown while flanneld may yet put right the `fault`.
pub fn wait_for_start(snapshot: &Snapshot, fault: &str) -> Result<(), NoVerdict> {
    if is_starting(snapshot) {
        return unknown(format!("{fault}, but flanneld may still be starting"));
    }
    Ok(())
}

/// A subnet in subnet.env that is not this Node's.
pub struct StaleSubnet {
    pub found: IpNet,
    pub wanted: IpNet,
}

pub fn stale_subnets(snapshot: &Snapshot) -> Result<Vec<StaleSubnet>, NoVerdict> {
    let env = snapshot.cni.need()?.subnet_env.need()?;
    let ranges = PodRanges::of(snapshot)?;
    let mut stale = Vec::new();
    for &found in &env.subnets {
        if let Some(wanted) = ranges.in_family_of(found)
            && wanted != found
        {
            stale.push(StaleSubnet { found, wanted });
        }
    }
    Ok(stale)
}
