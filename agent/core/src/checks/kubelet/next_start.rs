use crate::checks::{Check, Verdict};
use crate::facts::kubelet::joined;
use crate::facts::network::forwarding;
use crate::facts::next_start::{self, Occasion, StartFault};
use crate::facts::reboot::{self, BootFault};
use crate::facts::runtime_start::{self, RuntimeFault};
use crate::model::{BadFile, Finding, NoVerdict, Observed, Report, Severity, Snapshot, unknown};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: "kubelet.next-start",
    title: "The kubelet or its runtime will not survive the next restart or reboot",
    symptom: "After a reboot the kubelet exits with `unknown flag: --container-runtime`, `unrecognized feature gate`, `failed to \
              load kubelet config file`, `failed to validate kubelet configuration`, `grace period must be specified for the soft \
              eviction threshold`, `running with swap on is not supported`, `kubelet is configured to not run on a host \
              using cgroup v1`, `invalid kernel flag`, `certificate and key must be supplied as a pair` or `could not restore \
              state from checkpoint`; containerd exits with `failed to load TOML` or `invalid database`; one of them does not \
              start at all; or the machine boots into emergency mode.",
    cause: "What is on disk has drifted from what runs. nodetend works out the next command lines as systemd would, asks the \
            kubelet and containerd themselves about their flags and configs, and reads the files that they open at a start. \
            For a reboot it compares fstab, mount and swap units, modules-load.d, modprobe.d and sysctl.d with what the node \
            relies on now. What stops a restart is critical, and what shows only at a reboot is a warning.",
    fix: "Each finding names the file to change.",
    repair: None,
    explained_by: &[],
    run,
};

/// It has to sort after the hardening files, which mostly start with 99.
const SYSCTL_FILE: &str = "/etc/sysctl.d/zz-kubernetes.conf";

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    let of_kubelet = next_start::faults(snapshot);
    let mut findings: Vec<_> = of_kubelet.iter().flatten().map(kubelet_finding).collect();
    findings.extend(runtime_start::faults(snapshot).iter().map(runtime_finding));
    findings.extend(
        reboot::faults(snapshot)
            .iter()
            .map(|fault| boot_finding(snapshot, fault)),
    );
    if findings.is_empty() {
        of_kubelet?;
        all_was_seen(snapshot)?;
    }
    Ok(findings)
}

/// A directory that takes no writes harms the node already, and the check that says so has the cause.
pub fn give_way(report: &mut Report) {
    let mut causes = Vec::new();
    for id in ["storage.mounts", "kubelet.pod-files"] {
        let findings = report.check(id).into_iter().flat_map(|check| &check.findings);
        causes.extend(
            findings
                .filter(|finding| finding.is_problem())
                .map(|finding| (id, finding.subject.clone())),
        );
    }
    let own = report.checks.iter_mut().filter(|check| check.id == CHECK.id);
    for finding in own.flat_map(|check| &mut check.findings) {
        if let Some((id, _)) = causes.iter().find(|(_, subject)| *subject == finding.subject) {
            finding.caused_by = Some((*id).into());
        }
    }
}

fn all_was_seen(snapshot: &Snapshot) -> Result<(), NoVerdict> {
    if let Observed::Failed(why) = &snapshot.boot {
        return unknown(why);
    }
    match &snapshot.runtime_start {
        Observed::Failed(why) => unknown(why),
        Observed::Seen(start) => match (&start.unseen, &start.config) {
            (Some(why), _) | (_, Observed::Failed(why)) => unknown(why),
            _ => Ok(()),
        },
        Observed::Absent(_) => Ok(()),
    }
}

fn kubelet_finding(fault: &StartFault) -> Finding {
    let severity = match fault.occasion() {
        // Masking is deliberate, and a running kubelet carries on.
        Occasion::Restart if matches!(fault, StartFault::Masked { .. }) => Severity::Warning,
        Occasion::Restart => Severity::Critical,
        Occasion::Boot => Severity::Warning,
    };
    let about = |subject: &str| Finding::new(severity, subject, fault.to_string());
    match fault {
        StartFault::BadFile(bad) => mend_file(about(&bad.path), bad),
        StartFault::Rejected { version, rejection, .. } => about(&rejection.what).with("version", version).fix(
            format!("# correct or remove the {} in {}", rejection.what, rejection.file),
        ),
        StartFault::Standalone { files } => about("--kubeconfig").fix(format!("# restore {}", list(files))),
        StartFault::SoftEvictionWithoutGrace { signals, .. } => {
            about("evictionSoft").fix(format!("# add {} to evictionSoftGracePeriod", list(signals)))
        }
        StartFault::SwapOn { .. } => about("swap").fix("swapoff -a  # what is swapped out has to fit into memory"),
        StartFault::SwapInFstab { .. } => {
            about("fstab").fix(r"sed -i -E 's/^\s*[^#[:space:]]+\s+\S+\s+swap(\s|$)/#&/' /etc/fstab")
        }
        StartFault::CgroupV1 { .. } => {
            about("cgroup v1").fix("# set failCgroupV1: false, or boot with systemd.unified_cgroup_hierarchy=1")
        }
        StartFault::LimitedSwapOnCgroupV1 { file } => about("memorySwap").fix(format!(
            "# set swapBehavior: NoSwap in {file}, or boot with systemd.unified_cgroup_hierarchy=1"
        )),
        StartFault::CpuPolicyChanged { checkpoint, .. } => about(&checkpoint.file)
            .fix("# drain the node and stop the kubelet, then:")
            .fix(format!("# rm {}", shell(&checkpoint.file))),
        StartFault::DamagedUnit { file } => about(file).fix(format!("# restore {file}")),
        StartFault::Masked { unit } => enable(about("not enabled").fix(unmask(unit)), unit),
        StartFault::Disabled { unit } => enable(about("not enabled"), unit),
    }
}

