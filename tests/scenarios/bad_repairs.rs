//! A repair that goes wrong stops at its first node, and one that only seems to is left to finish.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Deployment, Lab, Node, QUICK, holds, until};
use serde_json::{Value, json};

use crate::upgrade::{DROP_IN, assert_runs};

const SLOT_SECONDS: u64 = 20;
const CUT_OFF: &str = "ip route replace blackhole 192.168.77.1; ip route replace blackhole 10.96.0.1";

/// Only the canary keeps the nodes from being repaired side by side.
fn config() -> String {
    let config = QUICK.replace("slot: 40s", &format!("slot: {SLOT_SECONDS}s"));
    config.replace("attempts: 20", "attempts: 20, disruptive: 3")
}

fn halt_in_fleet(lab: &Lab) -> Value {
    let problems = lab.fleet("")["problems"].as_array().unwrap().clone();
    problems
        .into_iter()
        .find(|problem| problem["cause"] == "fleet.halted")
        .unwrap_or_default()
}

fn lift_halt(lab: &Lab) {
    let commands = halt_in_fleet(lab)["fix"].as_array().unwrap().clone();
    let delete = commands
        .iter()
        .filter_map(Value::as_str)
        .find(|command| command.contains("delete lease"));
    lab.sh(delete.unwrap());
}

fn kubelet_pid(node: &Node) -> String {
    node.sh("systemctl show kubelet -P MainPID")
}

#[test]
fn a_repair_that_cuts_its_node_off_or_kills_its_agent_reaches_no_second_node() {
    let lab = Lab::with_nodes(3, &[]);
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    lab.deploy(&config(), Deployment::WithDrain);
    for node in &nodes {
        node.install_treacherous_kubelet("/usr/local/bin/kubelet", CUT_OFF);
        node.write_kubespray_unit();
    }
    for node in &nodes {
        node.withheld("does not allow kubelet repairs");
    }
    let pids = nodes.each_ref().map(kubelet_pid);
    lab.sh("kubectl annotate nodes --all nodetend.io/repair=kubelet nodetend.io/allow-disruption=true");

    let is_cut_off = |node: &Node| node.succeeds("ip route | grep -q blackhole");
    until("a node is cut off", || nodes.iter().any(is_cut_off));
    let lost = nodes.iter().position(is_cut_off).unwrap();
    let others: Vec<_> = (0..3).filter(|index| *index != lost).collect();
    let untouched = |index: &usize| {
        let node = &nodes[*index];
        !node.cordoned() && !node.file(DROP_IN).exists()
    };
    holds(3 * SLOT_SECONDS, "the other two are untouched", || {
        others.iter().all(untouched)
    });
    for index in &others {
        assert!(nodes[*index].history().is_empty() && kubelet_pid(&nodes[*index]) == pids[*index]);
        nodes[*index].withheld(&format!("halted on all nodes since {} fell silent", nodes[lost].name));
    }
    let halt = halt_in_fleet(&lab);
    assert_eq!(halt["affected"][0]["name"], nodes[lost].name);
    let detail = halt["affected"][0]["detail"].as_str().unwrap();
    for part in ["fell silent during disruptive plan", "unfinished", "nodetend's cordon"] {
        assert!(detail.contains(part), "{halt:#}");
    }
    let fleet = lab.fleet("");
    assert_eq!(fleet["agents"], 2);
    assert!(
        fleet["waiting"]
            .to_string()
            .contains("delete lease canary-kubelet.exec-start")
    );
    // Its agent lives and waits for the API, so it has kept the timer from taking the upgrade back.
    assert_eq!(nodes[lost].history()[0]["outcome"], "running");
    assert!(nodes[lost].file(DROP_IN).exists());

    // The next kubelet takes the agent with it. With no kubelet, nothing would start that container again.
    let second = &nodes[others[0]];
    let third = &nodes[others[1]];
    third.allow("none", false);
    second.install_treacherous_kubelet("/usr/local/bin/kubelet", "pkill -KILL -f '^/nodetend run'; exit 1");
    lift_halt(&lab);
    until("the second node is cordoned", || second.cordoned());
    third.allow("kubelet", true);
    let record = second.repair(1, "rolled_back");
    assert!(
        record["notes"]
            .to_string()
            .contains("the rollback watchdog reverted the restart"),
        "{record:#}"
    );
    assert_runs(second, OLD);
    // If the agent was gone for longer than its slot, the third node has written the halt before it could.
    let causes = [
        format!("one failed on {}", second.name),
        format!("{} fell silent", second.name),
    ];
    until("the third node is halted because of the second", || {
        let reported = json!(third.reported()).to_string();
        let halts = |cause| reported.contains(&format!("halted on all nodes since {cause}"));
        causes.iter().any(halts)
    });
    assert_eq!(third.history(), [] as [serde_json::Value; 0]);
    assert!(
        !second
            .sh("systemctl list-units --all --plain 'nodetend-rollback*'")
            .contains("nodetend-rollback")
    );
}

