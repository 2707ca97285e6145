//! The kernel's tables of ARP and IPv6 neighbours.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::facts::network::kernel_tables;
use crate::model::{Finding, Snapshot};
use crate::plans::network::raise_limit;

pub const CHECK: Check = Check {
    id: "network.neighbours",
    title: "The neighbour table is nearly full, or drops packets",
    symptom: "Some addresses are out of reach for a while, with `no buffer space available` or `invalid argument`, and the \
              kernel logs `neighbour: arp_cache: neighbor table overflow!`.",
    cause: "The node and all of its pods share one table, with room for 1,024 neighbours by default. Many pods on a bridge, or \
            a large flat network, need more. It is a warning from nine tenths. Permanent entries do not count.",
    fix: "Raise `gc_thresh3`, in a file of sysctl.d too.",
    repair: Some("Doubles the live `gc_thresh3`, up to 65,536. It edits no file, and is never taken back. Safe."),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let tables = snapshot.kernel_tables.need()?.neighbours.need()?;
    let short: Vec<_> = tables
        .iter()
        .filter_map(|table| Some((table, kernel_tables::shortage(snapshot, table)?)))
        .collect();
    let mut findings = Vec::new();
    for (table, (severity, state)) in &short {
        let family = if table.key.contains("ipv6") { "IPv6" } else { "IPv4" };
        let raise = kernel_tables::safe_limit(snapshot, table).map(|limit| format!("sysctl -w {}={limit}", table.key));
        let finding = Finding::new(*severity, &table.key, format!("the {family} neighbour table {state}"))
            .with("overflows_since_boot", table.overflows)
            .fixes(raise)
            .fix(format!("# a lasting limit is {} in a file of /etc/sysctl.d", table.key))
            .plan(raise_limit::plan(snapshot, CHECK.id, table, short.len() == 1));
        findings.push(finding);
    }
    Ok(findings)
}
