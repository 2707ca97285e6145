//! host-local's address leases: how many are left, which belong to nothing, and which are lacking.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use super::ranges::PodRanges;
use super::{cni, pods};
use crate::model::{AddressLease, NoVerdict, Sandbox, Snapshot, same_family, unknown};
use crate::parse::cni::container_id;
use crate::sort;

/// The leases of the active network.
pub fn all(snapshot: &Snapshot) -> Result<&[AddressLease], NoVerdict> {
    let dir = cni::active(snapshot)?.lease_dir.as_ref();
    for store in snapshot.cni.need()?.lease_stores.need()? {
        if Some(&store.dir) == dir {
            return Ok(&store.leases);
        }
    }
    Ok(&[])
}

/// The pod addresses of one family.
#[derive(Clone, Copy)]
pub struct Pool {
    pub usable: usize,
    pub free: usize,
}

/// The pool of the family that has the fewest addresses left.
pub fn pool(snapshot: &Snapshot) -> Result<Pool, NoVerdict> {
    let ranges = PodRanges::of(snapshot)?.ranges;
    let leases = all(snapshot)?;
    let mut pools = Vec::new();
    for first in &ranges {
        let mut usable: usize = 0;
        let mut taken = 0;
        for range in ranges.iter().filter(|range| same_family(range.subnet, first.subnet)) {
            usable = usable.saturating_add(range.usable());
            taken += leases.iter().filter(|lease| range.offers(lease.address)).count();
        }
        let free = usable.saturating_sub(taken);
        pools.push(Pool { usable, free });
    }
    match pools.into_iter().min_by_key(|pool| pool.free) {
        Some(pool) => Ok(pool),
        None => unknown("no address range"),
    }
}

/// The sandboxes and containers that still have a veth. This is all that shows of Podman's and nerdctl's.
pub fn with_a_veth(snapshot: &Snapshot) -> Result<HashSet<&String>, NoVerdict> {
    let links = &snapshot.network.need()?.links;
    let veths: HashSet<_> = links
        .iter()
        .filter(|link| link.kind == "veth")
        .map(|link| &link.name)
        .collect();
    let mut sandboxes = HashSet::new();
    for file in snapshot.cni.need()?.cache.need()? {
        if file.host_links.iter().any(|link| veths.contains(link)) {
            sandboxes.insert(&file.sandbox);
        }
    }
    Ok(sandboxes)
}

/// The old leases that no sandbox owns and no pod uses.
pub fn leaked(snapshot: &Snapshot) -> Result<Vec<&AddressLease>, NoVerdict> {
    let leases = all(snapshot)?;
    let runtime = snapshot.runtime.need()?;
    let mut owners = with_a_veth(snapshot)?;
    owners.extend(runtime.sandboxes.iter().map(|sandbox| &sandbox.id));
    let in_use: HashSet<_> = runtime.networked().flat_map(|sandbox| &sandbox.addresses).collect();
    let mut leaked = Vec::new();
    for lease in leases {
        if owners.contains(&lease.sandbox) || in_use.contains(&lease.address) {
            continue;
        }
        // CRI does not list a sandbox that is still being created, so a young lease proves nothing.
        let old = snapshot.age(lease.written_at) > *snapshot.config.timing.orphan_age;
        let made_for_a_pod = lease.sandbox.is_empty() || container_id(&lease.sandbox) == Some(&lease.sandbox);
        if old && made_for_a_pod {
            leaked.push(lease);
        }
    }
    Ok(leaked)
}

/// The addresses of running pods that host-local takes to be free.
pub fn unleased(snapshot: &Snapshot) -> Result<Vec<(&Sandbox, IpAddr)>, NoVerdict> {
    let live = pods::live(snapshot)?;
    if live.is_empty() || cni::active(snapshot).is_err() {
        return Ok(Vec::new());
    }
    let ranges = PodRanges::of(snapshot)?.ranges;
    // A plugin may hand another network's name to host-local, so a lease in any directory counts.
    let stores = snapshot.cni.need()?.lease_stores.need()?;
    let all = stores.iter().flat_map(|store| &store.leases);
    let leased: HashSet<_> = all.map(|lease| lease.address).collect();
    let mut unleased = Vec::new();
    for pod in live {
        for &address in &pod.addresses {
            if !leased.contains(&address) && ranges.iter().any(|range| range.offers(address)) {
                unleased.push((pod, address));
            }
        }
    }
    Ok(unleased)
}

/// The addresses that several running pods have, each with those pods, the oldest first.
pub fn shared(snapshot: &Snapshot) -> Result<BTreeMap<IpAddr, Vec<&Sandbox>>, NoVerdict> {
    let mut live = pods::live(snapshot)?;
    sort::by_key(&mut live, |pod| pod.created_at);
    let mut users = BTreeMap::<_, Vec<&Sandbox>>::new();
    for pod in live {
        for &address in &pod.addresses {
            let users = users.entry(address).or_default();
            if !users.iter().any(|user| user.pod == pod.pod) {
                users.push(pod);
            }
        }
    }
    users.retain(|_, users| users.len() > 1);
    Ok(users)
}
