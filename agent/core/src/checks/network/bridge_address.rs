//! The pod bridge's addresses against the pod ranges.

use crate::checks::{Check, Verdict};
use crate::facts::network::bridge::{self, Dependents, StaleAddress};
use crate::facts::network::ranges::PodRanges;
use crate::model::{Finding, Severity, Snapshot};
use crate::plans::network::{ids, rejoin};
use crate::text::{count, list, shell};

pub const CHECK: Check = Check {
    id: ids::BRIDGE_ADDRESS,
    title: "The pod bridge has the address of an earlier podCIDR",
    symptom: "Pods stay in ContainerCreating with `failed to set bridge addr: \"cni0\" already has an IP address different from \
              10.244.2.1/24`.",
    cause: "The bridge outlives `kubeadm reset` and the deletion of its Node. After a rejoin the Node has a new podCIDR, and the \
            bridge plugin refuses to replace the old gateway address. The address in the error is the one that it wants.",
    fix: "Remove the stale address; the plugin adds the right one for the next pod. Do not delete the bridge: pods on it would \
          stay Running with no network.",
    repair: Some(rejoin::EXPLANATION),
    explained_by: &["network.cni-config", "network.subnet-env"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let stale = bridge::stale_addresses(snapshot)?;
    let source = PodRanges::of(snapshot)?.source;
    let mut findings: Vec<_> = stale.iter().map(|stale| finding(snapshot, stale, source)).collect();
    rejoin::attach(snapshot, CHECK.id, &mut findings);
    Ok(findings)
}

fn finding(snapshot: &Snapshot, stale: &StaleAddress, source: &str) -> Finding {
    let StaleAddress {
        device,
        address,
        wanted,
        ..
    } = stale;
    let summary = format!("{device} has {address}, but {source} {}", wanted.trunc());
    let mut finding = Finding::new(Severity::Warning, format!("{device} {address}"), summary);
    if stale.blocks_pods {
        finding.severity = Severity::Critical;
        let error = format!("\"{device}\" already has an IP address different from {wanted}");
        finding = finding.with("new_pods_fail_with", error);
    }
    let removal = format!("ip address del {address} dev {}", shell(device));
    let dependents = match Dependents::only_pods(snapshot, stale) {
        Ok(dependents) => dependents,
        Err(none) => {
            let why = none.reason();
            let remark = format!("# first make sure that nothing else needs {address}: {why}; then: {removal}");
            return finding.with("no_repair", why).fix(remark);
        }
    };
    finding = finding.with("pods_on_old_range", dependents.pods.len());
    if !dependents.pods.is_empty() {
        finding = finding.fix(format!(
            "# the next line takes the gateway from {}, which must then be recreated: {}",
            count(dependents.pods.len(), "running pod"),
            list(dependents.pods.iter().map(|sandbox| &sandbox.pod))
        ));
    }
    finding.fix(removal)
}
