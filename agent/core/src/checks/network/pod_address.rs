//! Running pods that the pod network no longer reaches.

use crate::checks::{Check, Verdict};
use crate::facts::network::ranges::PodRanges;
use crate::facts::network::{cni, pods};
use crate::model::{Finding, Sandbox, Severity, Snapshot};
use crate::plans::network::{ids, recreate_pod, rejoin};
use crate::text::{count, list};

pub const CHECK: Check = Check {
    id: ids::POD_ADDRESS,
    title: "Running pods are stranded on an old range or off the bridge",
    symptom: "Some pods are Running, but nothing can reach them: `no route to host`, failing probes.",
    cause: "A pod keeps its address until its sandbox is replaced. After a rejoin it stays on the old podCIDR; after the bridge \
            was deleted its veth is attached to nothing. The kubelet notices neither.",
    fix: "Delete the pods, once the bridge is right.",
    repair: Some(rejoin::EXPLANATION),
    explained_by: &["network.cni-config", "network.subnet-env", "network.bridge-address"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let stranded = pods::stranded(snapshot)?;
    let mut findings = Vec::new();
    if !stranded.off_range.is_empty() {
        let fault = format!("outside {}", list(PodRanges::of(snapshot)?.subnets()));
        findings.push(finding(snapshot, "range", &stranded.off_range, &fault));
    }
    if !stranded.off_bridge.is_empty() {
        let bridge = cni::active(snapshot)?.bridge.as_deref().unwrap_or_default();
        let fault = format!("not attached to {bridge}");
        findings.push(finding(snapshot, "bridge", &stranded.off_bridge, &fault));
    }
    rejoin::attach(snapshot, CHECK.id, &mut findings);
    Ok(findings)
}

fn finding(snapshot: &Snapshot, subject: &str, sandboxes: &[&Sandbox], fault: &str) -> Finding {
    let mut names = Vec::new();
    let mut without_controller = Vec::new();
    let mut commands = Vec::new();
    for sandbox in sandboxes {
        let pod = &sandbox.pod;
        names.push(format!("{pod} ({})", list(&sandbox.addresses)));
        if recreate_pod::has_no_controller(snapshot, sandbox) {
            without_controller.push(pod.to_string());
        }
        commands.push(recreate_pod::command(snapshot, sandbox));
    }
    commands.truncate(recreate_pod::MOST_COMMANDS);
    let summary = format!("{} {fault}: {}", count(sandboxes.len(), "running pod"), list(names));
    let finding = Finding::new(Severity::Critical, subject, summary).fixes(commands);
    if without_controller.is_empty() {
        return finding;
    }
    finding.with("without_controller", without_controller)
}
