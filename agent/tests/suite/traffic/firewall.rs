//! Listings as the tools print them, judged for the healthy node.

use nodetend::facts::firewall::{Questions, judge};
use nodetend::model::{Backend, Backends, Membership, Observed, ServiceAnswer, Severity, Status, Table};
use nodetend::parse::{iptables, nft};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::services::{silence, with_answers};
use super::{addressed, with_plugin};
use crate::fixture::{Case, seeded};

const CHECK: &str = "network.firewall";
const MASQUERADING: &str =
    "*nat\n:POSTROUTING ACCEPT [0:0]\n-A POSTROUTING -s 10.244.0.0/16 ! -d 224.0.0.0/4 -j MASQUERADE\nCOMMIT\n";
const DOCKER: &str = ":FORWARD DROP [0:0]\n:DOCKER-USER - [0:0]\n-A FORWARD -j DOCKER-USER\n\
    -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n\
    -A FORWARD -i docker0 ! -o docker0 -j ACCEPT\n-A DOCKER-USER -j RETURN";
const FLANNELS_RULES: &str = "-A FORWARD -s 10.244.0.0/16 -j ACCEPT\n-A FORWARD -d 10.244.0.0/16 -j ACCEPT";
const UFW: &str = ":INPUT DROP [0:0]\n:ufw-before-input - [0:0]\n:ufw-user-input - [0:0]\n-A INPUT -j ufw-before-input\n\
    -A ufw-before-input -i lo -j ACCEPT\n-A ufw-before-input -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n\
    -A ufw-before-input -j ufw-user-input\n-A ufw-user-input -p tcp -m tcp --dport 22 -j ACCEPT";

fn with_tables(tables: &[Table]) -> Case {
    let mut case = addressed();
    case.cni().subnet_env.seen_mut().unwrap().masquerades = true;
    case.0.firewall = Observed::Seen(judge(tables, &Questions::of(&case.0)));
    case
}

fn filter_table(rules: &str) -> Vec<Table> {
    let listing = format!("*filter\n{rules}\nCOMMIT\n{MASQUERADING}");
    iptables::tables(&listing, Backend::IptablesNft, false)
}

fn with_filter(rules: &str) -> Case {
    with_tables(&filter_table(rules))
}

fn with_input(rules: &str) -> Case {
    with_filter(&format!(":INPUT ACCEPT [0:0]\n{rules}"))
}

fn with_nft_chain(table: &str, hook: &str, rules: &[Value]) -> Case {
    let chain = json!({"family": "inet", "table": table, "name": "main", "hook": hook, "policy": "drop"});
    let mut items = vec![json!({"chain": chain})];
    for (handle, expr) in rules.iter().enumerate() {
        items.push(json!({"rule": {"chain": "main", "handle": handle, "expr": expr}}));
    }
    let mut tables = filter_table("");
    tables.push(nft::table(&json!({"nftables": items}).to_string(), "inet", table).unwrap());
    with_tables(&tables)
}

#[track_caller]
fn assert_passes(case: &Case) {
    assert_eq!(case.status(CHECK), Status::Pass, "{:#?}", case.result(CHECK));
}

#[test]
fn dockers_forward_policy_is_named_until_the_pods_are_let_through() {
    let finding = with_filter(DOCKER).finds(CHECK, "drops pod traffic; it is probably Docker's");
    assert!(finding.summary.contains("FORWARD policy DROP"));
    assert_eq!((finding.severity, finding.plan), (Severity::Critical, None));
    assert!(finding.fix[0].ends_with("-A FORWARD -s 10.244.0.0/16 -j ACCEPT"));
    assert_passes(&with_filter(&format!("{DOCKER}\n{FLANNELS_RULES}")));
}

#[test]
fn ufw_closes_the_tunnel_and_the_kubelet_until_each_is_opened() {
    let finding = with_filter(UFW).finds(CHECK, "UDP 8472 from 192.168.77.12; it is probably ufw's");
    assert!(finding.fix[1].contains("ufw allow proto udp from RANGE to any port 8472"));

    let tunnel_open = format!("{UFW}\n-A ufw-user-input -s 192.168.77.0/24 -p udp -m udp --dport 8472 -j ACCEPT");
    let finding = with_filter(&tunnel_open).finds(CHECK, "TCP 10250");
    assert_eq!(finding.severity, Severity::Warning);

    // Nothing says which address the control plane has.
    let both_open = format!("{tunnel_open}\n-A ufw-user-input -s 10.9.9.9/32 -p tcp -m tcp --dport 10250 -j ACCEPT");
    assert_passes(&with_filter(&both_open));
}

