use nodetend::model::{Backends, Beyond, Observed, ServiceAnswer, ServiceProbe, Services, Severity, Silence, Status};
use nodetend::parse::resolv_conf;

use super::{add_daemon, addressed, ip, pod_id};
use crate::fixture::Case;

const SERVICES: &str = "network.services";
const DNS: &str = "network.dns";

pub fn with_answers(api: ServiceAnswer, dns: ServiceAnswer) -> Case {
    let probe = |address, answer| {
        Observed::Seen(ServiceProbe {
            address: ip(address),
            answer,
            has_answered: true,
            deaf: Vec::new(),
        })
    };
    let mut case = addressed();
    case.0.services = Observed::Seen(Services {
        api: probe("10.96.0.1", api),
        dns: probe("10.96.0.10", dns),
        ranges: Vec::new(),
    });
    case
}

pub fn silence(backends: Backends) -> Silence {
    Silence {
        since: None,
        error: "no answer".into(),
        pods: vec![pod_id("a"), pod_id("b")],
        answers_the_node: false,
        may_be_policy: false,
        backends,
    }
}

fn with_silent_dns(silence: Silence) -> Case {
    with_answers(ServiceAnswer::Good, ServiceAnswer::None(silence))
}

fn with_resolv_conf(text: &str) -> Case {
    let mut case = addressed();
    case.0.resolv_conf = Observed::Seen(resolv_conf::read("/etc/resolv.conf", text));
    case
}

#[test]
fn services_that_answer_pass() {
    let case = with_answers(ServiceAnswer::Good, ServiceAnswer::Good);
    assert_eq!([case.status(SERVICES), case.status(DNS)], [Status::Pass; 2]);
}

#[test]
fn lost_service_rules_are_one_cause_and_point_at_kube_proxy() {
    let lost = || ServiceAnswer::None(silence(Backends::Answer(vec![ip("192.168.77.1")])));
    let mut case = with_answers(lost(), lost());
    let finding = case.finds(SERVICES, "this node's Service rules are missing");
    assert_eq!(finding.severity, Severity::Critical);
    assert_eq!(finding.evidence["kube_proxy"], "no pod on this node");
    assert_eq!(case.finds(DNS, "").caused_by.as_deref(), Some(SERVICES));

    add_daemon(&mut case, "kube-proxy");
    assert_eq!(
        case.finds(SERVICES, "").fix[0],
        "kubectl -n kube-system logs kube-proxy"
    );
}

#[test]
fn dns_without_a_ready_pod_is_the_clusters_fault() {
    let case = with_silent_dns(silence(Backends::NoneReady));
    let finding = case.finds(DNS, "no ready endpoint in the cluster");
    assert_eq!(
        (finding.severity, finding.beyond),
        (Severity::Info, Some(Beyond::Cluster(Severity::Critical)))
    );
    case.assert_quiet();
}

#[test]
fn dns_that_only_the_node_reaches_is_a_fault_unless_a_policy_may_forbid_it() {
    let mut of_pods = silence(Backends::Answer(vec![ip("10.244.1.2")]));
    of_pods.answers_the_node = true;
    let finding = with_silent_dns(of_pods.clone()).finds(DNS, "although the node itself can");
    assert_eq!(finding.severity, Severity::Critical);

    of_pods.may_be_policy = true;
    with_silent_dns(of_pods).assert_quiet();
}

#[test]
fn dns_pods_on_a_node_that_has_just_died_raise_nothing_here() {
    let mut out_of_reach = silence(Backends::OutOfReach(vec![ip("10.244.1.2")]));
    out_of_reach.since = Some(addressed().ago(20));
    with_silent_dns(out_of_reach.clone()).assert_quiet();
    out_of_reach.since = Some(addressed().ago(3600));
    let finding = with_silent_dns(out_of_reach).finds(DNS, "nor its ready pods at 10.244.1.2");
    assert_eq!(finding.severity, Severity::Warning);
}

#[test]
fn a_loopback_stub_in_resolv_conf_is_named() {
    let mut case = with_resolv_conf("# managed\nnameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n");
    case.0.resolv_conf.seen_mut().unwrap().has_upstream_file = true;
    let finding = case.finds(DNS, "the kubelet hands 127.0.0.53 from /etc/resolv.conf");
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.fix[0].contains("/run/systemd/resolve/resolv.conf"));

    with_resolv_conf("nameserver 127.0.0.1\nnameserver 192.0.2.1\n").assert_quiet();
    let commented = with_resolv_conf("#nameserver 127.0.0.53\nnameserver 192.0.2.1\n");
    assert_eq!(commented.result(DNS).findings, []);
}

#[test]
fn more_than_the_kubelet_hands_on_is_named() {
    let servers = |count: usize| {
        (1..=count)
            .map(|last| format!("nameserver 192.0.2.{last}\n"))
            .collect::<Vec<_>>()
    };
    with_resolv_conf(&servers(4).concat()).finds(DNS, "4 name servers");
    assert_eq!(with_resolv_conf(&servers(3).concat()).result(DNS).findings, []);

    let search = |count: usize| {
        let domains: Vec<_> = (0..count).map(|number| format!("d{number}.example")).collect();
        with_resolv_conf(&format!("search {}\n", domains.join(" ")))
    };
    search(30).finds(DNS, "30 search domains");
    assert_eq!(search(29).result(DNS).findings, []);
}

#[test]
fn kube_proxy_is_not_blamed_for_dns_whose_endpoints_are_unknown_or_a_local_cache() {
    let mut case = with_silent_dns(silence(Backends::Unknown("forbidden".into())));
    add_daemon(&mut case, "kube-proxy");
    assert!(!case.finds(DNS, "").fix.concat().contains("kube-proxy"));

    add_daemon(&mut case, "node-cache");
    let finding = case.finds(DNS, "which kube-system/node-cache serves on this node");
    assert_eq!(finding.fix[0], "kubectl -n kube-system logs node-cache");
}

#[test]
fn an_api_server_that_is_down_is_not_this_nodes_fault() {
    let refused = ServiceAnswer::None(silence(Backends::NoApi("connection refused".into())));
    assert_eq!(
        with_answers(refused, ServiceAnswer::Good).status(SERVICES),
        Status::Unknown
    );
}
