//! flannel's subnet.env against the Node's podCIDR.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni::{self, FLANNEL_CONTAINER};
use crate::facts::network::flannel::{self, StaleSubnet};
use crate::model::{Cni, CniKind, Finding, Observed, Severity, Snapshot, skipped};
use crate::plans::network::{ids, rejoin, restart_flannel};
use crate::text::list;

pub const CHECK: Check = Check {
    id: ids::SUBNET_ENV,
    title: "flannel's subnet.env is missing or holds an earlier podCIDR",
    symptom: "Pods fail with `open /run/flannel/subnet.env: no such file or directory`. Or, after a Node was deleted and \
              registered again, nothing reports an error, yet new pods get addresses that other nodes cannot reach.",
    cause: "flanneld reads podCIDR once, at start, and writes it to subnet.env for the CNI plugin. If it is not running the \
            file is missing; if it outlives its Node the file is stale.",
    fix: "Get flanneld running, or restart it. Never write the file by hand: the routes and the tunnel would still be wrong.",
    repair: Some(rejoin::EXPLANATION),
    explained_by: &["network.cni-config"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    flannel::in_use(snapshot)?;
    let state = snapshot.cni.need()?;
    if let Observed::Absent(problem) = &state.subnet_env {
        return missing(snapshot, state, problem);
    }
    let env = state.subnet_env.need()?;
    let mut findings = Vec::new();
    for StaleSubnet { found, wanted } in flannel::stale_subnets(snapshot)? {
        let summary = format!("{} has {found}, but this Node's podCIDR is {wanted}", env.path);
        let fix = if env.excludes(wanted) {
            format!(
                "# flanneld will not start until its Network ({}) holds {wanted}",
                list(&env.networks)
            )
        } else {
            restart_flannel::command(snapshot)
        };
        let finding = Finding::new(Severity::Critical, found.to_string(), summary)
            .with(
                "flanneld_started",
                state.flanneld.as_ref().map(|flanneld| flanneld.started_at),
            )
            .with("node_created", snapshot.node.seen().map(|node| node.created_at))
            .fix(fix);
        findings.push(finding);
    }
    rejoin::attach(snapshot, CHECK.id, &mut findings);
    Ok(findings)
}

fn missing(snapshot: &Snapshot, state: &Cni, problem: &str) -> Verdict {
    if cni::active(snapshot)?.kind == CniKind::Canal {
        return skipped("Canal's CNI plugin does not read subnet.env");
    }
    flannel::wait_for_start(snapshot, problem)?;
    let summary = format!("{problem}: {}", why_missing(snapshot, state));
    let finding = Finding::new(Severity::Critical, "missing", summary)
        .with("last_words", &state.flanneld_exit)
        .fix(restart_flannel::command(snapshot))
        .plan(restart_flannel::plan(snapshot, CHECK.id));
    Ok(vec![finding])
}

fn why_missing(snapshot: &Snapshot, state: &Cni) -> String {
    if state.flanneld.is_some() {
        return "flanneld runs, but writes it only when it starts".into();
    }
    if snapshot.node.seen().is_some_and(|node| node.pod_cidrs.is_empty()) {
        return "flanneld cannot start, because this Node has no podCIDR (see the controller manager's --allocate-node-cidrs)".into();
    }
    let Some(pods) = snapshot.pods.seen() else {
        return "flanneld is not running".into();
    };
    for pod in pods.iter() {
        if pod.containers.iter().any(|name| name == FLANNEL_CONTAINER) {
            return format!(
                "{} is not running ({})",
                pod.id,
                pod.waiting.as_deref().unwrap_or(&pod.phase)
            );
        }
    }
    "flanneld is not running, and no flannel pod is bound to this Node".into()
}
