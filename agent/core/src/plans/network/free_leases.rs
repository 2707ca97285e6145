//! Frees the pod addresses that host-local holds for sandboxes that are gone.

use std::collections::HashSet;

use super::ids;
use crate::actions::{self, Goal};
use crate::facts::network::{bridge, leases};
use crate::model::{AddressLease, Grade, Plan, Snapshot};
use crate::text::shell;

/// Keeps a plan, and so the journal, small. What is left goes into the next plan.
const MOST_AT_ONCE: usize = 500;

/// Any more are not spelt out in a command.
const MOST_NAMED: usize = 10;

/// Why one of the leases may be in use after all.
fn doubt(snapshot: &Snapshot) -> Option<String> {
    match bridge::veth_of_unknown_container(snapshot) {
        Ok(None) => None,
        Ok(Some(port)) => Some(format!(
            "{} leads to a container that the runtime does not know, which may use one of these addresses",
            port.name
        )),
        Err(none) => Some(format!("the bridge's ports cannot be checked: {}", none.reason())),
    }
}

pub fn plan(snapshot: &Snapshot, dir: &str, leaked: &[&AddressLease]) -> Plan {
    let leases: Vec<_> = leaked.iter().copied().take(MOST_AT_ONCE).cloned().collect();
    let steps = vec![
        actions::FreeLeases {
            dir: dir.into(),
            leases: leases.clone(),
        }
        .into(),
        actions::Verify(Goal::LeasesFreed(leases)).into(),
    ];
    actions::plan(&snapshot.node_name, &[ids::IP_LEASES], Grade::Safe, steps).blocked_by(doubt(snapshot))
}

/// The same by hand. While there is a doubt, it is only named in a remark.
pub fn command(snapshot: &Snapshot, dir: &str, leaked: &[&AddressLease]) -> String {
    let command = if leaked.len() <= MOST_NAMED {
        let files: Vec<_> = leaked.iter().map(|lease| lease.address.to_string()).collect();
        format!("cd {} && flock lock rm {}", shell(dir), files.join(" "))
    } else {
        remove_all_but_the_rest(snapshot, dir, leaked)
    };
    match doubt(snapshot) {
        Some(doubt) => format!("# {doubt}; once that is ruled out: {command}"),
        None => command,
    }
}

/// Names what stays, which is no more than the node has pods. A lease that is written later is too new to match.
///
/// The directory has the same name on every node, so the command first looks for a lease that only this one has.
fn remove_all_but_the_rest(snapshot: &Snapshot, dir: &str, leaked: &[&AddressLease]) -> String {
    let newest = leaked.iter().map(|lease| lease.written_at).max().unwrap_or_default();
    let until = newest.as_second().saturating_add(1);
    let doomed: HashSet<_> = leaked.iter().map(|lease| lease.address).collect();
    let mut words = vec![format!(
        "cd {} && test -e {} && flock lock find . -maxdepth 1 -type f -name '[0-9a-f]*[.:]*' ! -newermt @{until}",
        shell(dir),
        leaked[0].address
    )];
    for lease in leases::all(snapshot).unwrap_or_default() {
        if !doomed.contains(&lease.address) && lease.written_at.as_second() <= until {
            words.push(format!("! -name {}", lease.address));
        }
    }
    words.push("-delete".into());
    words.join(" ")
}
