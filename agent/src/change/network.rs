//! Changes to the pod network.

use std::fs::{self, File};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ipnet::IpNet;
use netlink_packet_route::address::AddressMessage;
use nix::fcntl::{Flock, FlockArg};
use nix::libc::{RTM_DELADDR, RTM_NEWADDR};
use nix::net::if_::if_nametoindex;
use prost::Message;
use rtnetlink::AddressMessageBuilder;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};

use super::{cleanup, files};
use crate::host::netlink_socket::NetlinkSocket;
use crate::host::{Root, cni, cri, machine, netlink, root};
use crate::model::{AddressLease, CNI_CACHE_DIR, IPV4_FORWARD, PodId, SYSCTLS, Snapshot};
use crate::sync::blocking;
use crate::text::count;

const ACCEPT_REDIRECTS: &str = "net.ipv4.conf.all.accept_redirects";
const LOCK_WAIT: Duration = Duration::from_secs(30);

/// It runs on the loop's thread, so that no change can land after its step has been given up.
pub fn set_address(root: &Root, device: &str, address: IpNet, present: bool) -> anyhow::Result<()> {
    netlink::ensure_host_network(root)?;
    let index = if_nametoindex(device).with_context(|| format!("finding {device}"))?;
    let mut socket = NetlinkSocket::open()?;
    let is_match =
        |message: &AddressMessage| message.header.index == index && netlink::address(message) == Some(address);
    let existing = netlink::list_addresses(&mut socket, |message| Some(message).filter(is_match))?.pop();
    match existing {
        None if present => socket.change_object(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &new_address(index, address)),
        Some(message) if !present => socket.change_object(RTM_DELADDR, 0, &message),
        None | Some(_) => Ok(()),
    }
}

fn new_address(index: u32, address: IpNet) -> AddressMessage {
    match address {
        IpNet::V4(net) => AddressMessageBuilder::<Ipv4Addr>::new()
            .ifindex(index)
            .address(net.addr(), net.prefix_len())
            .build(),
        IpNet::V6(net) => AddressMessageBuilder::<Ipv6Addr>::new()
            .ifindex(index)
            .address(net.addr(), net.prefix_len())
            .build(),
    }
}

/// The kernel takes the network namespace from the writer, which is the node's.
pub fn set_sysctl(root: &Root, key: &str, value: &str) -> anyhow::Result<()> {
    let locate = |key: &str| root.at(&format!("/proc/{}", machine::sysctl_path(key)));
    if let Some(path) = parse_device_sysctl_path(key) {
        // A device that no longer exists needs no setting.
        return match fs::write(root.at(&path), value) {
            Err(error) if root::missing(&error) => Ok(()),
            result => Ok(result?),
        };
    }
    ensure!(SYSCTLS.contains(&key), "{key} is not a sysctl that nodetend sets");
    // Writing `ip_forward` sets `accept_redirects` to the opposite value, which would revert a hardened setting.
    let accept_redirects = (key == IPV4_FORWARD && value == "0")
        .then(|| fs::read(locate(ACCEPT_REDIRECTS)))
        .transpose();
    fs::write(locate(key), value)?;
    if let Some(previous) = accept_redirects? {
        fs::write(locate(ACCEPT_REDIRECTS), previous)?;
    }
    Ok(())
}

/// The path of `key`, if it is one of the two per-device sysctls that nodetend sets.
fn parse_device_sysctl_path(key: &str) -> Option<String> {
    let ["net", family, "conf", device, setting] = key.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    // A slash in `key` stands for a dot in the device's name.
    let device = device.replace('/', ".");
    let is_allowed = matches!((family, setting), ("ipv4", "forwarding") | ("ipv6", "accept_ra"))
        && !["", ".", "..", "all", "default"].contains(&device.as_str());
    is_allowed.then(|| format!("/proc/sys/net/{family}/conf/{device}/{setting}"))
}

#[derive(Clone, PartialEq, Message)]
struct StopContainer {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    grace_seconds: i64,
}

/// The kubelet starts it again. This needs no right to delete pods.
pub async fn stop_container(root: &Root, snapshot: &Snapshot, pod: &PodId, name: &str) -> anyhow::Result<()> {
    let grpc = cri::connect(root, cleanup::socket(snapshot)?).await?;
    let Some(runtime) = snapshot.runtime.seen() else {
        return Ok(());
    };
    let own = |container: &&crate::model::Container| {
        container.running
            && container.name == name
            && runtime
                .sandbox(&container.sandbox)
                .is_some_and(|sandbox| sandbox.pod == *pod)
    };
    for container in runtime.containers.iter().filter(own) {
        grpc.call_mutating(
            "/runtime.v1.RuntimeService/StopContainer",
            StopContainer {
                id: container.id.clone(),
                grace_seconds: 10,
            },
        )
        .await?;
    }
    Ok(())
}

pub async fn free_leases(
    root: &Root,
    snapshot: &Snapshot,
    dir: &str,
    leases: &[AddressLease],
) -> anyhow::Result<String> {
    // The second listing comes before the lock, which CNI calls wait for.
    let sandboxes = cri::sandboxes(&cri::connect(root, cleanup::socket(snapshot)?).await?).await?;
    let mut dead = leases.to_vec();
    dead.retain(|lease| !sandboxes.iter().any(|sandbox| sandbox.id == lease.sandbox));
    let freed = blocking((root.clone(), dir.to_owned()), move |(root, dir)| {
        remove_leases(&root, &dir, &dead)
    })
    .await??;
    Ok(format!("freed {}", count(freed, "lease")))
}

/// Takes host-local's own lock.
fn lock_leases(dir: &Path) -> anyhow::Result<Flock<File>> {
    let began = Instant::now();
    let mut file = File::options().create(true).append(true).open(dir.join("lock"))?;
    loop {
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => return Ok(lock),
            Err((again, _)) => file = again,
        }
        ensure!(
            began.elapsed() < LOCK_WAIT,
            "a CNI plugin does not let go of {}/lock",
            dir.display()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Only a lease that is still exactly as it was planned goes. Returns how many did.
fn remove_leases(root: &Root, dir: &str, leases: &[AddressLease]) -> anyhow::Result<usize> {
    let place = root.locate(dir)?;
    let _lock = lock_leases(&place)?;
    let mut freed = 0;
    for lease in leases {
        let path = place.join(lease.address.to_string());
        if cni::lease(&path)?.as_ref() == Some(lease) {
            fs::remove_file(path)?;
            freed += 1;
        }
    }
    Ok(freed)
}

pub fn remove_empty_cache(root: &Root, names: &[String]) -> anyhow::Result<()> {
    for name in names {
        let path = root.locate(CNI_CACHE_DIR)?.join(name);
        if path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() == 0)
        {
            files::remove(&path)?;
        }
    }
    Ok(())
}