#[test]
fn a_rule_that_drops_the_tunnel_is_quoted() {
    for rule in [
        "-A INPUT -p udp -m udp --dport 8472 -j DROP",
        "-A INPUT -p udp -m multiport --dports 53,8000:9000 -j REJECT --reject-with icmp-port-unreachable",
    ] {
        with_input(rule).finds(CHECK, &format!("the rule `{rule}`"));
    }
    // A comment may hold a secret.
    with_input("-A INPUT -i eth+ ! -p tcp -m comment --comment \"no -j ACCEPT\" -j DROP")
        .finds(CHECK, "the rule `-A INPUT -i eth+ ! -p tcp -j DROP`");
}

#[test]
fn a_drop_that_is_not_certain_or_meets_other_traffic_is_no_finding() {
    for rules in [
        "-A INPUT -p udp -m udp --dport 8473 -j DROP",
        "-A INPUT -i eth1 -j DROP",
        "-A INPUT ! -s 192.168.77.0/24 -p udp -j DROP",
        "-A INPUT -m conntrack --ctstate INVALID -j DROP",
        "-A INPUT -m mark --mark 0x8000/0x8000 -j DROP",
        "-A INPUT -m statistic --mode random --probability 0.01 -j DROP",
        "-A INPUT -m set --match-set nodes src -j ACCEPT\n-A INPUT -j DROP",
        "-A INPUT -j NFQUEUE --queue-num 1\n-A INPUT -j DROP",
    ] {
        assert_passes(&with_input(rules));
    }
}

#[test]
fn a_table_of_nft_drops_whatever_iptables_accepts() {
    let finding = with_nft_chain("firewalld", "forward", &[]).finds(CHECK, "it is probably firewalld's");
    assert_eq!(finding.fix[0], "firewall-cmd --zone=trusted --add-source=10.244.0.0/16");

    let from_pods = json!([
        {"match": {
            "op": "==",
            "left": {"payload": {"protocol": "ip", "field": "saddr"}},
            "right": {"prefix": {"addr": "10.244.0.0", "len": 16}},
        }},
        {"accept": null},
    ]);
    assert_passes(&with_nft_chain("filter", "forward", &[from_pods]));
}

#[test]
fn lost_masquerading_is_named() {
    with_tables(&[]).finds(CHECK, "no rule masquerades 10.244.0.0/16");
    assert_passes(&with_filter(""));
}

#[test]
fn rules_in_both_backends_are_a_warning_only_if_both_are_kube_proxys() {
    let with_legacy = |chain: &str| {
        let mut tables = filter_table(":KUBE-SERVICES - [0:0]");
        let listing = format!("*filter\n:{chain} - [0:0]\nCOMMIT\n");
        tables.extend(iptables::tables(&listing, Backend::IptablesLegacy, false));
        with_tables(&tables)
    };
    let severity = |chain| with_legacy(chain).finds(CHECK, "iptables-legacy has rules of").severity;
    assert_eq!(severity("KUBE-SERVICES"), Severity::Warning);
    assert_eq!(severity("FLANNEL-FWD"), Severity::Info);
    assert_eq!(with_legacy("DOCKER").result(CHECK).findings, []);
}

#[test]
fn the_advice_stays_below_the_rules_of_policies_and_never_holds_an_odd_name() {
    let rejecting = ":FORWARD ACCEPT [0:0]\n:POLICIES - [0:0]\n-A FORWARD -j POLICIES\n-A FORWARD -j REJECT";
    let finding = with_filter(rejecting).finds(CHECK, "pod traffic");
    assert_eq!(finding.fix[0], "iptables-nft -I FORWARD 2 -s 10.244.0.0/16 -j ACCEPT");
    let finding = with_nft_chain("x; flush ruleset", "forward", &[]).finds(CHECK, "pod traffic");
    assert!(!finding.fix.concat().contains("flush"));
}

