use crate::checks::{Check, Verdict};
use crate::facts::membership;
use crate::facts::wording::{read_log, restart_kubelet, unless_passing, with_complaint};
use crate::model::{
    ContactFailure, ContactFailureKind, Finding, Membership, Proxy, Severity, Snapshot, Stop, UnusableFile, unknown,
};
use crate::parse::proxy::host_and_port;

pub const CHECK: Check = Check {
    id: "kubelet.api-access",
    title: "The kubelet cannot reach the API server, or is not let in",
    symptom: "The Node is NotReady or missing while the kubelet runs. It logs `connection refused`, `i/o timeout`, `proxyconnect \
              tcp`, `x509: certificate signed by unknown authority` or `Unauthorized`.",
    cause: "The address in its kubeconfig is wrong, cut off or down; `HTTPS_PROXY` in its environment catches that address; its CA \
            or credentials are those of an earlier cluster; or the kubeconfig, or a file that it names, is gone or damaged. \
            nodetend makes one request as the kubelet would. The agent does so only while its Node is not Ready or not seen.",
    fix: "Correct the address, add it to `NO_PROXY`, restore the file, or join the node again. Each finding says which.",
    repair: None,
    explained_by: &["network.uplink", "kubelet.certificates"],
    run,
};

const JOIN_AGAIN: &str = "# give the kubelet a kubeconfig of this cluster, or join the node again, which ends its pods";
/// How a request fails before the API server has judged it.
const NOT_GETTING_THROUGH: [&str; 5] = ["dial tcp", "proxyconnect", "x509: ", "Unauthorized", "Client.Timeout"];

fn run(snapshot: &Snapshot) -> Verdict {
    let kubelet = membership::joining_or_joined(snapshot)?;
    let Some(membership) = &snapshot.membership else {
        return snapshot.node.need().map(|_| Vec::new());
    };
    let membership = membership.need()?;
    if let Some(file) = membership.unusable.as_ref().filter(|_| !membership.bootstrapping) {
        return Ok(vec![unusable(file, kubelet.process.is_some())]);
    }
    if let Some(failure) = membership.contact.as_ref().and_then(|contact| contact.failure.as_ref()) {
        return failing(snapshot, membership, failure);
    }
    let complaint = snapshot.symptoms.kubelet_complaint.as_deref().unwrap_or_default();
    if membership::is_cut_off(snapshot) && NOT_GETTING_THROUGH.iter().any(|words| complaint.contains(words)) {
        return only_the_kubelet_fails(snapshot, membership);
    }
    if membership.contact.is_none() && !snapshot.node_missing {
        snapshot.node.need()?;
    }
    Ok(Vec::new())
}

fn unusable(file: &UnusableFile, runs: bool) -> Finding {
    let effect = if runs {
        "so the kubelet will not reach the API server after its next start"
    } else {
        "so the kubelet cannot reach the API server"
    };
    let summary = format!("{} {}, {effect}", file.path, file.problem);
    Finding::new(Severity::Critical, &file.path, summary)
        .fix(format!(
            "# restore {}; until then, do not restart the kubelet",
            file.path
        ))
        .fix("# without a copy, join the node again, which ends its pods")
}

