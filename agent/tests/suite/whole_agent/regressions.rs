//! The final verification compares what worked before a repair with what works after it.

use std::rc::Weak;

use nodetend::model::{Flow, IpFamily, Pod, Status};

use super::*;
use crate::traffic::reachability::with_flows;

type Mutation = fn(&mut Case);

/// Starts a forwarding repair whose first change also applies `side_effect` to the node.
fn start_repair(server: &Shared, side_effect: Mutation) -> TestNode {
    let mut node = TestNode::join(server, "n1", Case::healthy());
    node.set_forwarding("0");
    let machine: Weak<Machine> = Rc::downgrade(&node.machine);
    *node.machine.after_change.borrow_mut() = Box::new(move || {
        let machine = machine.upgrade().unwrap();
        if machine.changes.borrow().len() == 1 {
            side_effect(&mut machine.case.borrow_mut());
        }
    });
    node.annotate(keys::REPAIR, FORWARDING);
    node.start(false);
    node
}

fn delete_default_route(case: &mut Case) {
    case.network().routes.retain(|route| route.to.prefix_len() > 0);
}

fn disable_loopback(case: &mut Case) {
    case.link("lo").up = false;
}

fn find_workload(case: &mut Case) -> Pod {
    case.pods().iter().find(|pod| !pod.host_network).unwrap().clone()
}

fn stop_sandbox(case: &mut Case) {
    let pod = find_workload(case);
    case.runtime().sandboxes.retain(|sandbox| sandbox.pod != pod.id);
}

/// Replaces the `status` of the pod that `find_workload` returns.
fn set_workload_status(server: &Shared, status: Value) {
    let mut object = pod_object(&find_workload(&mut Case::healthy()), "n1");
    object["status"] = status;
    lock(server).put(Kind::Pod, object);
}

#[track_caller]
fn assert_rolled_back(node: &TestNode, expected_note: &str) {
    assert_eq!(node.outcomes(), [Some(Outcome::RolledBack)]);
    assert_has(&node.history()[0].notes.join("\n"), expected_note);
    assert_eq!(node.changes()[1], "set net.ipv4.ip_forward to 0");
}

#[tokio::test(start_paused = true)]
async fn a_persistent_regression_rolls_back_and_halts_the_fleet() {
    let cases: [(Mutation, &str); 3] = [
        (delete_default_route, "the IPv4 default route existed before the repair"),
        (disable_loopback, "network.uplink passed before the repair"),
        (stop_sandbox, "ran before the repair, and now has no ready sandbox"),
    ];
    for (side_effect, expected_note) in cases {
        with_api(async |server| {
            let node = start_repair(server, side_effect);
            minutes(8).await;
            assert_rolled_back(&node, expected_note);
            assert!(lease(server, "halt-network.forwarding").halts().is_some());
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_default_route_rolls_back_while_the_api_is_unreachable() {
    with_api(async |server| {
        let node = start_repair(server, delete_default_route);
        seconds(15).await;
        assert_eq!(node.changes().len(), 1);
        lock(server).stop();
        minutes(2).await;
        assert_rolled_back(&node, "default route");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_running_pod_that_the_kubelet_rejects_is_a_regression() {
    with_api(async |server| {
        let node = start_repair(server, |_| {});
        seconds(15).await;
        set_workload_status(server, json!({"phase": "Failed", "reason": "OutOfcpu"}));
        minutes(8).await;
        assert_rolled_back(&node, "the kubelet has rejected it with OutOfcpu");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_baseline_survives_a_kill_and_is_cleared_with_the_outcome() {
    with_api(async |server| {
        let mut node = start_repair(server, disable_loopback);
        seconds(30).await;
        node.kill().await;
        let baseline = node.history().remove(0).admitted.unwrap().baseline;
        assert_eq!(baseline.default_routes, [IpFamily::Ipv4]);
        node.start(false);
        minutes(8).await;
        assert_rolled_back(&node, "lo is down");
        assert!(node.history().remove(0).admitted.unwrap().baseline.is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_transient_regression_only_delays_the_verdict() {
    with_api(async |server| {
        let node = start_repair(server, disable_loopback);
        minutes(3).await;
        assert_eq!(node.outcomes(), [None]);
        node.machine.case.borrow_mut().link("lo").up = true;
        seconds(5).await;
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_completes_fails_or_is_evicted_is_no_regression() {
    let statuses = [
        Some(json!({"phase": "Succeeded"})),
        Some(json!({"phase": "Failed"})),
        Some(json!({"phase": "Failed", "reason": "Evicted"})),
        None,
    ];
    for status in statuses {
        with_api(async |server| {
            let node = start_repair(server, stop_sandbox);
            seconds(15).await;
            match status {
                Some(status) => set_workload_status(server, status),
                None => lock(server).delete(Kind::Pod, &find_workload(&mut Case::healthy()).id.name),
            }
            minutes(2).await;
            assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn crashed_containers_and_a_full_disk_are_no_regression() {
    with_api(async |server| {
        let node = start_repair(server, |case| {
            let pod = find_workload(case);
            let runtime = case.runtime();
            let sandbox = runtime.sandboxes.iter().find(|sandbox| sandbox.pod == pod.id).unwrap();
            for container in &mut runtime.containers {
                container.running &= container.sandbox != sandbox.id;
            }
            case.disk().available.bytes = 0;
        });
        minutes(2).await;
        assert_eq!(node.machine.case.borrow().status("disk.pressure"), Status::Fail);
        assert_eq!(node.outcomes(), [Some(Outcome::Repaired)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lost_peers_are_a_regression_only_if_all_are_lost() {
    let cases = [
        ([Flow::Silent, Flow::Silent, Flow::Flows], Outcome::Repaired),
        ([Flow::Silent; 3], Outcome::RolledBack),
    ];
    for (flows, expected_outcome) in cases {
        with_api(async |server| {
            let node = start_repair(server, |_| {});
            node.machine.case.borrow_mut().0.paths = with_flows(&[Flow::Flows; 3]).0.paths;
            seconds(15).await;
            node.machine.case.borrow_mut().0.paths = with_flows(&flows).0.paths;
            assert_eq!(node.machine.case.borrow().status("network.reachability"), Status::Fail);
            minutes(8).await;
            assert_eq!(node.outcomes(), [Some(expected_outcome)]);
        })
        .await;
    }
}
