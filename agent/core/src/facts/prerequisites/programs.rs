//! The programs that are run for a new pod.

use std::time::Duration;

use crate::facts::network::cni;
use crate::model::{Finding, Flaw, FlawKind, NoVerdict, Program, Severity, Snapshot, unknown};
use crate::text::{list, shell};

/// Plugins that write firewall rules take either of these.
pub const FIREWALL_TOOLS: [&str; 2] = ["iptables", "nft"];
/// What the kubelet runs for each secret and token, and what fails without each.
pub const KUBELET_TOOLS: [(&str, &str, Severity); 2] = [
    (
        "mount",
        "no pod with a service account token can start",
        Severity::Critical,
    ),
    ("umount", "deleted pods stay Terminating", Severity::Warning),
];
/// An installer that copies a program in place leaves it incomplete for a moment.
const COPYING: Duration = Duration::from_secs(2);

/// What the runtime runs for a pod of the default runtime class.
pub fn of_runtime(snapshot: &Snapshot) -> Vec<&str> {
    let Some(runtime) = snapshot.runtime.seen() else {
        return Vec::new();
    };
    let of_containerd = runtime
        .containerd
        .iter()
        .flat_map(|config| [&config.shim, &config.runc]);
    let of_crio = runtime.crio.iter().flat_map(|config| &config.programs);
    of_containerd.flatten().chain(of_crio).map(String::as_str).collect()
}

/// The CNI plugins that are run for each pod.
pub fn plugins(snapshot: &Snapshot) -> Vec<&str> {
    let Some(config) = cni::any_active(snapshot) else {
        return Vec::new();
    };
    let of_config = [&config.plugin]
        .into_iter()
        .chain(&config.delegates)
        .chain(&config.chained);
    let mut names: Vec<_> = of_config.map(String::as_str).collect();
    for in_use in snapshot.cni.seen().into_iter().flat_map(|cni| cni.configs_in_use()) {
        if in_use.wraps.is_some() && !names.contains(&in_use.plugin.as_str()) {
            names.push(&in_use.plugin);
        }
    }
    let containerd = snapshot.runtime.seen().and_then(|runtime| runtime.containerd.as_ref());
    if containerd.is_some_and(|config| config.runs_loopback) && !names.contains(&"loopback") {
        names.push("loopback");
    }
    names
}

/// The pods that fail without a tool to write firewall rules, and how grave that is.
pub fn firewall_users(snapshot: &Snapshot) -> Option<(&'static str, Severity)> {
    let config = cni::any_active(snapshot)?;
    if config.masquerades {
        return Some(("no new pod can get a network", Severity::Critical));
    }
    let maps_ports = config.chained.iter().any(|plugin| plugin == "portmap");
    maps_ports.then_some(("no pod with a hostPort can start", Severity::Warning))
}

/// `None` if it can run. `called` is how the summary begins, such as "the CNI plugin bridge".
pub fn finding(
    snapshot: &Snapshot,
    called: &str,
    program: &Program,
    (consequence, severity): (&str, Severity),
) -> Result<Option<Finding>, NoVerdict> {
    let (fault, fix) = match program {
        Program::Runnable { .. } => return Ok(None),
        Program::Unreadable { why } => return unknown(why),
        Program::NotFound { dirs } => (
            format!("{called} is not in {}", list(dirs)),
            "# install the package that has it".into(),
        ),
        Program::Broken { path, flaw } => {
            let Flaw { file, kind, .. } = flaw;
            let fault = if file == path {
                format!("{called} cannot run: {file} {kind}")
            } else {
                format!("{called} cannot run: {path} needs {file}, which {kind}")
            };
            if is_being_written(snapshot, flaw) {
                return unknown(format!("{fault}; it may be in the middle of its installation"));
            }
            (fault, advice(flaw))
        }
    };
    Ok(Some(
        Finding::new(severity, called, format!("{fault}, so {consequence}")).fix(fix),
    ))
}

pub fn is_being_written(snapshot: &Snapshot, flaw: &Flaw) -> bool {
    flaw.modified_at.is_some_and(|at| snapshot.age(at) < COPYING)
}

fn advice(flaw: &Flaw) -> String {
    match flaw.kind {
        FlawKind::NotExecutable => format!("chmod +x {}", shell(&flaw.file)),
        FlawKind::Noexec => format!(
            "findmnt --target {}  # then mount that without noexec",
            shell(&flaw.file)
        ),
        _ => format!("# install the package that has {} again", flaw.file),
    }
}

/// Findings outweigh what could not be seen.
pub fn verdict(each: impl IntoIterator<Item = Result<Option<Finding>, NoVerdict>>) -> Result<Vec<Finding>, NoVerdict> {
    let mut findings = Vec::new();
    let mut unseen = None;
    for one in each {
        match one {
            Ok(finding) => findings.extend(finding),
            Err(none) => unseen = unseen.or(Some(none)),
        }
    }
    match unseen {
        Some(none) if findings.is_empty() => Err(none),
        _ => Ok(findings),
    }
}
