//! The agent of Calico, Cilium, the AWS VPC CNI or Multus on this node, and what it keeps up for its plugin.

use crate::checks::{Check, Verdict};
use crate::facts::network::cni_agents::{self, Agent};
use crate::facts::network::{cni, pods};
use crate::model::{CniAgents, Finding, NoVerdict, Pod, Severity, Snapshot, Token, unknown};
use crate::plans::network::recreate_pod::{self, MOST_COMMANDS};
use crate::text::{duration, shell};

pub const CHECK: Check = Check {
    id: "network.cni-agent",
    title: "The CNI's agent is missing or not ready, or its plugin's token has expired",
    symptom: "The Node is Ready, but new pods stay in ContainerCreating with `connection is unauthorized: Unauthorized`, \
              `unable to connect to Cilium daemon` or `dial tcp 127.0.0.1:50051: connect: connection refused`.",
    cause: "The CNI's config stays on the node when its agent is gone, so the kubelet goes on calling the network ready. Calico \
            and Multus leave a token for their plugin, which expires if the agent does not renew it. The AWS VPC CNI gives \
            each pod a routing rule, which systemd-networkd removes when it restarts.",
    fix: "Read the agent's log, and restart its pod.",
    repair: None,
    explained_by: &["network.cni-config", "network.uplink"],
    run,
};

const NETWORKD_ADVICE: &str = "# if systemd-networkd runs here, set ManageForeignRoutes=no and ManageForeignRoutingPolicyRules=no in networkd.conf";

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let agents = cni_agents::needed(snapshot)?;
    let state = snapshot.cni_agents.need()?;
    let mut findings = Vec::new();
    for agent in &agents {
        let pod = agent.pod(snapshot);
        let tokens = state.tokens.iter().filter(|token| token.plugin == agent.plugin);
        findings.extend(tokens.filter_map(|token| expired(snapshot, token, pod)));
    }
    findings.extend(lost_rules(snapshot, state));
    findings.extend(lost_default_network(snapshot));
    for agent in &agents {
        match of_pod(snapshot, state, agent) {
            Ok(finding) => findings.extend(finding),
            Err(why) if findings.is_empty() => return Err(why),
            Err(_) => {}
        }
    }
    Ok(findings)
}

fn of_pod(snapshot: &Snapshot, state: &CniAgents, agent: &Agent) -> Result<Option<Finding>, NoVerdict> {
    snapshot.pods.need()?;
    let (name, timing) = (agent.name, &snapshot.config.timing);
    let Some(pod) = agent.pod(snapshot) else {
        if !state.missing.iter().any(|plugin| plugin == agent.plugin) {
            return Ok(None);
        }
        let summary = format!("{name} has no pod on this node, although the runtime uses its config");
        if snapshot.starting_up() || state.missing_since.is_some_and(|since| snapshot.unsettled(since)) {
            return unknown(format!("{summary}; one may be on its way"));
        }
        let advice = "# see why its DaemonSet leaves this node out: a taint, a node selector, or a quota";
        return Ok(Some(Finding::new(Severity::Warning, name, summary).fix(advice)));
    };
    let Some(since) = pod.unready_since else {
        return Ok(None);
    };
    let waiting = pod.waiting.as_ref().map(|why| format!(" ({why})"));
    let age = snapshot.age(since);
    let summary = format!(
        "{name}'s pod {} has not been ready for {}{}",
        pod.id,
        duration(age),
        waiting.unwrap_or_default()
    );
    let backs_off = pod.waiting.as_ref().is_some_and(|why| why.ends_with("BackOff"));
    let allowed = if backs_off { *timing.settle } else { *timing.grace };
    if age < allowed || snapshot.starting_up() {
        return unknown(format!("{summary}, and may still be starting"));
    }
    let (namespace, pod_name) = (shell(&pod.id.namespace), shell(&pod.id.name));
    let finding = Finding::new(Severity::Warning, name, summary)
        .fix(format!("kubectl -n {namespace} describe pod {pod_name}"))
        .fix(format!("kubectl -n {namespace} logs {pod_name} --all-containers"));
    Ok(Some(finding))
}

fn expired(snapshot: &Snapshot, token: &Token, pod: Option<&Pod>) -> Option<Finding> {
    // After a boot the agent has yet to write a new one.
    if token.expires_at > snapshot.taken_at || snapshot.starting_up() {
        return None;
    }
    let summary = format!(
        "the token in {} expired {} ago, so no new pod can get a network",
        token.file,
        duration(snapshot.age(token.expires_at))
    );
    let fix = match pod.filter(|pod| pod.daemon()) {
        Some(pod) => format!(
            "kubectl -n {} delete pod {}  # its successor writes a new token",
            shell(&pod.id.namespace),
            shell(&pod.id.name)
        ),
        None => "# start the CNI's agent on this node, which writes a new token".into(),
    };
    Some(Finding::new(Severity::Critical, &token.file, summary).fix(fix))
}

/// The thick Multus reads its default network from a file for each new pod.
fn lost_default_network(snapshot: &Snapshot) -> Option<Finding> {
    let state = snapshot.cni.seen()?;
    let file = state.active_file()?;
    // Had the file been found, its config would be the active one.
    let (dir, name) = file.config.as_ref().ok()?.wraps.as_ref()?.rsplit_once('/')?;
    if !dir.ends_with(&state.dir) || !name.contains('.') || snapshot.starting_up() {
        return None;
    }
    let path = format!("{}/{name}", state.dir);
    let summary = format!("{path}, the default network of Multus, is gone or invalid, so no new pod can get a network");
    Some(
        Finding::new(Severity::Critical, path, summary)
            .fix("# restart the agent of that network, which writes the file"),
    )
}

fn lost_rules(snapshot: &Snapshot, state: &CniAgents) -> Vec<Finding> {
    let (Some(rules), Some(network)) = (&state.rules, snapshot.network.seen()) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    for pod in pods::live(snapshot).unwrap_or_default() {
        for &address in pod.addresses.iter().filter(|_| !snapshot.unsettled(pod.created_at)) {
            // A pod with a security group has a device named vlan…, and other rules.
            let device = network.lookup(address).and_then(|lookup| network.link_at(lookup.link?));
            let is_plain = device.is_some_and(|device| device.name.starts_with("eni"));
            let (summary, fix) = if rules.from_into_nothing.contains(&address) {
                let summary = format!(
                    "the routing table for {address} of the running pod {} has no default route",
                    pod.pod
                );
                (
                    summary,
                    "# restart the pod of aws-node on this node, which fills the tables".into(),
                )
            } else if is_plain && !rules.to.contains(&address) {
                // Without it, what a pod on a second network card sends to this pod leaves the node.
                let summary = format!("the routing rule to {address} of the running pod {} is gone", pod.pod);
                (summary, recreate_pod::command(snapshot, pod))
            } else {
                continue;
            };
            let finding = Finding::new(Severity::Warning, pod.pod.to_string(), summary).fix(fix);
            findings.push(finding.fix(NETWORKD_ADVICE));
        }
    }
    findings.truncate(MOST_COMMANDS);
    findings
}
