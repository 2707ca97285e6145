//! Real packets on a kubeadm cluster: each cut is named at its place, under the default timings.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodetend_lab::{Deployment, Lab, Node, SLOW, deployment, pod, until, until_within};
use serde_json::json;

/// In seconds. Each agent goes round at least twice.
const SEVERAL_PROBES: u64 = 30;
const WORKERS: [u8; 3] = [2, 3, 4];

/// The control plane n1 holds cluster DNS, and each worker has two clients.
fn cluster() -> Lab {
    let lab = Lab::by_kubeadm();
    lab.deploy("timing: {flapPeriod: 0s}", Deployment::Plain);
    lab.serve("web", "n1");
    for number in WORKERS {
        join(&lab, number);
    }
    lab
}

fn join(lab: &Lab, number: u8) {
    let worker = lab.machine(number, &[]);
    worker.kubeadm_join();
    until_within(SLOW, "flanneld has started", || worker.has("/run/flannel/subnet.env"));
    let client = format!("client-{}", worker.name);
    lab.create(&deployment(&pod(&client, &worker.name, ""), 2));
    until_within(SLOW, "its pods reach a Service", || lab.reaches_service(&client, "web"));
}

/// "node check" for each problem that no other one explains.
fn causes(lab: &Lab) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for node in [1].into_iter().chain(WORKERS).map(|number| lab.node(number)) {
        for finding in node.reported() {
            if finding["severity"] != "info" && finding["caused_by"].is_null() {
                all.insert(format!("{} {}", node.name, finding["check"].as_str().unwrap()));
            }
        }
    }
    all
}

#[track_caller]
fn wait_for_health(lab: &Lab) {
    until_within(SLOW, "every node's probes are answered", || {
        let is_probing = |node: Node| node.quiet() && node.checks_with("pass").contains(&"network.reachability".into());
        fleet_problems(lab).is_empty() && WORKERS.map(|number| lab.node(number)).into_iter().all(is_probing)
    });
}

/// Prints the time for `docs/performance.md`.
#[track_caller]
fn timed(what: &str, reached: impl FnMut() -> bool) {
    let began = Instant::now();
    until(what, reached);
    println!("{:>3} s until {what}", began.elapsed().as_secs());
}

/// Breaks n2, which must then be the only node with a problem.
#[track_caller]
fn named_on_n2(lab: &Lab, fault: &str, cure: &str, check: &str, words: &str) {
    wait_for_health(lab);
    let node = lab.node(2);
    node.sh(fault);
    timed(&format!("{check} says `{words}`"), || {
        let mut findings = node.reported().into_iter();
        findings.any(|finding| finding["check"] == check && finding["summary"].to_string().contains(words))
    });
    until("nothing else is named", || {
        causes(lab) == [format!("n2 {check}")].into()
    });
    node.sh(cure);
}

/// Waits until `fleet` has this one problem of the network, and no other.
#[track_caller]
fn fleet_says(lab: &Lab, cause: &str, words: &[&str]) {
    timed(&format!("fleet has only {cause} with {words:?}"), || {
        let problems = fleet_problems(lab);
        let has_words = |problem: &String| words.iter().chain([&cause]).all(|word| problem.contains(word));
        matches!(&problems[..], [only] if has_words(only))
    });
}

#[track_caller]
fn stays_silent(lab: &Lab, seconds: u64) {
    let began = Instant::now();
    while began.elapsed().as_secs() < seconds {
        assert_eq!(fleet_problems(lab), [""; 0]);
        sleep(Duration::from_secs(2));
    }
}

fn fleet_problems(lab: &Lab) -> Vec<String> {
    let view = lab.fleet("");
    let all = view["problems"].as_array().unwrap().iter();
    let problems = all.filter(|problem| problem["severity"] != "info" && problem["cause"] != "fleet.kubectl-skew");
    problems.map(ToString::to_string).collect()
}

