use std::time::Duration;

use crate::checks::{Check, Verdict};
use crate::facts::host::clock::agrees;
use crate::facts::wording::unless_passing;
use crate::model::{Finding, Severity, Snapshot};
use crate::text::duration;

pub const CHECK: Check = Check {
    id: "host.clock",
    title: "The node's clock is off, or nothing keeps it right",
    symptom: "`x509: certificate has expired or is not yet valid`, `token used before issued`, or logs and Events in the wrong \
              order.",
    cause: "No time service runs, or it reaches no server. The clock is compared with the `Date` of the API server's answers. \
            It is a warning from 5 s, and critical from 5 min, at which a new certificate is not yet valid. A clock that is \
            unsynchronised and still right is information, since a hypervisor may keep it so.",
    fix: "Run chrony or systemd-timesyncd, and let it reach a time server. If every node is off alike, mend the API server's clock.",
    repair: None,
    explained_by: &[],
    run,
};

/// The cluster's signer dates a certificate back by this much.
const BACKDATING: Duration = Duration::from_mins(5);
const SWITCH_ON: &str = "timedatectl set-ntp true  # needs chrony or systemd-timesyncd, and a server that it reaches";

fn run(snapshot: &Snapshot) -> Verdict {
    let clock = snapshot.clock.need()?;
    let ahead = *clock.ahead.need()?;
    let off = Duration::from_secs(ahead.unsigned_abs());
    if agrees(ahead) {
        let summary = "no time service keeps the clock right, though it still agrees with the API server's";
        let note = Finding::new(Severity::Info, "synchronisation", summary).fix(SWITCH_ON);
        let is_adrift = clock.synchronised == Some(false) && !snapshot.starting_up();
        return Ok(Vec::from_iter(is_adrift.then_some(note)));
    }
    let (why, fix) = match clock.synchronised {
        Some(true) => (
            ", although it is synchronised",
            "# look at the API server's clock, and at the time servers of both",
        ),
        Some(false) => (", and no time service keeps it right", SWITCH_ON),
        None => ("", "# see that a time service runs here and on the control plane"),
    };
    let side = if ahead > 0 { "ahead of" } else { "behind" };
    let severity = if off < BACKDATING {
        Severity::Warning
    } else {
        Severity::Critical
    };
    let summary = format!("the clock is {} {side} the API server's{why}", duration(off));
    let excuse = snapshot.starting_up().then_some("the node is still starting");
    unless_passing(snapshot, excuse, Finding::new(severity, "clock", summary).fix(fix))
}
