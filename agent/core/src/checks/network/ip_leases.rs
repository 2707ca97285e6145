//! Leases in the pod range that belong to no sandbox.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::facts::network::leases::{self, Pool};
use crate::facts::network::ranges::PodRanges;
use crate::model::{Finding, Severity, Snapshot};
use crate::plans::network::{free_leases, ids};
use crate::text::count;

pub const CHECK: Check = Check {
    id: ids::IP_LEASES,
    title: "Leaked address leases use up the pod range",
    symptom: "Pods fail with `failed to allocate for range 0: no IP addresses available in range set`, though few pods run.",
    cause: "host-local keeps one file for each address and frees it only on CNI DEL. A reboot, a crash or a wiped \
            `/var/lib/cni/flannel` skips that, and the address is lost for good.",
    fix: "Delete the lease files whose sandbox no longer exists, holding the directory's `lock`.",
    repair: Some(
        "Frees exactly the leaked leases, under host-local's own lock. A lease counts as leaked when it is older than \
         `timing.orphanAge`, its sandbox is missing from two listings, and no pod or device still uses it. Safe.",
    ),
    explained_by: &["network.cni-config"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let mut leaked = leases::leaked(snapshot)?;
    let ranges = PodRanges::of(snapshot)?;
    leaked.retain(|lease| ranges.contains(lease.address));
    if leaked.is_empty() {
        return Ok(Vec::new());
    }
    let Some(dir) = &cni::active(snapshot)?.lease_dir else {
        return Ok(Vec::new());
    };
    let Pool { usable, free } = leases::pool(snapshot)?;
    let severity = if free == 0 {
        Severity::Critical
    } else if leaked.len() >= free.min(usable / 10) {
        Severity::Warning
    } else {
        Severity::Info
    };
    let summary = format!(
        "{} in {dir} belong to no sandbox; {free} of {usable} addresses are free",
        count(leaked.len(), "lease")
    );
    let finding = Finding::new(severity, dir, summary)
        .with("leaked", leaked.len())
        .with("free", free)
        .fix(free_leases::command(snapshot, dir, &leaked))
        .plan(free_leases::plan(snapshot, dir, &leaked));
    Ok(vec![finding])
}
