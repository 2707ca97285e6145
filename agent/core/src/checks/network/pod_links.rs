//! The devices, addresses and routes of each running pod.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::facts::network::pod_links::{self, Broken, Fault};
use crate::model::{Finding, POD_DEVICE, Severity, Snapshot};
use crate::plans::network::recreate_pod::{self, MOST_COMMANDS};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "network.pod-links",
    title: "A running pod has lost its device, its address or its route",
    symptom: "One pod is Running, but nothing reaches it, or its own connections fail with `network is unreachable`.",
    cause: "The CNI sets up a pod's veth, address and routes once, and nothing looks at them again. The agent looks inside each \
            pod's network namespace when netlink announces a change, and every ten `timing.poll`. It leaves out pods under \
            Kata or gVisor, and those that have a device of their own, as a VPN client or a virtual machine has.",
    fix: "Put back what is missing, or recreate the pod.",
    repair: None,
    explained_by: &["network.bridge"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let faults = pod_links::faults(snapshot)?;
    let shown = faults.iter().take(MOST_COMMANDS);
    Ok(shown
        .map(|broken| finding(snapshot, broken).with("pods_affected", faults.len()))
        .collect())
}

fn finding(snapshot: &Snapshot, broken: &Broken<'_>) -> Finding {
    let recreate = || recreate_pod::command(snapshot, broken.pod);
    let inside = |command: &str| format!("nsenter --net={} ip {command}", shell(&broken.namespace.path));
    let (fault, fix) = match &broken.fault {
        Fault::NoDevice => (
            format!("has no {POD_DEVICE}; {} is gone", veth(snapshot, broken)),
            recreate(),
        ),
        Fault::VethDown(veth) => (
            format!("is cut off, because its veth {veth} is down"),
            format!("ip link set {} up", shell(veth)),
        ),
        Fault::OffBridge { veth, bridge } => (
            format!("is cut off, because its veth {veth} is not attached to {bridge}"),
            recreate(),
        ),
        Fault::NoRouteToPod { veth, address } => (
            format!("is cut off, because the node does not route {address} to its veth {veth}"),
            format!("ip route replace {address} dev {}", shell(veth)),
        ),
        // Its routes went with it, in both cases.
        Fault::DeviceDown => (format!("is cut off, because its {POD_DEVICE} is down"), recreate()),
        Fault::NoAddress(address) => (format!("lacks its address {address} on {POD_DEVICE}"), recreate()),
        Fault::NoArp => (
            format!("has ARP switched off on {POD_DEVICE}"),
            inside(&format!("link set {POD_DEVICE} arp on")),
        ),
        Fault::NoDefaultRoute(gateway) => (
            format!("has no default route through {gateway} on {POD_DEVICE}, so it reaches no Service"),
            inside(&format!("route add default via {gateway} dev {POD_DEVICE}")),
        ),
        Fault::NoRoute(destination) => (format!("has no route to {destination}"), recreate()),
        Fault::NoLocalhost => (
            "lacks 127.0.0.1/8 on lo".into(),
            inside("address add 127.0.0.1/8 dev lo"),
        ),
        Fault::LoopbackDown => (
            "cannot reach localhost, because its lo is down".into(),
            inside("link set lo up"),
        ),
    };
    let severity = match broken.fault {
        Fault::NoDefaultRoute(_) | Fault::NoRoute(_) | Fault::LoopbackDown | Fault::NoLocalhost => Severity::Warning,
        _ => Severity::Critical,
    };
    let pod = &broken.pod.pod;
    Finding::new(severity, pod.to_string(), format!("the running pod {pod} {fault}"))
        .with("addresses", &broken.pod.addresses)
        .fix(fix)
}

/// Only the cached result still knows its name.
fn veth(snapshot: &Snapshot, broken: &Broken<'_>) -> String {
    let bridge = cni::any_active(snapshot).and_then(|config| config.bridge.as_ref());
    let result = pod_links::cached_results(snapshot).remove(&broken.pod.id);
    let mut links = result.into_iter().flat_map(|file| &file.host_links);
    match links.find(|link| Some(*link) != bridge) {
        Some(name) => format!("its veth {name}"),
        None => "its veth".into(),
    }
}
