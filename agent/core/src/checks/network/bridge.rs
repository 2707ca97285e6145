//! The pod bridge under running pods.

use crate::checks::{Check, Verdict};
use crate::facts::network::gateway::{self, Broken, Fault};
use crate::model::{Finding, Network, Severity, Snapshot};
use crate::plans::network::{ids, restore_gateway};
use crate::text::{count, list, shell};

pub const CHECK: Check = Check {
    id: ids::BRIDGE,
    title: "The pod bridge is down, or has lost its gateway address or its route",
    symptom: "Pods are Running, but reach nothing beyond their node. Their probes fail with `no route to host` or time out.",
    cause: "The CNI plugin sets the bridge up only when a pod starts, and never restores its route. A network manager that \
            takes the device for its own, or a script, undoes that work. For each running pod the kernel is asked where it \
            would send a packet, so a rule or route of a VPN shows too.",
    fix: "Put back what is missing, and tell NetworkManager or systemd-networkd to leave the bridge alone.",
    repair: Some("Adds a missing gateway address, as the plugin would for the next pod. Safe."),
    explained_by: &["network.cni-config", "network.subnet-env", "network.bridge-address"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let faults = gateway::faults(snapshot)?;
    let network = snapshot.network.need()?;
    let mut findings: Vec<_> = faults.iter().map(|broken| finding(snapshot, network, broken)).collect();
    if let Some(first) = findings.first_mut() {
        first.plan = restore_gateway::plan(snapshot, &faults);
    }
    Ok(findings)
}

fn finding(snapshot: &Snapshot, network: &Network, broken: &Broken<'_>) -> Finding {
    let name = &broken.bridge.name;
    let device = shell(name);
    let mut subject = name.clone();
    let (fault, fix) = match broken.fault {
        Fault::NotABridge => {
            let summary = format!("{name} is not a bridge, so no new pod can get a network");
            let advice = format!("# rename or delete {name}, or name another bridge in the CNI config");
            return Finding::new(Severity::Critical, name, summary).fix(advice);
        }
        Fault::Down => (format!("{name} is down"), format!("ip link set {device} up")),
        Fault::NoArp => (
            format!("{name} has ARP switched off"),
            format!("ip link set {device} arp on"),
        ),
        Fault::NoAddress(gateway) => {
            subject = format!("{name} {gateway}");
            let mut fix = format!("ip address add {gateway} dev {device}");
            if let Some(hazard) = restore_gateway::hazard(snapshot, gateway) {
                fix = format!("# {hazard}; once that is settled: {fix}");
            }
            (format!("{name} lacks the gateway address {gateway}"), fix)
        }
        Fault::Misrouted { gateway, lookup } => {
            subject = format!("{name} {gateway}");
            let (subnet, pod) = (gateway.trunc(), lookup.to);
            let fault = format!(
                "the route to {subnet} through {name} is gone or overruled; packets for {pod} {}",
                network.describe(lookup)
            );
            let fix = format!(
                "ip route replace {subnet} dev {device} src {}  # if that is not enough, see `ip rule` and `ip route show table all match {pod}`",
                gateway.addr()
            );
            (fault, fix)
        }
    };
    let summary = format!(
        "{fault}, which cuts off {}: {}",
        count(broken.pods.len(), "running pod"),
        list(broken.pods.iter().map(|sandbox| &sandbox.pod))
    );
    Finding::new(Severity::Critical, subject, summary).fix(fix)
}
