//! Whose fault it is when a Service does not answer: this node's or the cluster's.

use crate::facts::firewall::KUBE_PROXY;
use crate::model::{
    Backends, Beyond, Finding, NoVerdict, Pod, ServiceProbe, Services, Severity, Silence, Snapshot, unknown,
};
use crate::text::{list, shell};

/// The container of NodeLocal DNS, which may take over the address of cluster DNS.
const DNS_CACHE: &str = "node-cache";

/// `called` is how a summary names the Service, such as "cluster DNS at 10.96.0.10".
pub fn finding(
    snapshot: &Snapshot,
    probe: &ServiceProbe,
    silence: &Silence,
    called: &str,
) -> Result<Finding, NoVerdict> {
    let is_dns = snapshot.services.seen().and_then(|services| services.dns.seen()) == Some(probe);
    let who = if silence.pods.is_empty() {
        "this node"
    } else {
        "pods here"
    };
    let fault = format!("{who} cannot reach {called} ({})", silence.error);
    let is_new = !probe.has_answered && silence.since.is_some_and(|since| snapshot.unsettled(since));
    if is_new || (!probe.has_answered && snapshot.starting_up()) || snapshot.shutting_down() {
        return unknown(format!("{fault}, but the node may be starting or stopping"));
    }
    let finding = |severity, why: &str| {
        let pods: Vec<_> = silence.pods.iter().map(ToString::to_string).collect();
        Finding::new(severity, probe.address.to_string(), format!("{fault}{why}"))
            .with("tried_from", Some(pods).filter(|pods| !pods.is_empty()))
    };
    let of_cluster = |severity, why: &str| finding(Severity::Info, why).beyond(Beyond::Cluster(severity));
    // One pod can have a firewall of its own, and a node without pods harms none yet.
    let worst = if silence.pods.len() > 1 {
        Severity::Critical
    } else {
        Severity::Warning
    };
    Ok(match &silence.backends {
        Backends::NoneReady => of_cluster(Severity::Critical, ", because it has no ready endpoint in the cluster"),
        Backends::JustBack => finding(Severity::Info, ", whose endpoints have only just come back"),
        _ if silence.may_be_policy => finding(Severity::Info, ", which a network policy may forbid"),
        _ if is_dns && let Some(cache) = pod_with(snapshot, DNS_CACHE) => restart(
            cache,
            finding(Severity::Warning, &format!(", which {} serves on this node", cache.id)),
        ),
        _ if silence.answers_the_node => finding(worst, ", although the node itself can")
            .fix("# what drops it lies on the way out of the pods: the FORWARD chain, the bridge, or masquerading"),
        Backends::Answer(backends) => {
            let why = format!(
                ", although its endpoints answer at {}; this node's Service rules are missing, or a firewall drops that address",
                list(backends)
            );
            let severity = if silence.pods.is_empty() {
                Severity::Warning
            } else {
                Severity::Critical
            };
            with_service_proxy(snapshot, finding(severity, &why))
        }
        Backends::Elsewhere(right) => {
            let why = format!("; that is the kubelet's clusterDNS, but the Service kube-dns has {right}");
            let advice = format!("# set the kubelet's clusterDNS to {right}, restart it, and recreate the pods");
            let summary = format!("new pods here get {}, where no DNS answers{why}", probe.address);
            Finding::new(Severity::Critical, probe.address.to_string(), summary).fix(advice)
        }
        Backends::Mute(backends) => {
            let why = format!(
                "; its ready pods at {} answer ping from here, but not on its port",
                list(backends)
            );
            finding(Severity::Warning, &why)
                .fix("# if other nodes have no such finding, look for a rule on this node or those pods' that drops that port")
        }
        Backends::OutOfReach(backends) => {
            let why = format!(", nor its ready pods at {}", list(backends));
            // The pods of a dead node stay ready until its Node is marked.
            let may_be_a_dead_node = silence
                .since
                .is_some_and(|since| snapshot.age(since) < *snapshot.config.timing.grace);
            if may_be_a_dead_node {
                of_cluster(Severity::Warning, &why)
            } else {
                finding(Severity::Warning, &why).fix("nodetend fleet  # shows whether other nodes reach them")
            }
        }
        Backends::NoApi(why) => return unknown(format!("{fault}; {why}")),
        Backends::Unknown(why) if is_dns => finding(Severity::Warning, "")
            .with("endpoints", why)
            .fix("nodetend fleet  # shows whether other nodes reach it"),
        // The API server has answered, if only with a refusal.
        Backends::Unknown(why) => with_service_proxy(snapshot, finding(Severity::Warning, "").with("endpoints", why)),
    })
}

/// Whether a Service answers the node and none of its pods.
pub fn stops_only_pods(snapshot: &Snapshot) -> bool {
    let probes = snapshot.services.seen().into_iter().flat_map(Services::probes);
    let mut silences = probes.filter_map(ServiceProbe::silence);
    silences.any(|silence| silence.answers_the_node)
}

fn pod_with<'a>(snapshot: &'a Snapshot, container: &str) -> Option<&'a Pod> {
    let mut pods = snapshot.pods.seen()?.iter();
    pods.find(|pod| pod.containers.iter().any(|name| name == container))
}

fn with_service_proxy(snapshot: &Snapshot, finding: Finding) -> Finding {
    match pod_with(snapshot, KUBE_PROXY) {
        Some(pod) => restart(
            pod,
            finding.with("kube_proxy", pod.waiting.as_ref().unwrap_or(&pod.phase)),
        ),
        None if snapshot.pods.seen().is_some() => finding
            .with("kube_proxy", "no pod on this node")
            .fix("# start kube-proxy on this node, or restart what replaces it"),
        None => finding.fix("# see whether kube-proxy, or what replaces it, runs on this node"),
    }
}

fn restart(pod: &Pod, finding: Finding) -> Finding {
    let (namespace, name) = (shell(&pod.id.namespace), shell(&pod.id.name));
    let delete = format!("kubectl -n {namespace} delete pod {name}  # its successor writes the rules anew");
    finding
        .fix(format!("kubectl -n {namespace} logs {name}"))
        .fixes(pod.daemon().then_some(delete))
}
