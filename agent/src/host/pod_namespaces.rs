//! The inside of the pods' network namespaces.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, anyhow, ensure};
use ipnet::IpNet;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};

use super::netlink_socket::{MAX_DUMP_ENTRIES, NetlinkSocket};
use super::{Root, netlink, netlink_lookups, process};
use crate::facts::network::{pod_links, pods};
use crate::model::{NoVerdict, PodNamespace, Snapshot};
use crate::parse::cni::container_id;

/// A pod to look into.
#[derive(Debug, Clone, PartialEq)]
pub struct Wanted {
    sandbox: String,
    /// What the CNI was given.
    path: Option<String>,
    destinations: Vec<IpNet>,
}

pub fn wanted(snapshot: &Snapshot) -> Result<Vec<Wanted>, NoVerdict> {
    let runtime = snapshot.runtime.need()?;
    let results = pod_links::cached_results(snapshot);
    let mut wanted = Vec::new();
    for pod in pods::live(snapshot)? {
        if pod_links::uses_its_namespace(runtime, pod) {
            let inside = results.get(&pod.id).and_then(|file| file.inside.as_ref());
            wanted.push(Wanted {
                sandbox: pod.id.clone(),
                path: inside.map(|inside| inside.namespace.clone()),
                destinations: inside.map_or_default(|inside| inside.destinations.clone()),
            });
        }
    }
    Ok(wanted)
}

/// Blocks. A pod whose namespace has gone is left out.
pub fn read(root: &Root, wanted: &[Wanted]) -> anyhow::Result<Vec<PodNamespace>> {
    // The thread ends in the last pod's namespace, so it must not be one of a pool.
    std::thread::scope(|scope| {
        let visitor = std::thread::Builder::new().spawn_scoped(scope, || visit(root, wanted))?;
        visitor
            .join()
            .map_err(|_| anyhow!("reading the pods' namespaces has failed"))?
    })
}

fn visit(root: &Root, wanted: &[Wanted]) -> anyhow::Result<Vec<PodNamespace>> {
    let mut processes = None;
    let mut entry_count = 0;
    let mut found = Vec::new();
    for Wanted {
        sandbox,
        path,
        destinations,
    } in wanted
    {
        let mut path = path.clone().unwrap_or_default();
        let place = root.locate(&path).ok().filter(|_| !path.is_empty());
        if !place.map_or(Ok(false), |place| enter(&place))? {
            // The cached result was wiped, or the namespace's file. Its first process still leads there.
            let Some(pid) = processes.get_or_insert_with(|| first_processes(root)).get(sandbox) else {
                continue;
            };
            path = format!("/proc/{pid}/ns/net");
            if !enter(&root.at(&path))? {
                continue;
            }
        }
        let mut socket = NetlinkSocket::open()?;
        let (links, routes) = netlink::devices_and_routes(&mut socket)?;
        entry_count += routes.len() + links.iter().map(|link| 1 + link.addresses.len()).sum::<usize>();
        ensure!(
            entry_count <= MAX_DUMP_ENTRIES,
            "the pods' devices, addresses and routes exceed the limit of {MAX_DUMP_ENTRIES} entries"
        );
        found.push(PodNamespace {
            sandbox: sandbox.clone(),
            path,
            links,
            routes,
            unreachable: unreachable(&mut socket, destinations)?,
        });
    }
    Ok(found)
}

fn unreachable(socket: &mut NetlinkSocket, destinations: &[IpNet]) -> anyhow::Result<Vec<IpNet>> {
    // The first addresses of a wide route may lie in the pod's own subnet.
    let far_end = |net: &IpNet| net.hosts().next_back().unwrap_or(net.addr());
    let lookups = netlink_lookups::read(socket, &destinations.iter().map(far_end).collect::<Vec<_>>())?;
    let pairs = destinations.iter().zip(lookups);
    Ok(pairs
        .filter(|(_, lookup)| lookup.link.is_none())
        .map(|(net, _)| *net)
        .collect())
}

/// Where this process finds a `PodNamespace::path`. A link in /proc leads to no file, so it is not followed.
pub fn place(root: &Root, path: &str) -> std::io::Result<std::path::PathBuf> {
    if path.starts_with("/proc/") {
        return Ok(root.at(path));
    }
    root.locate(path)
}

/// Moves the calling thread there. False if no namespace is there.
pub fn enter(place: &std::path::Path) -> anyhow::Result<bool> {
    let Ok(file) = File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(place)
    else {
        return Ok(false);
    };
    match setns(file, CloneFlags::CLONE_NEWNET) {
        Ok(()) => Ok(true),
        Err(Errno::EINVAL) => Ok(false),
        Err(error) => Err(error).context("entering a pod's network namespace, which needs CAP_SYS_ADMIN"),
    }
}

/// By the ID of the sandbox or container in whose cgroup each is.
fn first_processes(root: &Root) -> HashMap<String, u32> {
    let mut first = HashMap::new();
    for pid in process::pids(root) {
        let cgroups = root.proc(&format!("{pid}/cgroup")).unwrap_or_default();
        if let Some(id) = container_id(&cgroups)
            && !process::on_host_network(root, pid)
        {
            first.entry(id.to_owned()).or_insert(pid);
        }
    }
    first
}
