//! Whether the CNI config that the runtime picks is the right one.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni;
use crate::model::{Cni, CniConfig, CniFile, CniKind, Finding, Severity, Snapshot, same_family, unknown};
use crate::plans::network::{disable_cni_config, ids};
use crate::text::{list, shell};

pub const CHECK: Check = Check {
    id: ids::CNI_CONFIG,
    title: "The runtime uses the wrong CNI config, has none, or lacks its plugins",
    symptom: "Pods get addresses in 10.88.0.0/16 or 10.85.0.0/16 and cannot reach other nodes, the Node is NotReady with \
              `cni plugin not initialized`, or new pods fail with `failed to find plugin`.",
    cause: "The runtime takes the first file in its CNI directory by name. The samples that containerd and CRI-O install, or \
            the config of an earlier CNI, sort before `10-flannel.conflist`. A config rendered from podCIDR can also \
            outlive the Node that it was rendered for. Debian's containerd looks for plugins in /usr/lib/cni, and most CNIs \
            install theirs in /opt/cni/bin. CRI-O passes over a config that is invalid or lacks a plugin, and takes \
            only the one that `cni_default_network` names if that is set.",
    fix: "Move the stray file out of the way, then recreate the pods that it started.",
    repair: Some(
        "Renames the stray file to end in `.nodetend-disabled`, only when exactly one other config is there and its CNI's \
         agent runs on this node. Safe. Never under CRI-O, which does not tell whether it could load the other config.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let state = snapshot.cni.need()?;
    let Some(file) = state.active_file() else {
        return no_config(snapshot, state);
    };
    let config = match &file.config {
        Ok(config) => config,
        Err(problem) => return invalid(snapshot, state, file, problem),
    };
    let intended = cni::intended(snapshot);
    if let Some(intended) = intended
        && let Some(why) = state.unusable.get(&intended.path)
        && cni::daemon_present(snapshot, &config.plugin) != Some(true)
        && (config.kind == CniKind::Sample || intended.path < file.path)
    {
        return passed_over(snapshot, file, intended, why);
    }
    let rivals = cni::rivals(state);
    let active_is_wrong =
        config.kind == CniKind::Sample || cni::daemon_present(snapshot, &config.plugin) == Some(false);
    let no_rival_works = rivals.iter().all(|(rival, _)| state.unusable.contains_key(&rival.path));
    if let Some((rival, _)) = rivals.first()
        && active_is_wrong
        && no_rival_works
    {
        return passed_over(snapshot, file, rival, &state.unusable[&rival.path]);
    }
    if config.kind == CniKind::Sample && !rivals.is_empty() {
        let losers = match intended {
            Some(intended) => intended.path.clone(),
            None => list(rivals.iter().map(|(rival, _)| &rival.path)),
        };
        let summary = format!("the sample config {} wins over {losers}", file.path);
        let ranges: Vec<_> = config.ranges.iter().map(|range| range.subnet).collect();
        let finding = wrong_config(state, file, &summary).with("ranges", ranges);
        return Ok(vec![finding.plan(disable_cni_config::plan(snapshot))]);
    }
    if let Some(intended) = intended
        && cni::daemon_present(snapshot, &config.plugin) == Some(false)
        && !snapshot.starting_up()
    {
        // Its DaemonSet may be in the middle of a rollout, so there is no plan: the choice is the operator's.
        let summary = format!(
            "{} wins over {}, but {} does not run on this node",
            file.path, intended.path, config.plugin
        );
        return Ok(vec![wrong_config(state, file, &summary)]);
    }
    if let Some(why) = state.unusable.get(&file.path) {
        return lacks_plugin(
            snapshot,
            file,
            format!("no new pod can get a network from {}: {why}", file.path),
        );
    }
    if config.kind == CniKind::Rendered {
        return stale_ranges(snapshot, file, config);
    }
    Ok(Vec::new())
}

/// Moving the active file away would leave the runtime with no network, so there is no plan.
fn passed_over(snapshot: &Snapshot, active: &CniFile, intended: &CniFile, why: &str) -> Verdict {
    let summary = format!(
        "the runtime uses {}, and cannot use {}: {why}",
        active.path, intended.path
    );
    lacks_plugin(snapshot, intended, summary)
}

fn lacks_plugin(snapshot: &Snapshot, file: &CniFile, summary: String) -> Verdict {
    if cni::may_be_installing(snapshot, file) {
        return unknown(format!("{summary}; it may be in the middle of its installation"));
    }
    let setting = if snapshot.runtime.seen().is_some_and(|runtime| runtime.is_crio()) {
        "plugin_dirs in CRI-O's config"
    } else {
        "bin_dirs in containerd's config (bin_dir before 2.1)"
    };
    let advice = format!("# install the CNI plugins that it names, or name their directory as {setting}");
    Ok(vec![Finding::new(Severity::Critical, &file.path, summary).fix(advice)])
}

fn no_config(snapshot: &Snapshot, state: &Cni) -> Verdict {
    if snapshot.starting_up() {
        return unknown(format!("no CNI config in {} yet", state.dir));
    }
    let is_ready = snapshot.node.need()?.is("Ready");
    // CRI-O goes on reporting a ready network once it has had a config.
    let is_crio = snapshot.runtime.seen().is_some_and(|runtime| runtime.is_crio());
    if is_crio && is_ready {
        for file in &state.files {
            if let Err(problem) = &file.config {
                return unknown(format!("{}: {problem}", file.path));
            }
        }
    }
    // A control-plane machine outside the pod network can be meant to have none.
    let severity = if is_ready && !is_crio {
        Severity::Info
    } else {
        Severity::Critical
    };
    let lacking = match &state.default_network {
        Some(name) => format!("usable CNI config for the network {name}"),
        None if state.files.is_empty() => "CNI config".into(),
        None => "CNI config that is valid and has its plugins installed".into(),
    };
    let summary = format!("{} holds no {lacking}, so no pod can get a network", state.dir);
    let advice = "# install a pod network, or see why its DaemonSet has no running pod on this node";
    let mut finding = Finding::new(severity, &state.dir, summary).fix(advice);
    if !state.files.is_empty() {
        finding = finding.with("passed_over", reasons(state));
    }
    Ok(vec![finding])
}

/// Why CRI-O takes none of the files.
fn reasons(state: &Cni) -> Vec<String> {
    let mut reasons = Vec::new();
    for file in &state.files {
        let why = match (&file.config, state.unusable.get(&file.path)) {
            (Err(why), _) | (_, Some(why)) => why.clone(),
            (Ok(config), None) => format!("its network is {}", config.name),
        };
        reasons.push(format!("{}: {why}", file.path));
    }
    reasons
}

fn invalid(snapshot: &Snapshot, state: &Cni, file: &CniFile, problem: &str) -> Verdict {
    if snapshot.unsettled(file.modified_at) {
        return unknown(format!("{} is being written", file.path));
    }
    // With no other config, a Ready Node shows that the runtime could parse this one.
    if snapshot.node.seen().is_some_and(|node| node.is("Ready")) && cni::rivals(state).is_empty() {
        return unknown(format!("{}: {problem}", file.path));
    }
    let summary = format!(
        "{} comes first, but {problem}; containerd tries no other config",
        file.path
    );
    Ok(vec![
        wrong_config(state, file, &summary).plan(disable_cni_config::plan(snapshot)),
    ])
}

fn wrong_config(state: &Cni, file: &CniFile, summary: &str) -> Finding {
    let paths: Vec<_> = state.files.iter().map(|file| &file.path).collect();
    let fix = match &state.default_network {
        Some(name) => format!("# change cni_default_network, which is {name}, in CRI-O's config"),
        None => format!(
            "mv -n {} {}",
            shell(&file.path),
            shell(&disable_cni_config::disabled_path(file))
        ),
    };
    Finding::new(Severity::Critical, &file.path, summary)
        .with("configs", paths)
        .fix(fix)
}

fn stale_ranges(snapshot: &Snapshot, file: &CniFile, config: &CniConfig) -> Verdict {
    let node = snapshot.node.need()?;
    let overrides_pod_cidr = |key: &String| key.starts_with("kube-router.io/pod-cidr");
    if node.annotations.keys().any(overrides_pod_cidr) {
        return Ok(Vec::new());
    }
    let mut findings = Vec::new();
    for cidr in &node.pod_cidrs {
        let mut subnets: Vec<_> = config.ranges.iter().map(|range| range.subnet).collect();
        subnets.retain(|subnet| same_family(*subnet, *cidr));
        if let Some(first) = subnets.first()
            && !subnets.iter().any(|subnet| cidr.contains(subnet))
        {
            let summary = format!("{} hands out {first}, but this Node's podCIDR is {cidr}", file.path);
            let finding = Finding::new(Severity::Critical, first.to_string(), summary)
                .fix(format!("rm {}", shell(&file.path)))
                .fix("# then restart what writes it: the CNI's pod, or containerd if it has a conf_template");
            findings.push(finding);
        }
    }
    Ok(findings)
}