fn failing(snapshot: &Snapshot, membership: &Membership, failure: &ContactFailure) -> Verdict {
    let server = membership.server.as_deref().unwrap_or("the API server");
    let kubeconfig = &membership.kubeconfig;
    let (summary, fixes) = match failure.kind {
        ContactFailureKind::Unclear => {
            return unknown(format!(
                "the kubelet's way to {server} cannot be tried: {}",
                failure.error
            ));
        }
        ContactFailureKind::Unreachable if let Some(stop) = in_the_way(snapshot) => (
            format!(
                "{} keeps the kubelet from reaching {server}, the API server in {kubeconfig}",
                stop.place()
            ),
            vec![format!("# let the connections to {server} out, and their answers in")],
        ),
        ContactFailureKind::Unreachable => (
            format!("the kubelet cannot reach {server}, the API server in {kubeconfig}"),
            vec![format!(
                "# see that the API server runs, that {server} is its address, and that this node's routes and firewall lead there"
            )],
        ),
        ContactFailureKind::Proxy => {
            let proxy = membership.proxy.clone().unwrap_or_default();
            let summary = format!("{}, where they fail; {server} answers without it", caught_by(&proxy));
            (summary, bypass(snapshot, &proxy, server))
        }
        ContactFailureKind::OtherAuthority => (
            format!(
                "the CA in {kubeconfig} has not signed the certificate of {server}, so it may be an earlier cluster's"
            ),
            vec![JOIN_AGAIN.into()],
        ),
        ContactFailureKind::BadServerCertificate => (
            format!("the kubelet cannot trust the certificate of {server}, the API server in {kubeconfig}"),
            vec!["# check this node's clock, and the names and dates in the API server's certificate".into()],
        ),
        ContactFailureKind::Unauthorized => (
            format!(
                "{server} does not know the credentials in {kubeconfig}: they have expired, or are an earlier cluster's"
            ),
            vec![JOIN_AGAIN.into()],
        ),
        ContactFailureKind::Forbidden => (
            format!("{server} does not take the credentials in {kubeconfig} for a kubelet's"),
            vec![JOIN_AGAIN.into()],
        ),
    };
    let lost = membership.unusable.as_ref();
    let finding = Finding::new(
        Severity::Critical,
        "API server",
        format!("{summary} ({})", failure.error),
    )
    .with("kubelet_logs", &snapshot.symptoms.kubelet_complaint)
    .with("proxy", membership.proxy.as_ref().map(caught_by))
    .with(
        "bootstraps_because",
        lost.map(|file| format!("{} {}", file.path, file.problem)),
    )
    .fixes(fixes);
    unless_passing(snapshot, excuse(snapshot, failure), finding)
}

fn in_the_way(snapshot: &Snapshot) -> Option<&Stop> {
    snapshot.firewall.seen()?.before_the_api.as_ref()
}

fn excuse(snapshot: &Snapshot, failure: &ContactFailure) -> Option<&'static str> {
    let is_away = failure.kind == ContactFailureKind::Unreachable;
    if is_away && snapshot.starting_up() {
        return Some("the node is still starting");
    }
    // An API server takes longer to restart than a kubelet.
    let patience = *snapshot.config.timing.settle * if is_away { 3 } else { 1 };
    (snapshot.age(failure.since?) < patience).then_some("that has only just begun")
}

/// The kubelet holds what it read when it started, and that can differ from the files.
fn only_the_kubelet_fails(snapshot: &Snapshot, membership: &Membership) -> Verdict {
    let summary = with_complaint(snapshot, "the running kubelet does not get through to the API server");
    let finding = Finding::new(Severity::Critical, "API server", summary)
        .with("proxy", membership.proxy.as_ref().map(caught_by))
        .fix(read_log(snapshot));
    let finding = match membership.contact {
        Some(_) => finding
            .fix(format!("# note: {} works as it is now", membership.kubeconfig))
            .fix(restart_kubelet(snapshot)),
        None => finding,
    };
    let ready = snapshot.node.seen().and_then(|node| node.condition("Ready"));
    let is_new = ready
        .and_then(|ready| ready.since)
        .is_some_and(|since| snapshot.unsettled(since));
    let excuse = membership::awaits_reconnection(snapshot).or(is_new.then_some("that has only just begun"));
    unless_passing(snapshot, excuse, finding)
}

fn caught_by(proxy: &Proxy) -> String {
    let place = proxy.file.as_deref().unwrap_or("its environment");
    format!(
        "{} in {place} sends the kubelet's requests to the proxy {}",
        proxy.variable, proxy.address
    )
}

fn bypass(snapshot: &Snapshot, proxy: &Proxy, server: &str) -> Vec<String> {
    let (host, _) = host_and_port(server);
    let place = proxy.file.as_deref().unwrap_or("the kubelet's environment");
    let mut fixes = vec![format!("# add {host} to NO_PROXY in {place}, then:")];
    if snapshot.unit.seen().is_some() {
        fixes.push("systemctl daemon-reload".into());
    }
    fixes.push(restart_kubelet(snapshot));
    fixes
}
