//! `nodetend fleet` against the real API server, with Node objects as large as real ones.

use nodetend_lab::{Lab, cache};
use serde_json::{Value, json};

use crate::{median_and_peak, timed};

/// As many as a kubelet lists.
pub fn images() -> Vec<Value> {
    let image = |n: usize| json!({"names": [format!("registry.test/team/app-{n}@sha256:{n:064}"), format!("registry.test/team/app-{n}:1")], "sizeBytes": 1 << 27});
    (0..50).map(image).collect()
}

fn node(index: usize, now: &str) -> Value {
    let kinds = [
        "Ready",
        "DiskPressure",
        "MemoryPressure",
        "PIDPressure",
        "NodetendNetworkProblem",
        "NodetendKubeletProblem",
        "NodetendDiskProblem",
    ];
    let conditions = kinds.map(|kind| json!({"type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "lastHeartbeatTime": now, "message": "x".repeat(40)}));
    let finding = json!({"check": "disk.pressure", "severity": "warning", "subject": "/", "summary": "x".repeat(200)});
    let report = json!({"schema": 1, "heartbeat": 360, "findings": if index.is_multiple_of(10) { vec![finding] } else { Vec::new() }});
    json!({"metadata": {"name": format!("node-{index}"), "annotations": {"nodetend.io/report": report.to_string()}},
           "status": {"conditions": conditions, "images": images(), "nodeInfo": {"kubeletVersion": "v1.34.3"}}})
}

pub fn run() {
    let lab = Lab::bare(&[]);
    lab.run(&["stop", "controller"]);
    lab.run(&["stop", "scheduler"]);
    let now = lab.sh("date -u +%FT%TZ");
    let cache = cache();
    for (from, to) in [(0, 500), (500, 5000)] {
        (from..to).for_each(|index| {
            drop(
                lab.request("POST", "/api/v1/nodes", &node(index, &now))
                    .expect("creating a Node"),
            );
        });
        assert_eq!(lab.fleet("")["agents"], to);
        let (time, memory) = median_and_peak(&lab.sh(&timed(
            // Without a PATH it finds no kubectl, whose memory would count as its own.
            &format!("PATH= {}/servers/usr/bin/time", cache.display()),
            &format!("{}/agent/nodetend fleet", cache.display()),
            5,
        )));
        println!("{to} Nodes: {time:.0} ms, {memory:.1} MiB");
    }
}