fn wait_for_verification(node: &Node, count: usize) {
    until("the plan is being verified", || {
        node.history()
            .get(count - 1)
            .is_some_and(|record| record["steps_begun"] == 6)
    });
}

#[test]
fn an_outage_or_a_deleted_node_is_no_failure_and_a_dead_daemon_is_one() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let config = config()
        .replace("stayUp: 4s", "stayUp: 10s")
        .replace("verify: 90s", "verify: 30s");
    node.grant_host_services();
    node.write("/etc/nodetend.yaml", format!("{config}  restartWait: 0s\n"));
    node.install_host_service(true);
    node.install_like_kubespray();
    let plan = node.withheld("does not allow kubelet repairs")["plan"].clone();
    let approve = || node.set("annotations", &json!({"nodetend.io/approve": plan}));

    // kured has the node, and the approver hears of it.
    node.set(
        "annotations",
        &json!({"weave.works/kured-reboot-in-progress": "2026-01-01T00:00:00Z"}),
    );
    approve();
    node.withheld("kured is rebooting this node");
    until("an Event says why it waits", || {
        node.events("ApprovalWaiting").concat().contains("kured")
    });
    lab.sh("kubectl cordon n1 && kubectl uncordon n1");
    lab.sh(r#"kubectl patch node n1 --field-manager=kured -p '{"spec": {"unschedulable": true}}'"#);
    node.set("annotations", &json!({"weave.works/kured-reboot-in-progress": null}));
    node.withheld("kured has cordoned this node");
    lab.sh("kubectl uncordon n1");

    // The API server freezes for longer than the verification may take, and than a slot lasts.
    wait_for_verification(&node, 1);
    let signal_api = |signal: &str| lab.sh(&format!("kill -{signal} $(cat ${{KUBECONFIG%/*}}/apiserver.pid)"));
    signal_api("STOP");
    let pid = kubelet_pid(&node);
    holds(35, "the new kubelet is left running", || kubelet_pid(&node) == pid);
    signal_api("CONT");
    node.repair(1, "repaired");
    assert_runs(&node, NEW);
    assert!(halt_in_fleet(&lab).is_null());

    let undo = format!("undo {}", plan.as_str().unwrap());
    assert!(
        node.nodetend(&format!("{undo} --dry-run"))
            .contains(&format!("1. remove {DROP_IN}"))
    );
    assert_runs(&node, NEW);
    node.sh("mv /usr/bin/kubelet /usr/bin/aside");
    let refusal = node.output(&format!("/lab/agent/nodetend {undo}")).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("/usr/bin/kubelet, which is gone"));
    node.sh("mv /usr/bin/aside /usr/bin/kubelet");
    node.nodetend(&undo);
    assert_eq!(node.repair(2, "undone")["undoes"], plan);
    assert_eq!(node.history()[0]["outcome"], "repaired");
    until("the undo leaves an Event", || node.events("RepairUndone").len() == 1);
    assert_runs(&node, OLD);

    approve();
    wait_for_verification(&node, 3);
    until("the new kubelet has reported", || node.version() == NEW);
    let pid = kubelet_pid(&node);
    lab.delete("/api/v1/nodes/n1");
    assert!(
        node.repair(3, "abandoned")["notes"]
            .to_string()
            .contains("the Node was deleted")
    );
    assert_eq!(kubelet_pid(&node), pid);
    assert!(halt_in_fleet(&lab).is_null());

    // Back to the old kubelet, under a Node with a new podCIDR. flanneld looks fit to restart, and is not.
    node.sh(&format!(
        "rm {DROP_IN} /etc/systemd/system/kubelet.service; systemctl daemon-reload; systemctl restart kubelet"
    ));
    until("the Node is back", || !lab.list("/api/v1/nodes").is_empty());
    node.wait_ready();
    node.restart_flanneld();
    lab.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/flannel");
    lab.sh("kubectl annotate node n1 flannel.alpha.coreos.com/backend-data- flannel.alpha.coreos.com/backend-type-");
    node.allow("network", false);
    assert!(
        node.repair(4, "failed")["steps"][0]
            .as_str()
            .unwrap()
            .starts_with("restart container kube-flannel")
    );
    assert!(halt_in_fleet(&lab)["title"].as_str().unwrap().contains("network."));

    // A restart into a replaced binary is rolled back to a copy of the one that ran.
    // This one accepts every flag and setting, and then fails to open a device.
    node.sh("sed s,/dev/kmsg,/dev/none,g /lab/new/kubelet >/usr/bin/.new; chmod +x /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet");
    node.allow("kubelet.restart-pending", true);
    let notes = node.repair(5, "rolled_back")["notes"].to_string();
    assert!(notes.contains("kept as /usr/bin/.kubelet.nodetend-"), "{notes}");
    assert_runs(&node, OLD);
}
