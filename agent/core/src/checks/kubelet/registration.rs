use crate::checks::{Check, Verdict};
use crate::facts::membership::{self, Rename};
use crate::facts::wording::{read_log, restart_command, restart_kubelet, unless_passing, with_complaint};
use crate::model::{Finding, Kubelet, Naming, Severity, SigningState, Snapshot, unknown};
use crate::text::{duration, shell};

pub const CHECK: Check = Check {
    id: "kubelet.registration",
    title: "The kubelet has no Node, or will lose it under another name",
    symptom: "The Node is missing or NotReady while the kubelet runs. It logs `Unable to register node with API server`, `node \
              \"…\" not found`, `can only access node lease with the same name as the requesting node`, or `User \
              \"system:anonymous\" cannot get resource`.",
    cause: "The hostname or `--hostname-override` has changed, and the kubelet's credentials are for the old name. /etc/hostname \
            counts too, unless cloud-init, DHCP or a provider names the machine at boot. Or the Node \
            was deleted, and a kubelet registers only when it starts. Or nobody approves or signs the request for its certificate.",
    fix: "Give the machine its name back, restart the kubelet, or approve the request. Each finding says which.",
    repair: None,
    explained_by: &["kubelet.api-access"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let kubelet = membership::joining_or_joined(snapshot)?;
    if let Some(rename) = membership::rename(snapshot) {
        return Ok(vec![renamed(snapshot, kubelet, &rename)]);
    }
    if let Some(node) = snapshot.node.seen().filter(|node| node.is("Ready")) {
        return Ok(Vec::from_iter(renamed_at_boot(snapshot, &node.name)));
    }
    let bootstrapping = membership::of(snapshot).is_some_and(|membership| membership.bootstrapping);
    let Some(process) = kubelet
        .process
        .as_ref()
        .filter(|_| bootstrapping || snapshot.node_missing)
    else {
        return snapshot.node.need().map(|_| Vec::new());
    };
    if !membership::has_had_time(snapshot) {
        return unknown("the kubelet has only just started, and has not registered yet");
    }
    let finding = if bootstrapping {
        without_certificate(snapshot)
    } else {
        without_node(snapshot)
    };
    let is_young = snapshot.unsettled(process.started_at);
    unless_passing(
        snapshot,
        is_young.then_some("the kubelet has only just started"),
        finding,
    )
}

fn renamed(snapshot: &Snapshot, kubelet: &Kubelet, rename: &Rename) -> Finding {
    let Rename { node, new_name } = rename;
    let naming = kubelet.join_flags.as_ref().map(|flags| &flags.naming);
    let (source, fix) = match naming {
        Some(Naming::Flag(_)) => (
            "--hostname-override",
            vec![format!("# set --hostname-override={node} in the kubelet's unit")],
        ),
        _ => (
            "the hostname",
            vec![
                format!("hostname {}", shell(node)),
                "# note: keep that name in /etc/hostname too; for a new name, drain and delete the Node, and join again"
                    .into(),
            ],
        ),
    };
    let state = format!("{source} is {new_name}, but this machine's Node and credentials are those of {node}");
    if !has_taken_name(snapshot, kubelet, new_name) {
        let summary = format!("{state}, so the kubelet will lose its Node at its next start");
        return Finding::new(Severity::Warning, "name", summary).fixes(fix);
    }
    let summary = format!("{state}, so the kubelet cannot register");
    Finding::new(Severity::Critical, "name", with_complaint(snapshot, &summary))
        .fixes(fix)
        .fix(restart_command(snapshot))
}

fn renamed_at_boot(snapshot: &Snapshot, node: &str) -> Option<Finding> {
    let holds = match membership::of(snapshot)?.name_at_boot.as_deref()? {
        name if name == node => return None,
        "" => "gives this machine no name".to_owned(),
        name => format!("calls this machine {name}"),
    };
    let summary = format!("/etc/hostname {holds}, but its Node is {node}, so the kubelet will lose that at a reboot");
    let fix = format!("echo {} >/etc/hostname", shell(node));
    Some(Finding::new(Severity::Warning, "/etc/hostname", summary).fix(fix))
}

/// Whether the running kubelet has started under the new name. Then it has never renewed the old Node's Lease.
fn has_taken_name(snapshot: &Snapshot, kubelet: &Kubelet, new_name: &str) -> bool {
    let Some(process) = &kubelet.process else {
        return false;
    };
    let complaint = snapshot.symptoms.kubelet_complaint.as_ref();
    if complaint.is_some_and(|words| words.contains(&format!("\"{new_name}\""))) {
        return true;
    }
    match membership::contact(snapshot).and_then(|contact| contact.lease.as_ref()) {
        Some(lease) => lease.renewed_at < process.started_at,
        None => membership::is_cut_off(snapshot),
    }
}

fn without_node(snapshot: &Snapshot) -> Finding {
    let summary = format!("the kubelet runs, but the API has no Node named {}", snapshot.node_name);
    Finding::new(Severity::Critical, "node", with_complaint(snapshot, &summary))
        .fix("# note: a kubelet registers only when it starts; the new Node may get another podCIDR, and lacks the old one's labels")
        .fix(restart_kubelet(snapshot))
}

fn without_certificate(snapshot: &Snapshot) -> Finding {
    let about = |summary: &str| Finding::new(Severity::Critical, "certificate", summary);
    let Some(request) = membership::contact(snapshot).and_then(|contact| contact.signing_request.as_ref()) else {
        let summary = "the kubelet has only its bootstrap credentials, and no certificate yet";
        return about(&with_complaint(snapshot, summary)).fix(read_log(snapshot));
    };
    let name = shell(&request.name);
    let summary = |state: &str| format!("the kubelet has no certificate: its request {} {state}", request.name);
    let finding = match &request.state {
        SigningState::Pending => about(&summary("waits for approval"))
            .fix(format!("kubectl describe csr {name}"))
            .fix(format!("# if it is this machine's: kubectl certificate approve {name}")),
        SigningState::Approved => about(&summary("is approved, but nobody signs it"))
            .fix("# see that kube-controller-manager runs, and has the key of the cluster's CA"),
        SigningState::Refused { message } => {
            about(&summary(&format!("was refused: {message}"))).fix(format!("kubectl describe csr {name}"))
        }
        SigningState::Issued => {
            about(&with_complaint(snapshot, &summary("is signed, but not stored"))).fix(read_log(snapshot))
        }
    };
    finding.with("for", duration(snapshot.age(request.created_at)))
}
