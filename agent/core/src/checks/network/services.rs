//! Whether pods here reach the `kubernetes` Service.

use crate::checks::{Check, Verdict};
use crate::facts::network::costly_checks;
use crate::facts::network::{cni, service_faults};
use crate::model::Snapshot;

pub const CHECK: Check = Check {
    id: costly_checks::SERVICES,
    title: "Pods on this node do not reach Services",
    symptom: "Pods on one node fail with `dial tcp 10.96.0.1:443: i/o timeout`, while pod addresses work.",
    cause: "kube-proxy is dead or has lost its rules, or something drops what pods send. The agent connects to the \
            `kubernetes` Service from inside a running pod. If that fails it tries from two more pods and from the node, and \
            goes past the Service to the API servers themselves.",
    fix: "Read kube-proxy's log on this node, and restart it.",
    repair: None,
    explained_by: &[
        "network.cni-config",
        "network.uplink",
        "network.node-address",
        "network.cni-agent",
        "network.bridge-address",
        "network.bridge",
        "network.pod-address",
        "network.pod-links",
        "network.forwarding",
        "network.firewall",
        "network.conntrack",
        "network.neighbours",
    ],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let probe = snapshot.services.need()?.api.need()?;
    let Some(silence) = probe.silence() else {
        return Ok(Vec::new());
    };
    let called = format!("the kubernetes Service at {}", probe.address);
    Ok(vec![service_faults::finding(snapshot, probe, silence, &called)?])
}
