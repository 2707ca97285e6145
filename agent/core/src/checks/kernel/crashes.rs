//! Oopses and lockups.

use crate::checks::{Check, Verdict};
use crate::facts::kernel::{ledger, words};
use crate::model::{Fault, Finding, Happening, Severity, Snapshot};

pub const CHECK: Check = Check {
    id: words::CRASHES,
    title: "The kernel has had an oops, or processors lock up",
    symptom: "The node stalls, or reboots by itself. The kernel logs `Oops`, `BUG: kernel NULL pointer dereference`, \
              `general protection fault`, `soft lockup`, `hard LOCKUP`, `rcu_sched detected stalls` or `Kernel panic`.",
    cause: "A bug in the kernel or a module, bad hardware, or a hypervisor that withholds the processor. An oops is a finding \
            until the next boot, since it can leave locks held. A hard lockup, or a third soft lockup or stall, is one until \
            none has come for `timing.kernelQuiet`. A panic of the last boot is an Event, if pstore or kdump saved it.",
    fix: "Save the kernel's log, drain the node and reboot it. If it comes back, update the kernel or the module that is named.",
    repair: None,
    explained_by: &["kernel.hardware"],
    run,
};

const REPEATED: u64 = 3;

fn run(snapshot: &Snapshot) -> Verdict {
    let kernel = snapshot.kernel.need()?;
    let mut findings = Vec::new();
    if kernel.died {
        let oops = kernel
            .log
            .happenings
            .iter()
            .find(|known| known.report.fault == Fault::Oops);
        let what = oops.map_or("the kernel had an oops".into(), words::sentence);
        let summary = format!("{what}; it cannot be relied on until it boots again");
        let finding = Finding::new(Severity::Warning, "oops", summary)
            .fix("journalctl -k -b | grep -F -B10 -A60 '[#1]'")
            .fix("# drain the node and reboot it");
        findings.push(finding);
    }
    let subject = |happening: &Happening| match happening.report.fault {
        Fault::Lockup => Some("lockups".into()),
        Fault::HardLockup => Some("hard lockup".into()),
        _ => None,
    };
    for run in ledger::runs(snapshot, &kernel.log, &subject) {
        let what = words::sentence(run.latest);
        let (severity, summary) = match run.latest.report.fault {
            Fault::HardLockup => (Severity::Critical, what),
            // A virtual machine that was paused reports each of its processors at once.
            _ if run.seconds >= REPEATED => (Severity::Warning, format!("{} lockups lately; {what}", run.count)),
            _ => continue,
        };
        let finding = Finding::new(severity, &run.subject, summary)
            .fix("dmesg | grep -i -A40 -E 'lockup|rcu.*stall'")
            .fix("# on a virtual machine, look at the load of its host first");
        findings.push(finding);
    }
    Ok(findings)
}
