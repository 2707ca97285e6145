//! The CPU, memory and API requests of each program.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nodetend_lab::{Lab, Node, http_get, pod};
use serde_json::Value;

use super::programs::Program;
use crate::{cpu, memory};

/// Longer than a heartbeat, and than every source's period but the rarest.
const REST: Duration = Duration::from_mins(6);
const CHURN: Duration = Duration::from_mins(1);
const SCRAPE: Duration = Duration::from_secs(30);
const BETWEEN_PODS: Duration = Duration::from_millis(200);
/// That start, run or stop at one time.
const MOST_PASSING_PODS: usize = 8;

pub fn report(node: &Node, programs: &[Program], state: &str, work: impl FnOnce()) {
    let before: Vec<_> = programs.iter().map(|program| cpu(node, &program.pid)).collect();
    let began = Instant::now();
    work();
    let seconds = began.elapsed().as_secs_f64();
    for (program, before) in programs.iter().zip(before) {
        println!(
            "{} {state}: {:.2} millicores, {:.1} MiB",
            program.name,
            (cpu(node, &program.pid) - before) / seconds / 1e6,
            memory(node, &program.pid, "VmRSS")
        );
    }
}

/// What the DaemonSet's agent on n1 has asked for.
fn requests(audit_log: &str) -> Vec<String> {
    let entries = audit_log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries
        .filter(|entry| entry["user"]["extra"].to_string().contains("n1"))
        .map(|entry| format!("{} {}", entry["verb"], entry["requestURI"]))
        .collect()
}

pub fn at_rest(lab: &Lab, node: &Node, programs: &[Program]) {
    // What follows a start or a fault is over by then.
    sleep(Duration::from_secs(35));
    let audit_log = || std::fs::read_to_string(lab.file("audit.log")).expect("the audit log");
    let known = audit_log().len();
    report(node, programs, "at rest, scraped every 30 s", || {
        for _ in 0..REST.as_secs() / SCRAPE.as_secs() {
            sleep(SCRAPE);
            for program in programs {
                http_get(&program.address, "/metrics").expect("metrics");
            }
        }
    });
    println!(
        "API requests in {} s: {:#?}",
        REST.as_secs(),
        requests(&audit_log()[known..])
    );
}

/// Five pods a second come and go. As many of them run as the machine can start and stop, and the kubelet refuses the rest.
///
/// Otherwise they would pile up on a slow machine, and the agent would be busy with a full node and a disk that fills.
pub fn under_churn(lab: &Lab, node: &Node, programs: &[Program]) {
    let (mut created, mut ran) = (0_u32, 0);
    report(node, programs, "while pods come and go", || {
        let began = Instant::now();
        while began.elapsed() < CHURN {
            let real_ones = lab.pods("passing");
            ran += delete_those_in(lab, &real_ones, "Running");
            delete_those_in(lab, &lab.pods("refused"), "Failed");
            let mut passing = if real_ones.len() < MOST_PASSING_PODS {
                pod("passing", "n1", "")
            } else {
                pod("refused", "another-node", "")
            };
            passing["metadata"]["name"] = format!("passing-{created}").into();
            passing["spec"]["nodeName"] = "n1".into();
            lab.create(&passing);
            created += 1;
            sleep((BETWEEN_PODS * created).saturating_sub(began.elapsed()));
        }
    });
    println!(
        "in {} s, {created} pods were created and {ran} of them ran",
        CHURN.as_secs()
    );
}

/// Returns how many that were.
fn delete_those_in(lab: &Lab, pods: &[Value], phase: &str) -> usize {
    let is_due = |pod: &&Value| pod["status"]["phase"] == phase && pod["metadata"]["deletionTimestamp"].is_null();
    let due: Vec<_> = pods.iter().filter(is_due).collect();
    for pod in &due {
        let name = pod["metadata"]["name"].as_str().expect("a name");
        lab.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
    }
    due.len()
}
