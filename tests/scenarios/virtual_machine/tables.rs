//! The kernel's tables of connections and of neighbours. Their limits hold for a whole kernel, so only this node can have others.

use nodetend_lab::{Deployment, Lab, Node, slow_down};
use serde_json::json;

use super::{CONFIG, wait_healthy, wait_named};

const CONNECTIONS: &str = "net.netfilter.nf_conntrack_max";
const NEIGHBOURS: &str = "net.ipv4.neigh.default.gc_thresh3";

#[test]
#[ignore = "long suite"]
fn full_kernel_tables_are_named_and_their_limits_raised() {
    slow_down();
    let lab = Lab::bare(&[]);
    let config = format!("{CONFIG}limits: {{coolDown: 0s}}");
    lab.apply_manifests(&config, Deployment::Plain);
    lab.install_flannel(&[]);
    let node = lab.boot(1, &[("LAB_WORLD", "vm"), ("LAB_DISK", "2G")]);
    node.write("/etc/nodetend.yaml", &config);
    wait_healthy(&node);

    node.sh(&format!(
        "sysctl -w net.netfilter.nf_conntrack_buckets=512 {CONNECTIONS}=1024 net.netfilter.nf_conntrack_udp_timeout=900
         for port in {{20000..21200}}; do echo >/dev/udp/192.168.77.1/$port || :; done"
    ));
    is_named_and_doubled(&node, "network.conntrack", CONNECTIONS, 1);

    // As flannel's entries for its peers, these do not count.
    node.sh(&format!(
        "sysctl -w {NEIGHBOURS}=200; ip link add spare up type veth; ip link set veth0 up
         for host in {{1..250}}; do echo neighbour add 172.30.0.$host lladdr 02:00:00:00:00:01 dev spare nud permanent; done | ip -batch -"
    ));
    assert_eq!(node.check().of("network.neighbours")["status"], "pass");
    node.sh(
        "sysctl -w net.ipv4.neigh.spare.base_reachable_time_ms=3600000
         for host in {1..185}; do echo neighbour add 172.30.1.$host lladdr 02:00:00:00:00:01 dev spare nud reachable; done | ip -batch -",
    );
    is_named_and_doubled(&node, "network.neighbours", NEIGHBOURS, 2);
}

fn limit(node: &Node, key: &str) -> u32 {
    node.sh(&format!("sysctl -n {key}")).parse().unwrap()
}

/// The repair is the journal's record number `count`.
#[track_caller]
fn is_named_and_doubled(node: &Node, check: &str, key: &str, count: usize) {
    let before = limit(node, key);
    wait_named(
        node,
        check,
        "NodetendNetworkProblem",
        &[&format!("of {before} entries")],
    );
    assert_eq!(limit(node, key), before);
    let exported = node.metric(&format!("nodetend_kernel_table_limit{{sysctl=\"{key}\"}}"));
    assert_eq!(exported, Some(before.into()));
    node.allow(check, false);
    node.repair(count, "repaired");
    assert_eq!(limit(node, key), 2 * before);
    wait_healthy(node);
    node.set("annotations", &json!({"nodetend.io/repair": null}));
}
