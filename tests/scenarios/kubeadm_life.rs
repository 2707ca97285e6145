//! Healthy nodes of a kubeadm cluster, with every repair allowed and the default timings: nothing is raised, and nothing done.

use std::time::Duration;

use nodetend_lab::faults::NEW;
use nodetend_lab::{Deployment, Lab, Node, SLOW, deployment, holds, pod, slow_down, until_within};
use serde_json::json;

const CONFIG: &str = "policies: {all: {repair: [all], allowDisruption: true}}\n";
/// So that the permission holds from the moment that a node registers.
const PERMISSION: (&str, &str) = ("LAB_KUBELET_ARGS", "--node-labels=nodetend.io/policy=all");
/// An operator's pause between two steps, in seconds. It outlasts `timing.settle`.
const PAUSE: u64 = 35;
const YEAR: &str = "8760h";
const QUICK_WORLDS: [&str; 3] = ["debian12", "debian13", "containerd2"];

#[test]
#[ignore = "long: four nodes, and a certificate's lifetime"]
fn workers_raise_nothing_through_a_join_a_rotation_a_runtime_restart_and_a_reboot() {
    live_through(&QUICK_WORLDS, "6m");
}

#[test]
#[ignore = "long: four nodes, and an operator's pauses"]
fn an_upgrade_raises_nothing_and_is_left_to_the_operator() {
    upgrade(&QUICK_WORLDS);
}

/// Its runtime restart and its reboot are in `virtual_machine`.
#[test]
#[ignore = "long: needs `lab install-vm`"]
fn a_virtual_machine_raises_nothing_through_an_upgrade() {
    slow_down();
    upgrade(&["vm"]);
}

fn control_plane_with_agent() -> Lab {
    let lab = Lab::by_kubeadm();
    lab.node(1).set("labels", &json!({"nodetend.io/policy": "all"}));
    lab.deploy(CONFIG, Deployment::WithDrain);
    lab.serve("web", "n1");
    lab
}

fn join_workers<'a>(lab: &'a Lab, worlds: &[&str]) -> Vec<Node<'a>> {
    let mut workers = Vec::new();
    for (number, world) in (2..).zip(worlds) {
        let worker = lab.machine(number, &[("LAB_WORLD", world), PERMISSION]);
        worker.write("/etc/nodetend.yaml", CONFIG);
        worker.kubeadm_join();
        lab.create(&deployment(&pod(&client(&worker), &worker.name, ""), 1));
        workers.push(worker);
    }
    assert_work_in_silence(&workers, "the join");
    workers
}

/// The workers' first certificates last for `lifetime`.
fn live_through(worlds: &[&str], lifetime: &str) {
    let lab = control_plane_with_agent();
    lab.sign_certificates_for(lifetime);
    let workers = join_workers(&lab, worlds);

    rotate_certificates(&lab, &workers);
    assert_work_in_silence(&workers, "a rotation");

    for worker in &workers {
        worker.sh("systemctl restart containerd");
    }
    assert_work_in_silence(&workers, "a restart of the runtime");

    for worker in &workers {
        lab.run(&["reboot", &worker.number.to_string()]);
    }
    assert_work_in_silence(&workers, "a reboot");
}

fn upgrade(worlds: &[&str]) {
    let lab = control_plane_with_agent();
    let workers = join_workers(&lab, worlds);
    upgrade_control_plane(&lab.node(1));
    upgrade_workers(&workers);
    assert_work_in_silence(&workers, "the upgrade");
    assert_silent(&lab.node(1), "the upgrade");
}

/// The app whose pod runs on this worker.
fn client(worker: &Node) -> String {
    format!("client-{}", worker.name)
}

#[track_caller]
fn assert_work_in_silence(workers: &[Node], step: &str) {
    for worker in workers {
        until_within(SLOW, &format!("a pod on {} works after {step}", worker.name), || {
            worker.lab.reaches_service(&client(worker), "web")
        });
    }
    pause(workers, step);
    for worker in workers {
        assert_silent(worker, step);
    }
    eprintln!("silent after {step}");
}

