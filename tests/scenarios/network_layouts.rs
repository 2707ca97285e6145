//! Pod networks other than the lab's usual one: silent while healthy, and understood after a rejoin.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, pod, until};
use serde_json::{Value, json};

/// With production waits and every repair allowed, from before the nodes boot.
fn stays_silent(cluster_cidr: &str, backend: &Value) -> Lab {
    let lab = Lab::bare(&[("LAB_CLUSTER_CIDR", cluster_cidr)]);
    lab.apply_manifests(
        "timing: {sourceDeadline: 10s, retry: 2s}\npolicies: {all: {repair: [all], allowDisruption: true}}",
        Deployment::WithDrain,
    );
    let nodes = [1, 2].map(|number| lab.boot(number, &[("LAB_KUBELET_ARGS", "--node-labels=nodetend.io/policy=all")]));
    until("the agents run before the pod network does", || {
        nodes.iter().all(|node| !node.metrics().is_empty())
    });
    lab.install_flannel_for(cluster_cidr, backend);
    nodes[0].sh("ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link add mine type vxlan id 7 dev eth0 dstport 4789");
    lab.start(&pod("peer", "n2", ""));
    for _ in 0..3 {
        lab.start(&deployment(&pod("web", "n1", ""), 8));
        until("pods ping across nodes", || lab.pings("web", "peer"));
        lab.stop("web");
    }
    until("every check has a verdict", || nodes.iter().all(Node::quiet));
    let events = lab.list("/api/v1/namespaces/default/events?fieldSelector=source%3Dnodetend");
    assert!(events.is_empty(), "{events:#?}");
    assert!(
        nodes
            .iter()
            .all(|node| node.reported().is_empty() && node.history().is_empty())
    );
    assert!(nodes[0].checks_with("pass").contains(&"network.peer-routes".to_owned()));
    lab
}

#[test]
fn boot_join_and_churn_raise_nothing_on_dual_stack_with_ipv6_first() {
    stays_silent("fd00:10:244::/56,10.244.0.0/16", &json!({"Type": "vxlan"}));
}

#[test]
#[ignore = "long suite"]
fn boot_join_and_churn_raise_nothing_on_dual_stack_with_another_vni() {
    stays_silent("10.244.0.0/16,fd00:10:244::/56", &json!({"Type": "vxlan", "VNI": 4096}));
}

#[test]
#[ignore = "long suite"]
fn boot_join_and_churn_raise_nothing_on_ipv6_alone() {
    stays_silent("fd00:10:244::/56", &json!({"Type": "vxlan"}));
}

#[test]
#[ignore = "long suite"]
fn boot_join_and_churn_raise_nothing_on_host_gw() {
    let lab = stays_silent("10.244.0.0/16", &json!({"Type": "host-gw"}));

    // Nor does a lost route, which this backend restores by itself.
    let node = lab.node(1);
    let peers_subnet = format!("{}.0/24", lab.node(2).subnet());
    node.sh(&format!("ip route delete {peers_subnet}"));
    until("flanneld has restored the route", || {
        node.sh("ip route").contains(&peers_subnet) && node.quiet()
    });
    assert_eq!(node.events("NetworkPeerRoutes"), [""; 0]);
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);
}