#[test]
fn under_a_cni_that_routes_each_pod_a_drop_counts_once_a_probe_confirms_it() {
    let mut case = with_plugin("aws-cni");
    case.0.firewall = Observed::Seen(judge(&filter_table(DOCKER), &Questions::of(&case.0)));
    assert_passes(&case);
    let mut of_pods = silence(Backends::NoneReady);
    of_pods.answers_the_node = true;
    case.0.services = with_answers(ServiceAnswer::None(of_pods), ServiceAnswer::Good)
        .0
        .services;
    case.finds(CHECK, "drops pod traffic; it is probably Docker's");
}

#[test]
fn all_tcp_between_pods_is_a_fault_and_one_port_is_not() {
    let with_forward = |rule| with_filter(&format!(":FORWARD ACCEPT [0:0]\n-A FORWARD {rule} -j DROP"));
    with_forward("-o flannel.1 -p tcp").finds(CHECK, "drops TCP between pods");
    assert_passes(&with_forward("-p tcp -m tcp --dport 443"));
    assert_passes(&with_forward("-p udp -m udp --dport 53"));
}

#[test]
fn chains_that_nothing_leads_to_name_no_owner() {
    let finding = with_filter(":FORWARD DROP [0:0]\n:ufw-before-forward - [0:0]").finds(CHECK, "pod traffic");
    assert!(finding.summary.ends_with("drops pod traffic") && finding.fix[0].starts_with("iptables"));
}

#[test]
fn a_rule_between_the_kubelet_and_the_api_server_is_found_in_either_direction() {
    let in_the_way = |rules| {
        let mut case = addressed();
        let membership = Membership {
            server: Some("192.168.77.1:6443".into()),
            ..Membership::default()
        };
        case.0.membership = Some(Observed::Seen(membership));
        let stop = judge(&filter_table(rules), &Questions::of(&case.0)).before_the_api;
        stop.map(|stop| stop.chain)
    };
    assert_eq!(in_the_way(UFW), None);
    assert_eq!(in_the_way(":INPUT DROP [0:0]").as_deref(), Some("INPUT"));
    let outward = ":OUTPUT ACCEPT [0:0]\n-A OUTPUT -p tcp -m tcp --dport 6443 -j REJECT";
    assert_eq!(in_the_way(outward).as_deref(), Some("OUTPUT"));
}

fn any_rule() -> impl Strategy<Value = String> {
    let condition = prop::sample::select(vec!["", "-p udp", "-s 10.0.0.0/8", "! -i eth0", "-m limit --limit 1/s"]);
    let target = prop::sample::select(vec!["DROP", "REJECT", "RETURN", "LOG", "A", "B"]);
    let chain = prop::sample::select(vec!["INPUT", "A", "B"]);
    (chain, condition, target).prop_map(|(chain, condition, target)| format!("-A {chain} {condition} -j {target}"))
}

proptest! {
    #![proptest_config(seeded())]

    /// The chains may also jump in a circle, which no kernel would have loaded.
    #[test]
    fn nothing_after_a_rule_that_may_accept_makes_a_finding(rules in prop::collection::vec(any_rule(), 0..12)) {
        static QUESTIONS: std::sync::LazyLock<Questions> = std::sync::LazyLock::new(|| Questions::of(&addressed().0));
        let head = ":INPUT DROP [0:0]\n:A - [0:0]\n:B - [0:0]\n-A INPUT -m set --match-set nodes src -j ACCEPT";
        let tables = filter_table(&format!("{head}\n{}", rules.join("\n")));
        prop_assert_eq!(judge(&tables, &QUESTIONS).dropped, []);
    }
}

#[test]
fn bridge_filtering_stays_off_while_the_rules_would_drop_traffic_between_local_pods() {
    let routed_only =
        ":FORWARD DROP [0:0]\n-A FORWARD -i flannel.1 -o cni0 -j ACCEPT\n-A FORWARD -i cni0 ! -o cni0 -j ACCEPT";
    for (rules, is_blocked) in [
        (routed_only.to_owned(), true),
        (format!("{routed_only}\n{FLANNELS_RULES}"), false),
    ] {
        let mut case = with_filter(&rules);
        case.host()
            .sysctls
            .insert(nodetend::model::BRIDGE_IPTABLES.into(), "0".into());
        let blocked = case.plan("network.forwarding").blocked;
        assert_eq!(
            blocked.map(|reason| reason.contains("between the pods on this node")),
            is_blocked.then_some(true)
        );
        assert_eq!(
            case.result("network.forwarding").findings[0].fix[0].starts_with('#'),
            is_blocked
        );
    }
}
