//! Errors of memory, processors and PCI devices.

use crate::checks::{Check, Verdict};
use crate::facts::kernel::{ledger, words};
use crate::model::{Fault, Finding, Happening, Severity, Snapshot};
use crate::text::bytes;

pub const CHECK: Check = Check {
    id: words::HARDWARE,
    title: "The hardware reports errors",
    symptom: "Processes die of SIGBUS, or the node resets. The kernel logs `[Hardware Error]`, `Machine check`, `EDAC MC0: 1 CE`, \
              `Memory failure` or `PCIe Bus Error`.",
    cause: "A memory module, a processor or a PCI device is failing. An uncorrected error, or a tenth corrected one from the \
            same part, is a finding until none has come for `timing.kernelQuiet`. Memory that the kernel has retired is a note.",
    fix: "Drain the node and have the part replaced. In a cloud, stop and start the machine, so that it moves to another host.",
    repair: None,
    explained_by: &[],
    run,
};

const MANY_CORRECTED: u64 = 10;
const ADVICE: &str = "# drain the node, and have its hardware checked";

fn run(snapshot: &Snapshot) -> Verdict {
    let kernel = snapshot.kernel.need()?;
    let subject = |happening: &Happening| match happening.report.fault {
        Fault::CorrectedError => Some(format!("corrected errors of {}", happening.report.about)),
        // One such error is told in several lines, by several parts of the kernel.
        Fault::UncorrectedError => Some("uncorrected errors".into()),
        Fault::FatalError => Some("fatal errors".into()),
        _ => None,
    };
    let mut findings = Vec::new();
    for run in ledger::runs(snapshot, &kernel.log, &subject) {
        let what = words::sentence(run.latest);
        let (severity, summary) = match run.latest.report.fault {
            Fault::FatalError => (Severity::Critical, what),
            Fault::UncorrectedError => (Severity::Warning, what),
            _ if run.count >= MANY_CORRECTED => (Severity::Warning, format!("{} times lately {what}", run.count)),
            _ => continue,
        };
        let finding = Finding::new(severity, &run.subject, summary)
            .fix("dmesg | grep -i -E 'hardware error|edac|mce|memory failure|pcie bus error'")
            .fix(ADVICE);
        findings.push(finding);
    }
    if kernel.retired_bytes > 0 {
        let retired = bytes(kernel.retired_bytes);
        let summary = format!("the kernel has stopped using {retired} of memory after hardware errors");
        findings.push(Finding::new(Severity::Info, "retired memory", summary).fix(ADVICE));
    }
    Ok(findings)
}
