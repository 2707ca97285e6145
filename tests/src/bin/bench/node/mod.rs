//! The agent as deployed, with its default config, on a node with 110 pods and beside its peers.

mod cost;
mod latency;
mod programs;

use std::thread::sleep;
use std::time::Duration;

use nodetend_lab::{Deployment, Lab, NAME_SERVER, Node, cache, deployment, http_get, pod, until, until_within};
use programs::Program;

use crate::{measure, milliseconds, percentile};

/// Beside flanneld and the agent.
const PODS: usize = 108;

/// Timing the same fault over and over would count as flapping.
const CONFIG: &str = "timing: {flapPeriod: 0s}";
const WITHOUT_PROBES: &str = "checks: {disabled: [network.reachability, network.services, network.dns]}";

fn image_kib() -> u64 {
    let blobs = std::fs::read_dir(cache().join("agent/image/blobs/sha256")).expect("the image");
    let sizes = blobs.flatten().flat_map(|blob| blob.metadata()).map(|blob| blob.len());
    sizes.sum::<u64>() >> 10
}

/// With three peers and a name server, every probe is sent.
fn full_node() -> Lab {
    let kubelet_config = format!("maxPods: 250\nclusterDNS: [{NAME_SERVER}]\nclusterDomain: cluster.local");
    let lab = Lab::with_nodes(4, &[("LAB_KUBELET_CONFIG", &kubelet_config), ("LAB_DISK", "16G")]);
    lab.serve_dns();
    lab.deploy(CONFIG, Deployment::Plain);
    lab.create(&deployment(&pod("web", "n1", ""), PODS));
    until_within(600, "110 pods run", || {
        sleep(Duration::from_secs(3));
        lab.running("web").len() == PODS
    });
    lab
}

fn time_check(node: &Node, what: &str, config: &str) {
    node.write("/etc/check.yaml", config);
    // A peer's kernel refuses one UDP probe a second, and a `check` that comes sooner waits for that.
    let rested_check = |_| {
        sleep(Duration::from_secs(1));
        measure(node, "/lab/agent/nodetend check --config /etc/check.yaml", 1).0
    };
    let mut times: Vec<_> = (0..15).map(rested_check).collect();
    println!("nodetend check, {what}: {:.0} ms", percentile(&mut times, 50));
}

fn time_metrics(program: &Program) {
    let scrape = |_| milliseconds(|| drop(http_get(&program.address, "/metrics").expect("metrics")));
    let mut times: Vec<_> = (0..100).map(scrape).collect();
    println!(
        "{} /metrics: median {:.2} ms, p99 {:.2} ms",
        program.name,
        percentile(&mut times, 50),
        percentile(&mut times, 99)
    );
}

pub fn run() {
    println!("image, compressed: {} KiB", image_kib());
    let lab = full_node();
    let node = lab.node(1);
    let mut programs = programs::start(&node);
    until("the node is quiet", || node.quiet());

    programs.push(programs::second_agent(&node, WITHOUT_PROBES));
    cost::at_rest(&lab, &node, &programs);
    let second_agent = programs.pop().expect("the second agent");
    node.sh(&format!("systemctl stop {}", second_agent.name));

    time_check(&node, "with probes", "");
    time_check(&node, "without probes", WITHOUT_PROBES);
    programs.iter().for_each(time_metrics);
    cost::report(&node, &programs, "through those faults", || {
        latency::run(&node, programs::has_detector());
    });
    cost::under_churn(&lab, &node, &programs);
}
