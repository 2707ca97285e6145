//! Who is evicted from a full disk, by the kubelet or by a repair.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, holds, pod, until};
use serde_json::Value;

use super::{SOFT_EVICTION, empty_dir, log_dir};

fn evictions(lab: &Lab, pod: &str) -> usize {
    lab.list(&format!(
        "/api/v1/namespaces/default/events?fieldSelector=reason%3DEvicted,involvedObject.name%3D{pod}"
    ))
    .len()
}

#[test]
fn a_disk_filling_with_rotated_logs_evicts_only_where_clean_up_is_not_allowed() {
    let lab = Lab::with_nodes(2, &[]);
    let nodes = [lab.node(1), lab.node(2)];
    lab.deploy(
        &format!("{QUICK}disk: {{margin: 12%, forecastWindow: 12s}}").replace("poll: 3s", "poll: 500ms"),
        Deployment::Plain,
    );
    nodes[0].allow("disk", false);
    let pods = [
        lab.start(&pod("tended", "n1", "echo alive")),
        lab.start(&pod("untended", "n2", "")),
    ];
    for (node, pod) in nodes.iter().zip(&pods) {
        node.fill("/var/lib/unknown-data", 60);
        let rotate = format!(
            "for n in $(seq 100000 100049); do fallocate -l 10M {}/0.log.20260101-$n; sleep 0.7; done; touch /run/filled",
            log_dir(pod)
        );
        node.sh(&format!("systemd-run -q sh -c '{}'", rotate.replace('$', "$$")));
    }
    until("the kubelet evicts the untended pod", || {
        evictions(&lab, "untended") > 0 && nodes[0].file("/run/filled").exists()
    });
    holds(11, "the tended node stays clear", || !nodes[0].is("DiskPressure"));
    assert_eq!((evictions(&lab, "tended"), lab.running("tended").len()), (0, 1));
    assert!(
        nodes[0].repair(1, "repaired")["notes"][0]
            .as_str()
            .unwrap()
            .contains("MiB as measured")
    );
    // It stopped at its goal, and left the live log and what it does not understand.
    nodes[0].sh(&format!(
        "ls {0}/0.log.2026*; grep alive {0}/0.log; test -s /var/lib/unknown-data",
        log_dir(&pods[0])
    ));
    assert_ne!(nodes[1].events("DiskForecast"), [""; 0]);
}

#[test]
fn fat_empty_dirs_are_named_and_evicted_so_that_the_taint_lifts() {
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", SOFT_EVICTION)]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    let bystander = lab.start(&deployment(&pod("bystander", "n1", ""), 4));
    assert_no_eviction_for_a_host_file(&node, &bystander);
    fat_empty_dir_is_diagnosed_and_evicted(&node);
    assert!(
        lab.running("bystander")
            .iter()
            .any(|pod| pod["metadata"]["uid"] == bystander["metadata"]["uid"])
    );

    node.allow("none", false);
    for (pod, percent_free) in lab.running("bystander").iter().zip([70, 50, 30, 10]) {
        node.fill(&format!("{}/cache", empty_dir(pod)), percent_free);
    }
    until("the plan evicts two pods", || {
        node.reported().iter().any(|finding| {
            finding["summary"]
                .as_str()
                .unwrap()
                .matches("default/bystander-")
                .count()
                == 3
        })
    });
    let uids_before: Vec<_> = lab
        .running("bystander")
        .iter()
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect();
    node.allow("disk", true);
    node.repair(2, "repaired");
    until("the pods are back", || {
        !node.tainted() && !node.cordoned() && lab.running("bystander").len() == 4
    });
    let pods = lab.running("bystander");
    assert_eq!(
        pods.iter()
            .filter(|pod| uids_before.contains(&pod["metadata"]["uid"]))
            .count(),
        2
    );
}

/// Free space is steady within the margin, and `pod` has an emptyDir of more than half the host file's size.
fn assert_no_eviction_for_a_host_file(node: &Node, pod: &Value) {
    let cache = format!("{}/cache", empty_dir(pod));
    node.sh(&format!("fallocate -l 180M {cache}"));
    node.fill("/var/lib/host-data", 41);
    node.allow("disk", true);
    node.wait_status("disk.pressure", "fail");
    holds(10, "no repair starts", || node.history().is_empty());
    let findings = node.check();
    let finding = findings.fails("disk.pressure", &["the largest use is /var/lib/host-data"]);
    assert!(finding["severity"] == "warning" && !findings.of("disk.pressure").to_string().contains("evicting"));
    node.allow("none", false);
    node.sh(&format!("rm {cache} /var/lib/host-data"));
}

/// Incident 2, under `SOFT_EVICTION`. The Deployment `fat` stays.
pub fn fat_empty_dir_is_diagnosed_and_evicted(node: &Node) {
    let lab = node.lab;
    let earlier_repairs = node.history().len();
    let fat = lab.start(&deployment(&pod("fat", "n1", ""), 1));
    node.fill(&format!("{}/cache", empty_dir(&fat)), 10);
    until("the kubelet taints the Node", || node.tainted());
    let volume = format!(
        "emptyDir scratch of pod default/{}",
        fat["metadata"]["name"].as_str().unwrap()
    );
    node.check().fails(
        "disk.pressure",
        &[
            &format!("the largest use is {volume}"),
            "loses emptyDir scratch of default/fat-",
        ],
    );
    node.allow("disk", false);
    node.withheld("does not allow disruptive repairs");
    assert_eq!(lab.running("fat")[0]["metadata"]["uid"], fat["metadata"]["uid"]);
    assert_eq!(node.history().len(), earlier_repairs);
    node.allow("disk", true);
    node.repair(earlier_repairs + 1, "repaired");
    until("the taint lifts and the pod is back", || {
        !node.tainted() && lab.running("fat").len() == 1
    });
    holds(12, "the taint stays off", || !node.tainted());
}
