//! The programs that set up a pod's network.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::facts::prerequisites::programs::{self, FIREWALL_TOOLS};
use crate::model::{Finding, NoVerdict, Prerequisites, Program, Severity, Snapshot, skipped, unknown};

pub const CHECK: Check = Check {
    id: "network.cni-plugins",
    title: "A CNI plugin, or a program that it needs, cannot run",
    symptom: "New pods stay in ContainerCreating with `failed to find plugin \"bridge\" in path`, `permission denied` or `exec \
              format error`. Running pods work, but cannot be deleted.",
    cause: "A package upgrade, a full disk or a hardening script removed or damaged a plugin. Besides those that the config \
            names, flannel's runs `bridge` and `host-local`, containerd runs `loopback`, and `portmap` runs `iptables` or \
            `nft`. nodetend runs none of them: it reads their headers, and follows those to their interpreters and libraries.",
    fix: "Install the plugins again.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let state = snapshot.cni.need()?;
    let Some(file) = state.active_file().filter(|file| file.config.is_ok()) else {
        return skipped(format!("no valid CNI config in {}", state.dir));
    };
    let found = snapshot.prerequisites.need()?;
    if state.plugin_dirs.is_empty() {
        return skipped("the runtime does not say where it looks for CNI plugins");
    }
    let judge = |(name, plugin): (&String, &Program)| {
        // `network.cni-config` names the plugins that a config lacks.
        if state.unusable.contains_key(&file.path) && matches!(plugin, Program::NotFound { .. }) {
            return Ok(None);
        }
        let effect = ("no new pod can get a network", Severity::Critical);
        programs::finding(snapshot, &format!("the CNI plugin {name}"), plugin, effect)
    };
    let findings = programs::verdict(found.plugins.iter().map(judge).chain([firewall_tool(snapshot, found)]))?;
    if let Some(first) = findings.first()
        && cni::may_be_installing(snapshot, file)
    {
        return unknown(format!(
            "{}; it may be in the middle of its installation",
            first.summary
        ));
    }
    Ok(findings)
}

fn firewall_tool(snapshot: &Snapshot, found: &Prerequisites) -> Result<Option<Finding>, NoVerdict> {
    let [Some(iptables), Some(nft)] = FIREWALL_TOOLS.map(|name| found.programs.get(name)) else {
        return Ok(None);
    };
    match programs::firewall_users(snapshot) {
        Some(effect) if !matches!(nft, Program::Runnable { .. }) => {
            programs::finding(snapshot, "iptables", iptables, effect)
        }
        _ => Ok(None),
    }
}
