//! The kernel's table of connections.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::facts::network::kernel_tables;
use crate::model::{Finding, Snapshot};
use crate::plans::network::raise_limit;

pub const CHECK: Check = Check {
    id: "network.conntrack",
    title: "The connection tracking table is nearly full, or drops packets",
    symptom: "New connections time out at random under load, and the kernel logs `nf_conntrack: table full, dropping packet`.",
    cause: "The node has more connections than `nf_conntrack_max`, which kube-proxy sets from the number of cores. An ingress \
            controller, a DNS server or a client that leaks connections is the usual source. It is a warning from nine tenths.",
    fix: "Raise kube-proxy's `conntrack.maxPerCore` or `conntrack.min`, or mend the program that opens the connections.",
    repair: Some(
        "Doubles the live limit, up to eight entries for each bucket of the hash and a twentieth of the node's memory. It edits \
         no file, so a start of kube-proxy sets the old limit again. It is never taken back, since a limit below the entries \
         drops every new connection. Safe.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let table = snapshot.kernel_tables.need()?.conntrack.need()?;
    let Some((severity, state)) = kernel_tables::shortage(snapshot, table) else {
        return Ok(Vec::new());
    };
    let raise = kernel_tables::safe_limit(snapshot, table).map(|limit| format!("sysctl -w {}={limit}", table.key));
    let finding = Finding::new(severity, &table.key, format!("the connection tracking table {state}"))
        .with("overflows_since_boot", table.overflows)
        .fixes(raise)
        .fix("# a lasting limit is conntrack.min in kube-proxy's config; `conntrack -L` shows who has the connections")
        .plan(raise_limit::plan(snapshot, CHECK.id, table, true));
    Ok(vec![finding])
}