fn runtime_finding(fault: &RuntimeFault<'_>) -> Finding {
    let warning = |subject: &str| Finding::new(Severity::Warning, subject, fault.to_string());
    match fault {
        RuntimeFault::BadFile { bad, .. } => {
            mend_file(Finding::new(Severity::Critical, &bad.path, fault.to_string()), bad)
        }
        RuntimeFault::Doubtful { bad, .. } => mend_file(warning(&bad.path), bad),
        RuntimeFault::Masked { unit } => enable(warning(unit).fix(unmask(unit)), unit),
        RuntimeFault::Disabled { unit } => enable(warning(unit), unit),
        RuntimeFault::Lost { path, .. } => {
            warning(path).fix("# drain the node first, so that no container is left running with nothing to manage it")
        }
        RuntimeFault::OtherSettings { file, .. } => warning(file).fix(format!(
            "# unless that is meant, restore {file}; if it is, drain the node first"
        )),
    }
}

fn boot_finding(snapshot: &Snapshot, fault: &BootFault<'_>) -> Finding {
    let about = |subject: &str| Finding::new(Severity::Warning, subject, fault.to_string());
    match fault {
        // With nofail, what uses the disk now would start on an empty directory.
        BootFault::MissingDisk(disk) if disk.is_mounted => about(&disk.path).fix(format!(
            "findmnt -o UUID,SOURCE {}  # shows the disk that line {} of /etc/fstab has to name",
            shell(&disk.path),
            disk.line
        )),
        BootFault::MissingDisk(disk) => about(&disk.path)
            .fix(format!(
                "# bring the disk back, or boot without it and with an empty {}:",
                disk.path
            ))
            .fix(format!(
                r"sed -i -E '{}s/^(\s*(\S+\s+){{3}}\S+)/\1,nofail/' /etc/fstab",
                disk.line
            )),
        BootFault::PassingMount(mount) => about(&mount.path).with("type", &mount.fs_type).fix(format!(
            "# add {} to /etc/fstab, with its disk's UUID; `findmnt -o UUID,SOURCE,FSTYPE,OPTIONS {}` shows it",
            mount.path,
            shell(&mount.path)
        )),
        BootFault::Module { name, barred_by: None } => {
            about(name).fix(format!("echo {name} >>/etc/modules-load.d/kubernetes.conf"))
        }
        BootFault::Module {
            name,
            barred_by: Some(file),
        } => about(name).fix(format!("# remove the lines about {name} from {file}")),
        BootFault::SwitchedOff { key, file } => {
            let accept_ra_keys = forwarding::list_accept_ra_boot_keys(snapshot, key);
            about(key)
                .fixes(
                    accept_ra_keys
                        .iter()
                        .map(|accept_ra_key| persist(accept_ra_key, "2", None)),
                )
                .fix(persist(key, "1", Some(file)))
        }
        BootFault::KernelDefault(sysctl) => {
            about(&sysctl.key).fix(persist(&sysctl.key, &sysctl.wanted, sysctl.file.as_deref()))
        }
        BootFault::SwapUnit { unit, .. } => about(&unit.value).fix(if unit.file.starts_with("/etc/") {
            format!("systemctl disable {}", shell(&unit.value))
        } else {
            format!("systemctl mask {}", shell(&unit.value))
        }),
    }
}

/// `sysctl --system` reads /etc/sysctl.conf after every other file.
fn persist(key: &str, value: &str, set_in: Option<&str>) -> String {
    match set_in {
        Some(file) if file.ends_with("sysctl.conf") || file.rsplit('/').next() > SYSCTL_FILE.rsplit('/').next() => {
            format!("printf '\\n{key} = {value}\\n' >>{}", shell(file))
        }
        _ => format!("echo {} >>{SYSCTL_FILE}", shell(&format!("{key} = {value}"))),
    }
}

fn mend_file(finding: Finding, bad: &BadFile) -> Finding {
    let advice = match &bad.fix {
        Some(fix) => fix.clone(),
        None => format!("# restore or correct {}", bad.path),
    };
    finding.with("wanted_by", &bad.wanted_by).fix(advice)
}

fn unmask(unit: &str) -> String {
    format!("systemctl unmask {}", shell(unit))
}

fn enable(finding: Finding, unit: &str) -> Finding {
    finding.fix(format!("systemctl enable {}", shell(unit)))
}