/// The real CNI plugins, with the configs that these networks write. Their daemons are not there.
#[test]
#[ignore = "long suite"]
fn host_local_layouts_are_silent_until_a_rendered_range_goes_stale() {
    let lab = Lab::bare(&[]);
    let node = lab.boot(1, &[]);
    lab.deploy(QUICK, Deployment::WithDrain);
    node.allow("all", true);
    let own = format!("{}.0/24", node.subnet());
    let layouts = [
        (
            "mine",
            json!({"type": "bridge", "bridge": "br-pods", "isGateway": true}),
            "172.30.0.0/24",
        ),
        ("mine", json!({"type": "ptp"}), "172.31.0.0/24"),
        (
            "kubenet",
            json!({"type": "bridge", "bridge": "cbr0", "isGateway": true}),
            &own,
        ),
        (
            "mynet",
            json!({"type": "bridge", "bridge": "kube-bridge", "isDefaultGateway": true}),
            &own,
        ),
        ("kindnet", json!({"type": "ptp"}), &own),
    ];
    for (name, mut plugin, subnet) in layouts {
        plugin["ipam"] = json!({"type": "host-local", "ranges": [[{"subnet": subnet}]]});
        node.write(
            "/etc/cni/net.d/new",
            json!({"cniVersion": "0.3.1", "name": name, "plugins": [plugin]}).to_string(),
        );
        node.sh("cd /etc/cni/net.d; mv new 10-net.conflist");
        let address = lab.start(&deployment(&pod("web", "n1", ""), 3))["status"]["podIP"].to_string();
        assert!(address.contains(subnet.trim_end_matches("0/24")), "{name}: {address}");
        until(name, || {
            let findings = node.check();
            findings.with_status("fail").is_empty() && findings.with_status("unknown").is_empty() && node.quiet()
        });
        assert_eq!(node.check().of("network.pod-address")["status"], "pass");
        lab.stop("web");
        node.sh("for bridge in $(ip -br link show type bridge | cut -d' ' -f1); do ip link delete $bridge; done");
    }
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);
    node.rejoin();
    node.check().fails(
        "network.cni-config",
        &[&format!("hands out {own}, but this Node's podCIDR is")],
    );
}

#[test]
#[ignore = "long suite"]
fn a_dual_stack_rejoin_under_a_flanneld_unit_is_healed_in_both_families() {
    const RANGES: &str = "10.244.0.0/16,fd00:10:244::/56";
    let lab = Lab::bare(&[("LAB_CLUSTER_CIDR", RANGES)]);
    let nodes = [1, 2].map(|number| lab.boot(number, &[]));
    let network = json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true}}]});
    for node in &nodes {
        node.write("/etc/cni/net.d/10-flannel.conflist", network.to_string());
        node.start_flanneld_unit(RANGES);
    }
    lab.deploy(QUICK, Deployment::WithDrain);
    lab.start(&pod("peer", "n2", ""));
    assert_eq!(
        lab.start(&deployment(&pod("web", "n1", ""), 1))["status"]["podIPs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    until("pods ping across nodes", || {
        lab.pings("web", "peer") && nodes.iter().all(Node::quiet)
    });

    let node = &nodes[0];
    node.rejoin();
    node.allow("network", true);
    let steps = node.repair(1, "repaired")["steps"].to_string();
    for step in [
        "restart flanneld.service",
        "remove 10.244.0.1/24 from cni0",
        "remove fd00:10:244::1/64 from cni0",
    ] {
        assert!(steps.contains(step), "{steps}");
    }
    until("pods ping across nodes again", || {
        lab.pings("web", "peer") && lab.pings("peer", "web") && node.quiet()
    });

    a_wrong_mac_in_one_family_is_left_to_the_printed_fix(node);
    the_restart_waits_for_what_flanneld_needs(node);
}

/// A plain restart would make the Node agree with its device, and leave the peers sending to the old MAC.
fn a_wrong_mac_in_one_family_is_left_to_the_printed_fix(node: &Node) {
    let lab = node.lab;
    let repairs = node.history().len();
    node.sh("ip link set flannel.1 address 02:00:00:00:00:01");
    assert!(!lab.pings("peer", "web"));
    node.withheld("peers overlook");
    assert_eq!(node.history().len(), repairs);

    node.allow("none", false);
    let findings = node.check();
    let fix = &findings.fails("network.vtep-mac", &[])["fix"];
    lab.sh(fix[0].as_str().unwrap());
    node.sh(fix[1].as_str().unwrap());
    until("the peer has learnt the new MAC", || {
        lab.pings("peer", "web") && node.quiet()
    });
}

fn the_restart_waits_for_what_flanneld_needs(node: &Node) {
    let repairs = node.history().len();
    node.sh("ip -6 route delete default");
    node.lab
        .sh("kubectl annotate node n1 flannel.alpha.coreos.com/backend-type-");
    node.allow("network", false);
    node.withheld("no IPv6 default route");

    node.sh("rm /etc/kube-flannel/net-conf.json");
    node.withheld("net-conf.json, which flanneld needs to start, is gone");
    assert_eq!(node.history().len(), repairs);

    // Rightly so.
    node.sh("systemctl restart flanneld");
    until("flanneld has failed", || node.succeeds("systemctl is-failed flanneld"));
}
