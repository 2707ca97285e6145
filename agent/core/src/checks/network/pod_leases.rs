//! Each running pod has an address of its own, and a lease on it.

use std::net::IpAddr;

use crate::checks::{Check, Verdict};
use crate::facts::network::{cni, leases};
use crate::model::{Finding, POD_DEVICE, Sandbox, Severity, Snapshot};
use crate::plans::network::recreate_pod::{self, MOST_COMMANDS};
use crate::text::{count, list, shell};

pub const CHECK: Check = Check {
    id: "network.pod-leases",
    title: "Running pods have no lease on their address, or share one",
    symptom: "Two pods have the same IP. Connections to either are reset, or reach the other.",
    cause: "host-local knows which addresses are taken only from its lease files. If those are deleted under running pods, as \
            by `rm -r /var/lib/cni`, it hands the addresses out again.",
    fix: "Write the leases again, and then recreate all but one of the pods that share an address.",
    repair: None,
    explained_by: &["network.cni-config"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let shared = leases::shared(snapshot)?;
    let unleased = match leases::unleased(snapshot) {
        Err(none) if shared.is_empty() => return Err(none),
        unleased => unleased.unwrap_or_default(),
    };
    let mut findings = Vec::new();
    for (address, pods) in shared.iter().take(MOST_COMMANDS) {
        let mut finding = shared_address(*address, pods);
        if !unleased.is_empty() {
            finding =
                finding.fix("# first write the missing leases, or the new pod may get another running pod's address");
        }
        findings.push(finding.fixes(recreations(snapshot, *address, pods)));
    }
    if !unleased.is_empty()
        && let Some(dir) = &cni::active(snapshot)?.lease_dir
    {
        findings.push(no_lease(dir, &unleased));
    }
    Ok(findings)
}

fn shared_address(address: IpAddr, pods: &[&Sandbox]) -> Finding {
    let summary = format!(
        "{} share the address {address}: {}",
        count(pods.len(), "running pod"),
        list(pods.iter().map(|sandbox| &sandbox.pod))
    );
    Finding::new(Severity::Critical, address.to_string(), summary)
}

/// The holder of the lease stays, since its end would free the address again. Without one, the oldest pod does.
fn recreations(snapshot: &Snapshot, address: IpAddr, pods: &[&Sandbox]) -> Vec<String> {
    let leases = leases::all(snapshot).unwrap_or_default();
    let lease = leases.iter().find(|lease| lease.address == address);
    let holder = lease.and_then(|lease| pods.iter().position(|pod| pod.id == lease.sandbox));
    let mut others = pods.to_vec();
    others.remove(holder.unwrap_or(0));
    others.iter().map(|pod| recreate_pod::command(snapshot, pod)).collect()
}

fn no_lease(dir: &str, unleased: &[(&Sandbox, IpAddr)]) -> Finding {
    let summary = format!(
        "{dir} has no lease for {} in use, which a new pod may be given too: {}",
        count(unleased.len(), "address"),
        list(unleased.iter().map(|(pod, address)| format!("{address} ({})", pod.pod)))
    );
    let mut finding = Finding::new(Severity::Warning, dir, summary).fix(format!("mkdir -p {}", shell(dir)));
    for (pod, address) in unleased.iter().take(MOST_COMMANDS) {
        // Like host-local, it never overwrites a lease.
        let file = format!("{dir}/{address}");
        finding = finding.fix(format!(
            r"(set -C; printf '%s\r\n{POD_DEVICE}' {} >{})",
            shell(&pod.id),
            shell(&file)
        ));
    }
    if unleased.len() > MOST_COMMANDS {
        finding = finding.fix("# then check again, for the rest");
    }
    finding
}
