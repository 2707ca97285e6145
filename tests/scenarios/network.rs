//! The pod network, on two nodes with VXLAN between them.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, holds, pod, until};
use serde_json::json;

/// Both forms of the rejoin: flanneld still has the old podCIDR, or it was restarted.
fn rejoin_in_both_forms(with_pods: bool) {
    let lab = Lab::with_nodes(2, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    lab.start(&pod("peer", "n2", ""));
    let web = deployment(&pod("web", "n1", ""), 2);
    lab.start(&web);
    for (round, flanneld_restarted) in [(1, false), (2, true)] {
        if !with_pods {
            lab.stop("web");
        }
        let old = node.subnet();
        node.rejoin();
        if flanneld_restarted {
            node.restart_flanneld();
        }
        let lead = if flanneld_restarted {
            "network.bridge-address"
        } else {
            "network.subnet-env"
        };
        until("the first wrong link leads", || {
            node.reported()
                .first()
                .is_some_and(|finding| finding["check"] == lead && finding["repair"].is_object())
        });
        assert!(
            node.reported()[1..]
                .iter()
                .all(|finding| finding["caused_by"].is_string()),
            "{:#?}",
            node.reported()
        );

        node.allow("network", false);
        if with_pods {
            node.withheld("does not allow disruptive repairs");
            let name = lab.running("web")[0]["metadata"]["name"].as_str().unwrap().to_owned();
            holds(4, "the safe level leaves the pods their gateway", || {
                lab.output(
                    &["kubectl", "exec", &name, "--", "ping", "-c1", &format!("{old}.1")],
                    b"",
                )
                .status
                .success()
            });
            assert_eq!(node.history().len(), round - 1);
            node.allow("network", true);
        }
        let record = node.repair(round, "repaired");
        assert_eq!(record["grade"], if with_pods { "disruptive" } else { "safe" });
        assert_eq!(
            record["steps"][0]
                .as_str()
                .unwrap()
                .starts_with("restart container kube-flannel"),
            !flanneld_restarted
        );
        if !with_pods {
            lab.create(&web);
        }
        until("pods ping across nodes", || {
            lab.running("web").len() == 2 && lab.pings("web", "peer") && lab.pings("peer", "web")
        });
        until("the findings clear", || node.quiet());
        assert_eq!(node.history().len(), round, "{:#?}", node.history());
    }
}

#[test]
fn a_rejoin_with_an_empty_bridge_is_healed_by_the_safe_level() {
    rejoin_in_both_forms(false);
}

#[test]
fn a_rejoin_with_pods_on_the_bridge_waits_for_leave_to_disrupt() {
    rejoin_in_both_forms(true);
}

/// Takes every free address, as host-local would have for sandboxes that a reboot swept away.
fn leak_leases(node: &Node) {
    let script = format!(
        "cd /var/lib/cni/networks/cbr0; exec 9<lock; flock 9
         for n in {{2..254}}; do [ -e {0}.$n ] || printf '%064x\\r\\neth0' $n >{0}.$n; done; touch -d '1 hour ago' 10.*",
        node.subnet()
    );
    node.sh(&script);
}

#[test]
fn leaked_leases_are_freed_under_churn_and_no_address_is_held_twice() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    let steady = lab.start(&pod("steady", "n1", ""));
    leak_leases(&node);
    lab.create(&deployment(&pod("churn", "n1", ""), 4));
    until("pods fail with the real error", || {
        lab.get("/api/v1/namespaces/default/events")
            .to_string()
            .contains("no IP addresses available in range set")
    });
    let findings = node.check();
    findings.fails("network.ip-leases", &["252 leases", "0 of 253"]);
    assert_eq!(
        findings.fails("capacity.addresses", &[])["caused_by"],
        "network.ip-leases"
    );

    node.allow("network.ip-leases", false);
    let held = "for ns in /run/netns/*; do nsenter --net=$ns ip -o -4 address show eth0 2>/dev/null; done | awk '{print $4}' | sort | uniq -d";
    for round in 1..=4 {
        until("the leases are freed", || {
            // On a busy machine, deleting each pod as it starts would never let two of them run.
            let running = lab.running("churn");
            let pods_start = running.len() >= 2;
            if pods_start {
                let name = running[0]["metadata"]["name"].as_str().unwrap();
                lab.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
            }
            assert_eq!(node.sh(held), "");
            let history = node.history();
            let repaired = history.iter().filter(|record| record["outcome"] == "repaired");
            pods_start && repaired.count() >= round
        });
        if round < 4 {
            leak_leases(&node);
        }
    }
    until("all pods run and nothing is leaked", || {
        lab.running("churn").len() == 4 && node.metric(r#"nodetend_pod_addresses{state="leaked"}"#) == Some(0.0)
    });
    assert_eq!(node.sh(held), "");
    for pod in lab.running("churn").iter().chain([&steady]) {
        assert!(
            node.file(&format!(
                "/var/lib/cni/networks/cbr0/{}",
                pod["status"]["podIP"].as_str().unwrap()
            ))
            .exists()
        );
    }
}

const SAMPLE_CONFIG: &str = r#"{"cniVersion": "0.4.0", "name": "containerd-net", "plugins": [{"type": "bridge", "bridge": "cni0",
    "isGateway": true, "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]]}}]}"#;

/// The command that makes a fault, the check that finds it, a part of the finding, and whether it cuts the nodes apart.
const FAULTS: [(&str, &str, &str, bool); 5] = [
    (
        "ip link set flannel.1 address 02:00:00:00:00:01",
        "network.vtep-mac",
        "MACAddressPolicy=none",
        true,
    ),
    (
        "cp /root/hardening /etc/sysctl.d/60-hardening.conf; sysctl -w net.ipv4.ip_forward=0",
        "network.forwarding",
        "/etc/sysctl.d/60-hardening.conf",
        true,
    ),
    (
        "ip link set flannel.1 down; ip link set flannel.1 up",
        "network.peer-routes",
        "the route to",
        true,
    ),
    (
        "cp /root/sample /etc/cni/net.d/10-containerd-net.conflist",
        "network.cni-config",
        "wins over /etc/cni/net.d/10-flannel.conflist",
        false,
    ),
    (
        "ip link delete cni0",
        "network.pod-address",
        "not attached to cni0",
        true,
    ),
];

#[test]
fn each_fault_of_the_overlay_is_found_and_repaired() {
    let lab = Lab::with_nodes(2, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    lab.start(&deployment(&pod("web", "n1", ""), 1));
    lab.start(&pod("peer", "n2", ""));

    each_fault_is_repaired(&node);
    a_lowered_mtu_is_only_reported(&node);
    a_flanneld_that_would_not_come_back_is_left_running(&node);
    a_missing_flanneld_is_named(&node);
    the_printed_fixes_remove_what_a_reset_leaves(&node);
}

fn each_fault_is_repaired(node: &Node) {
    let lab = node.lab;
    node.write("/root/hardening", "\u{feff}# CIS\r\nnet.ipv4.ip_forward = 0\r\n");
    node.write("/root/sample", SAMPLE_CONFIG);
    for (round, (fault, check, evidence, cuts_traffic)) in FAULTS.into_iter().enumerate() {
        until("the nodes reach each other", || {
            lab.pings("peer", "web") && node.quiet()
        });
        node.allow("none", false);
        node.sh(fault);
        assert!(!cuts_traffic || !lab.pings("peer", "web"), "{fault} broke nothing");
        until(check, || {
            node.reported().first().is_some_and(|finding| finding["check"] == check)
        });
        assert!(
            node.check().of(check).to_string().contains(evidence),
            "{:#}",
            node.check().of(check)
        );
        node.allow(check, check == "network.pod-address");
        node.repair(round + 1, "repaired");
        if check == "network.forwarding" {
            // The repair leaves the operator's file alone, so the next boot would bring the fault back.
            node.check().fails("kubelet.next-start", &[evidence]);
            node.sh(&format!("rm {evidence}"));
        }
    }
    until("the nodes reach each other", || {
        lab.pings("peer", "web") && node.quiet()
    });
    assert!(
        node.file("/etc/cni/net.d/10-containerd-net.conflist.nodetend-disabled")
            .exists()
    );
}

fn a_lowered_mtu_is_only_reported(node: &Node) {
    node.sh("ip link set eth0 mtu 1446");
    let findings = node.check();
    let mtu = findings.fails("network.mtu", &["pods have MTU 1450"]);
    assert!(mtu["evidence"]["right_mtu"] == 1396 && mtu["repair"].is_null());
    node.sh("ip link set eth0 mtu 1500");
}

fn a_flanneld_that_would_not_come_back_is_left_running(node: &Node) {
    node.allow("none", false);
    node.sh("chmod -x /opt/bin/flanneld");
    node.lab
        .sh("kubectl annotate node n1 flannel.alpha.coreos.com/backend-type-");
    node.allow("network", false);
    node.withheld("/opt/bin/flanneld is not executable");
    assert!(node.succeeds("pgrep -x flanneld"));
    assert_eq!(node.history().len(), FAULTS.len());
    node.allow("none", false);
}

fn a_missing_flanneld_is_named(node: &Node) {
    node.lab
        .sh("kubectl -n kube-flannel delete daemonset kube-flannel-ds --cascade=foreground");
    node.sh("mv /run/flannel/subnet.env /root");
    assert!(node.check().fails("network.subnet-env", &["no flannel pod is bound"])["repair"].is_null());
}

fn the_printed_fixes_remove_what_a_reset_leaves(node: &Node) {
    node.sh("mv /root/subnet.env /run/flannel; systemctl stop kubelet; rm /etc/kubernetes/kubelet.conf /etc/kubernetes/kubelet-config.yaml; systemctl start kubelet");
    let findings = node.check();
    assert_eq!(findings.with_status("fail"), ["network.leftovers"]);
    findings.fails(
        "network.leftovers",
        &[
            "cni0 still has",
            "flannel.1 still has",
            "subnet.env still has",
            "nothing will free",
        ],
    );
    for finding in findings.of("network.leftovers")["findings"].as_array().unwrap() {
        for fix in finding["fix"].as_array().unwrap() {
            node.sh(fix.as_str().unwrap());
        }
    }
    assert_eq!(node.check().of("network.leftovers")["findings"], json!([]));
}