#[test]
fn each_cut_is_named_with_its_node_and_place() {
    let lab = cluster();
    until("n2 reaches its three peers", || {
        lab.node(2).metric(r#"nodetend_probed_peers{state="reached"}"#) == Some(3.0)
    });
    on_one_node(&lab);
    between_nodes(&lab);
    a_site_that_drops_icmp_raises_nothing(&lab);
    under_another_cni(&lab);

    wait_for_health(&lab);
    lab.run(&["discard", "4"]);
    fleet_says(&lab, "fleet.cut-off", &["n4", "a node is off"]);
    assert_eq!(causes(&lab), BTreeSet::new());
}

fn on_one_node(lab: &Lab) {
    let rule = |rule: &str| [format!("iptables -I {rule}"), format!("iptables -D {rule}")];
    let [add, remove] = rule("INPUT -p udp --dport 8472 -j DROP");
    named_on_n2(lab, &add, &remove, "network.firewall", "UDP 8472");
    let [close, open] = ["DROP", "ACCEPT"].map(|policy| format!("iptables -P FORWARD {policy}"));
    named_on_n2(lab, &close, &open, "network.firewall", "FORWARD policy DROP");
    let [add, remove] = rule("PREROUTING -t raw -d 10.96.0.10 -j DROP");
    named_on_n2(lab, &add, &remove, "network.dns", "cluster DNS at 10.96.0.10");
    let lose_rules = "pkill -STOP kube-proxy; iptables -t nat -F KUBE-SERVICES";
    named_on_n2(
        lab,
        lose_rules,
        "pkill -KILL kube-proxy",
        "network.services",
        "Service rules",
    );
}

fn between_nodes(lab: &Lab) {
    let partition = "iifname { to-n1, to-n2 } oifname { to-n3, to-n4 } udp dport 8472";
    // Inside the tunnel: UDP whose checksum is not 0. A driver that gets it wrong has the same effect.
    let checksums = "iifname to-n2 udp dport 8472 @th,312,8 17 @th,448,16 != 0";
    let cuts: [(_, _, &[_]); 4] = [
        (checksums, "fleet.cut-off", &[r#""n2""#, "checksum offload"]),
        (
            "oifname to-n2 udp dport 8472",
            "fleet.cut-off",
            &[r#""n2""#, "UDP 8472"],
        ),
        (
            "iifname to-n2 oifname to-n3 ip length > 1400",
            "fleet.path",
            &["n2", "n3", "MTU"],
        ),
        (partition, "fleet.partition", &["n1, n2", "n3, n4"]),
    ];
    for (packets, cause, words) in cuts {
        wait_for_health(lab);
        lab.drop_on_the_switch(packets);
        fleet_says(lab, cause, words);
        lab.mend_the_switch();
    }
}

fn a_site_that_drops_icmp_raises_nothing(lab: &Lab) {
    let on_each_node = |verb| {
        for number in [1].into_iter().chain(WORKERS) {
            lab.node(number).sh(&format!("iptables {verb} INPUT -p icmp -j DROP"));
        }
    };
    wait_for_health(lab);
    on_each_node("-I");
    lab.drop_on_the_switch("ip protocol icmp");
    stays_silent(lab, SEVERAL_PROBES);
    on_each_node("-D");
    lab.mend_the_switch();
}

/// n2 gets a plugin that routes each pod. flanneld still carries the packets, but nodetend no longer knows that.
fn under_another_cni(lab: &Lab) {
    let node = lab.node(2);
    let ipam =
        json!({"type": "host-local", "subnet": format!("{}.128/25", node.subnet()), "routes": [{"dst": "0.0.0.0/0"}]});
    let config =
        json!({"name": "other", "cniVersion": "1.0.0", "plugins": [{"type": "ptp", "mtu": 1450, "ipam": ipam}]});
    lab.stop("client-n2");
    node.sh("ip link delete cni0");
    node.write("/etc/cni/net.d/05-other.conflist", config.to_string());
    lab.start(&deployment(&pod("client-n2", "n2", ""), 2));
    stays_silent(lab, SEVERAL_PROBES);

    let rule = |rule: &str| [format!("iptables -I {rule}"), format!("iptables -D {rule}")];
    let [add, remove] = rule("INPUT -p udp --dport 8472 -j DROP");
    named_on_n2(lab, &add, &remove, "network.firewall", "the tunnel's UDP 8472");
    let [add, remove] = rule("PREROUTING -t raw -p udp --dport 8472 -j DROP");
    named_on_n2(
        lab,
        &add,
        &remove,
        "network.reachability",
        "no answer from n1 along the pod network",
    );
    let [close, open] = ["DROP", "ACCEPT"].map(|policy| format!("iptables -P FORWARD {policy}"));
    named_on_n2(lab, &close, &open, "network.firewall", "drops pod traffic");

    // As a policy would that admits only pods to cluster DNS.
    let policy = format!("FORWARD -s {}.0 -j DROP", node.subnet());
    wait_for_health(lab);
    lab.node(1).sh(&format!("iptables -I {policy}"));
    assert_eq!(node.check().of("network.reachability")["status"], "pass");
    lab.node(1).sh(&format!("iptables -D {policy}"));
}

#[test]
#[ignore = "long suite"]
fn faults_of_dns_and_of_a_pod_are_told_from_those_of_the_node() {
    let lab = cluster();
    let edit = |change: &str| format!("sed -i '{change}' /var/lib/kubelet/config.yaml; systemctl restart kubelet");
    for (right, wrong, words) in [
        ("10.96.0.10", "10.96.0.53", "the Service kube-dns has 10.96.0.10"),
        (
            "cluster.local",
            "corp.local",
            "does not know kubernetes.default.svc.corp.local",
        ),
    ] {
        wait_for_health(&lab);
        lab.node(2).sh(&edit(&format!("s/{right}/{wrong}/")));
        until(words, || fleet_problems(&lab).concat().contains(words));
        assert_eq!(causes(&lab), ["n2 network.dns".to_owned()].into());
        lab.node(2).sh(&edit(&format!("s/{wrong}/{right}/")));
    }
    let rule = "FORWARD -o flannel.1 -p tcp -j DROP";
    let (add, remove) = (format!("iptables -I {rule}"), format!("iptables -D {rule}"));
    named_on_n2(&lab, &add, &remove, "network.firewall", "TCP between pods");

    wait_for_health(&lab);
    lab.node(2)
        .sh("for pod in /run/netns/*; do nsenter --net=$pod iptables -P OUTPUT DROP; done");
    stays_silent(&lab, SEVERAL_PROBES);

    let in_one_replica = |command| {
        lab.node(1)
            .sh(&format!("nsenter --target $(pgrep -o coredns) --net {command}"))
    };
    in_one_replica("iptables -I INPUT -p udp --dport 53 -j DROP");
    until("fleet names the replica", || {
        fleet_problems(&lab).concat().contains("loses some queries")
    });
    assert_eq!(causes(&lab), BTreeSet::new());
    in_one_replica("iptables -F INPUT");
    wait_for_health(&lab);
}

#[test]
fn a_loopback_stub_and_a_changed_address_are_named() {
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", "resolvConf: /etc/resolv.conf")]);
    let node = lab.node(1);
    node.write("/etc/resolv.conf", "nameserver 192.168.77.1\n");
    until("both checks pass", || {
        let findings = node.check();
        ["network.dns", "network.node-address"]
            .iter()
            .all(|id| findings.of(id)["status"] == "pass")
    });
    node.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    node.check().fails("network.dns", &["127.0.0.53", "/etc/resolv.conf"]);

    node.sh(
        "ip address delete 192.168.77.11/24 dev eth0; ip address add 192.168.77.21/24 dev eth0
             ip route replace default via 192.168.77.1",
    );
    until("the new address is named", || {
        node.check().of("network.node-address")["status"] == "fail"
    });
    node.check()
        .fails("network.node-address", &["192.168.77.11", "192.168.77.21"]);
}

#[test]
#[ignore = "long: an hour"]
fn churn_a_passing_node_and_one_lost_packet_in_a_hundred_raise_nothing() {
    let lab = cluster();
    wait_for_health(&lab);
    lab.drop_on_the_switch("numgen random mod 100 == 0");
    lab.create(&deployment(&pod("churn", "n2", ""), 5));
    let began = Instant::now();
    while began.elapsed() < Duration::from_hours(1) {
        join(&lab, 5);
        for _ in 0..30 {
            lab.sh("kubectl delete pods --selector app=churn --wait=false");
            stays_silent(&lab, 20);
        }
        lab.sh("kubectl delete deployment client-n5");
        lab.node(5).drain();
        lab.run(&["discard", "5"]);
        lab.sh("kubectl delete node n5");
    }
    for number in [1].into_iter().chain(WORKERS) {
        let events = lab.node(number).agent_events();
        assert!(events.is_empty(), "{events:#?}");
    }
}