/// Events last, so they show what was raised on the way.
#[track_caller]
fn assert_silent(node: &Node, step: &str) {
    until_within(SLOW, &format!("{} is quiet after {step}", node.name), || node.quiet());
    let events = node.agent_events();
    assert!(events.is_empty(), "after {step}: {events:#?}");
    let history = node.history();
    assert!(history.is_empty(), "after {step}: {history:#?}");
}

#[track_caller]
fn pause(nodes: &[Node], step: &str) {
    holds(PAUSE, &format!("no check fails after {step}"), || {
        for node in nodes {
            let failing = node.checks_with("fail");
            assert!(failing.is_empty(), "after {step}, {failing:?} on {}", node.name);
        }
        true
    });
}

fn rotate_certificates(lab: &Lab, workers: &[Node]) {
    for worker in workers {
        assert!(!worker.certificate_lasts_a_day());
    }
    lab.sign_certificates_for(YEAR);
    for worker in workers {
        wait_for_lasting_certificate(worker);
    }
}

fn wait_for_lasting_certificate(worker: &Node) {
    until_within(2 * SLOW, "the kubelet has rotated its certificate", || {
        std::thread::sleep(Duration::from_secs(3));
        worker.certificate_lasts_a_day()
    });
}

fn upgrade_control_plane(node: &Node) {
    let nodes = std::slice::from_ref(node);
    let kubelet = node.kubelet_invocation();
    node.upgrade_package("kubeadm");
    // The preflight's Job needs the real pause program, and only one version of etcd is packaged.
    node.sh(&format!(
        "kubeadm upgrade apply --yes {NEW} --etcd-upgrade=false --ignore-preflight-errors=CreateJob,SystemVerification"
    ));
    pause(nodes, "kubeadm upgrade apply");
    node.drain();
    node.upgrade_package("kubelet");
    pause(nodes, "the new kubelet's installation");
    restart_and_uncordon(nodes, &[kubelet]);
}

/// The last worker keeps its pods until its kubelet has been replaced. Any other is drained first.
fn upgrade_workers(workers: &[Node]) {
    let kubelets: Vec<_> = workers.iter().map(Node::kubelet_invocation).collect();
    let (last, others) = workers.split_last().unwrap();
    for worker in others {
        worker.drain();
    }
    for worker in workers {
        worker.upgrade_package("kubeadm");
        worker.sh("kubeadm upgrade node --ignore-preflight-errors=SystemVerification");
    }
    pause(workers, "kubeadm upgrade node");
    for worker in workers {
        worker.upgrade_package("kubelet");
    }
    pause(workers, "the new kubelet's installation");
    for worker in workers {
        assert_would_stand_aside_later(worker);
    }
    last.drain();
    restart_and_uncordon(workers, &kubelets);
}

/// Asks `check` what the agent would say once the operator has been away for longer than `timing.restartWait`.
fn assert_would_stand_aside_later(node: &Node) {
    node.write(
        "/etc/nodetend.yaml",
        format!("{CONFIG}timing: {{restartWait: 0s, sourceDeadline: 1m}}"),
    );
    node.check().fails(
        "kubelet.restart-pending",
        &[&format!("replaced by {NEW}"), "the restart is left to whoever ran it"],
    );
}

/// `old_kubelets` are the invocations from before the upgrade, which nobody may have ended since.
fn restart_and_uncordon(nodes: &[Node], old_kubelets: &[String]) {
    for (node, old_kubelet) in nodes.iter().zip(old_kubelets) {
        assert_eq!(&node.kubelet_invocation(), old_kubelet, "the kubelet was restarted");
        assert!(node.cordoned());
        node.sh("systemctl daemon-reload; systemctl restart kubelet");
        until_within(SLOW, "the Node has the new version", || node.version() == NEW);
    }
    // The new kubelet restarts static pods, so on the control plane the API goes away once more.
    pause(nodes, "the kubelet's restart");
    for node in nodes {
        until_within(SLOW, "the Node is Ready", || node.is("Ready"));
        node.lab.sh(&format!("kubectl uncordon {}", node.name));
    }
}
