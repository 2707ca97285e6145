use crate::checks::{Check, Verdict};
use crate::distribution::Style;
use crate::facts::kubelet::joined;
use crate::facts::membership;
use crate::model::{Finding, Identity, Naming, Severity, Snapshot};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "host.identity",
    title: "The host name or machine id has changed, or two machines share a Node",
    symptom: "A second Node appears after a restart; `journalctl` shows nothing new; the Node's address and boot id keep \
              changing, with Events that say it `has been rebooted`.",
    cause: "DHCP or cloud-init has renamed the machine, /etc/machine-id was written anew under the running kubelet, or a clone \
            runs with this machine's name and credentials. A new name that costs the kubelet its Node is \
            `kubelet.registration`'s. Only `nodetend fleet` sees Nodes that share a machine id or a host name.",
    fix: "Put the old name or id back. Give a clone a name, a machine id and credentials of its own.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    let identity = snapshot.identity.need()?;
    let findings = [
        rival(snapshot, identity),
        new_host_name(snapshot, identity),
        new_machine_id(snapshot, identity),
    ];
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    if !findings.iter().any(Finding::is_problem) {
        snapshot.node.need()?;
    }
    Ok(findings)
}

/// Two kubelets write the Node in turn, so the finding lasts through this one's turns.
fn rival(snapshot: &Snapshot, identity: &Identity) -> Option<Finding> {
    let seen_at = identity.rival_seen_at?;
    let summary = format!(
        "another machine also posts its status as the Node {}",
        snapshot.node_name
    );
    let finding = Finding::new(Severity::Critical, "shared name", summary)
        .with("last_seen_at", seen_at)
        .fix(format!(
            "kubectl get node {} -o wide --watch  # shows the other's address",
            shell(&snapshot.node_name)
        ))
        .fix("# stop the kubelet there, and join that machine under a name of its own");
    (snapshot.age(seen_at) < *snapshot.config.timing.grace).then_some(finding)
}

fn new_host_name(snapshot: &Snapshot, identity: &Identity) -> Option<Finding> {
    let new = &identity.host_name;
    let old = identity.first_host_name.as_ref().filter(|old| *old != new)?;
    let naming = snapshot.kubelet.seen()?.join_flags.as_ref().map(|flags| &flags.naming);
    let summary = format!("the host name has changed from {old} to {new}");
    if naming == Some(&Naming::Hostname) {
        // Without a rename, the machine has just got its right name back.
        membership::rename(snapshot)?;
        let mut finding = Finding::new(Severity::Warning, "host name", summary);
        let cause = "kubelet.registration";
        finding.caused_by = (!snapshot.config.disables(cause)).then(|| cause.into());
        return Some(finding.fix(format!("hostname {}", shell(old))));
    }
    // k3s and its like name the Node after the host, unless their own config says otherwise.
    let is_embedded = matches!(snapshot.host.seen()?.distribution().style, Style::Inside(_));
    if !is_embedded || *old != snapshot.node_name {
        return Some(Finding::new(Severity::Info, "host name", summary));
    }
    let summary = format!("{summary}, so the next start registers another Node, unless node-name is set");
    Some(Finding::new(Severity::Warning, "host name", summary).fix(format!("hostname {}", shell(old))))
}

fn new_machine_id(snapshot: &Snapshot, identity: &Identity) -> Option<Finding> {
    let posted = &snapshot.node.seen()?.machine_id;
    let kubelet = snapshot.kubelet.seen()?.process.as_ref()?;
    // A kubelet in a container may post the id of its image.
    if posted.is_empty() || *posted == identity.machine_id || identity.machine_id_written_at <= kubelet.started_at {
        return None;
    }
    let state = if identity.machine_id.is_empty() {
        "has lost its id"
    } else {
        "has another id than the Node"
    };
    let summary = format!("/etc/machine-id {state}, so the journal, and after a reboot a DHCP lease, may not be found");
    let finding = Finding::new(Severity::Warning, "machine id", summary)
        .fix(format!(
            "kubectl get node {} -o jsonpath={{.status.nodeInfo.machineID}}  # the old one",
            shell(&snapshot.node_name)
        ))
        .fix("# write that back; a new id that is meant counts from the next boot");
    Some(finding)
}
