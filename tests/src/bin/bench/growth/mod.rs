//! Time and memory as one input at a time grows to ten times the usual, and the refusal past a limit.

mod pods;

use std::fmt::Write;
use std::time::Duration;

use nodetend::host::resources::census;
use nodetend::host::{Root, own_process, pod_namespaces};
use nodetend::model::Snapshot;
use nodetend_lab::{Lab, Node, pod};

use crate::{measure, milliseconds, percentile};

const CHECK: &str = "/lab/agent/nodetend check --config /etc/growth.yaml";
/// It would wait for the answers of peers and Services that this cluster lacks.
const CONFIG: &str = "checks: {disabled: [network.reachability, network.services, network.dns]}\n";

fn time_command(node: &Node, what: &str, command: &str) {
    let (time, peak) = measure(node, command, 7);
    println!("{what}: {time:.0} ms, {peak:.1} MiB");
}

fn time_refusal(node: &Node, what: &str, command: &str, word: &str) {
    time_command(node, what, command);
    println!("  {}", node.sh(&format!("{command} 2>&1 | grep -m 1 -A 1 '{word}'")));
}

/// For what a node in namespaces skips, or cannot have enough of. The memory is what the call adds to this process.
fn time_call(what: &str, call: impl Fn() -> usize) {
    let kib = |field: &str| {
        let status = std::fs::read_to_string("/proc/self/status").expect("the status");
        nodetend::parse::resources::field(&status, field).expect("its memory")
    };
    own_process::release_free_pages();
    std::fs::write("/proc/self/clear_refs", "5").expect("resetting the peak");
    let before = kib("RssAnon:");
    let files = kib("RssFile:");
    let mut found = 0;
    let mut times: Vec<_> = (0..7).map(|_| milliseconds(|| found = call())).collect();
    let added = kib("VmHWM:").saturating_sub(before + files.max(kib("RssFile:")));
    println!(
        "{what}: {:.0} ms, {added} KiB more; found {found}",
        percentile(&mut times, 50)
    );
}

fn firewall_rules(node: &Node) {
    let load = |count: u32| {
        let rule = r"-A MANY -d 10.96.%d.%d/32 -p tcp -m comment --comment a-service -m tcp --dport 80 -j REJECT\n";
        node.sh(&format!(
            "{{ printf '*filter\\n:MANY - [0:0]\\n'
                for n in $(seq {count}); do printf -- '{rule}' $((n / 250)) $((n % 250 + 2)); done
                echo COMMIT; }} | iptables-restore --noflush"
        ));
    };
    load(0);
    node.sh("iptables -A FORWARD -j MANY");
    for count in [2000, 20_000] {
        load(count);
        time_command(node, &format!("{count} firewall rules"), CHECK);
    }
    load(50_000);
    time_refusal(node, "50000 firewall rules", CHECK, "cannot list");
    load(0);
}

fn mounts(node: &Node) {
    node.sh("mkdir /mnt/many; mount -t tmpfs many /mnt/many; mount --make-private /mnt/many; mkdir /mnt/many/0; mount -t tmpfs many /mnt/many/0");
    node.sh("cd /mnt/many/0; for n in {1..449}; do mkdir $n; mount -t tmpfs many $n; done");
    time_command(node, "450 mounts", CHECK);
    node.sh("cd /mnt/many; for n in {1..9}; do mkdir $n; mount --rbind 0 $n; done");
    time_command(node, "4500 mounts", CHECK);
    node.sh("umount --lazy /mnt/many");
}

fn custom_checks(node: &Node) {
    let configure = |count: u32| {
        let mut config = format!("{CONFIG}custom:\n");
        for number in 0..count {
            writeln!(config, "  check-{number}: {{run: [/usr/bin/true]}}").expect("writing to a string");
        }
        node.write("/etc/growth.yaml", config);
    };
    for count in [6, 60] {
        configure(count);
        time_command(node, &format!("{count} custom checks"), CHECK);
    }
    configure(600);
    time_refusal(node, "600 custom checks", CHECK, "64");
    node.write("/etc/growth.yaml", CONFIG);
}

fn many_pods(node: &Node, root: &Root) {
    let snapshot: Snapshot = serde_json::from_str(&node.nodetend("snapshot")).expect("a snapshot");
    node.sh(r"printf 'netns add many-%d\n' {1..1099} | ip -batch -");
    for count in [110, 1100] {
        let snapshot = pods::with_copies(&snapshot, count - 1).expect("every part of the pod");
        node.write("/run/many.json", serde_json::to_string(&snapshot).expect("JSON"));
        let command = "/lab/agent/nodetend check --from /run/many.json";
        time_command(node, &format!("the snapshot of {count} pods"), command);
        time_call(&format!("the checks over {count} pods"), || {
            nodetend::policy::assess(&snapshot).checks.len()
        });
        time_call(&format!("{count} pods' namespaces"), || {
            let wanted = pod_namespaces::wanted(&snapshot).expect("the pods");
            pod_namespaces::read(root, &wanted).expect("their namespaces").len()
        });
    }
}

fn processes(node: &Node, root: &Root) {
    for (added, count) in [(300, 300), (2700, 3000)] {
        let descriptors = "3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0";
        node.sh(&format!(
            "for _ in $(seq {added}); do setsid sleep 1d </dev/null &>/dev/null {descriptors} & done"
        ));
        time_call(&format!("the census of {count} processes"), || {
            let census = census::take(root, Duration::from_secs(9));
            assert_eq!(census.gap, None);
            nodetend::host::process::pids(root).len()
        });
    }
}

pub fn run() {
    own_process::keep_one_small_heap();
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.start(&pod("web", "n1", ""));
    node.write("/etc/growth.yaml", CONFIG);
    time_command(&node, "none of these", CHECK);
    firewall_rules(&node);
    mounts(&node);
    custom_checks(&node);
    let root = Root::new(&node.file("/"));
    processes(&node, &root);
    many_pods(&node, &root);
}
