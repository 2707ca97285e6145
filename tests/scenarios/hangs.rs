//! A kubelet and a runtime that keep dying or hang, and a machine whose names change.

use nodetend_lab::{Deployment, Lab, Node, QUICK, pod, until};
use serde_json::{Value, json};

/// The agent's finding of this check that holds `words`.
#[track_caller]
fn reported(node: &Node, check: &str, words: &str) -> Value {
    let mut found = None;
    until(&format!("{check} says `{words}`"), || {
        let is_it = |finding: &Value| finding["check"] == check && finding.to_string().contains(words);
        found = node.reported().into_iter().find(is_it);
        found.is_some()
    });
    found.unwrap()
}

fn main_pid(node: &Node, unit: &str) -> String {
    node.sh(&format!("systemctl show --value --property MainPID {unit}"))
}

fn signal(node: &Node, unit: &str, signal: &str) {
    node.sh(&format!("kill -{signal} {}", main_pid(node, unit)));
}

#[track_caller]
fn wait_quiet(node: &Node) {
    until("every check has a verdict, and none fails", || node.quiet());
    until("the Node carries no finding", || node.reported().is_empty());
}

#[test]
#[ignore = "long suite"]
fn a_hung_kubelet_or_runtime_is_restarted_only_where_that_does_no_harm() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(
        &QUICK.replace("sourceDeadline: 10s", "sourceDeadline: 5s"),
        Deployment::Plain,
    );
    lab.start(&pod("web", "n1", ""));
    let workload = || node.sh("pgrep -f '^sleep 1000000$'");
    let before = workload();
    node.allow("kubelet.service,kubelet.runtime", false);

    let rule = "INPUT -i lo -p tcp --dport 10248 -j DROP";
    node.sh(&format!("iptables -A {rule}"));
    let finding = reported(&node, "kubelet.service", "127.0.0.1:10248/healthz gives no answer");
    assert_eq!(finding["severity"], "warning");
    node.withheld("the Node is still Ready");
    node.sh(&format!("iptables -D {rule}"));
    wait_quiet(&node);
    assert_eq!(node.history(), Vec::<Value>::new());

    let kubelet = main_pid(&node, "kubelet");
    signal(&node, "kubelet", "STOP");
    assert_eq!(node.repair(1, "repaired")["grade"], "safe");
    assert_ne!(main_pid(&node, "kubelet"), kubelet);
    wait_quiet(&node);

    let runtime = main_pid(&node, "containerd");
    signal(&node, "containerd", "STOP");
    reported(&node, "kubelet.runtime", "allow-disruption");
    node.allow("kubelet.runtime", true);
    assert_eq!(node.repair(2, "repaired")["grade"], "disruptive");
    assert_ne!(main_pid(&node, "containerd"), runtime);
    wait_quiet(&node);
    assert_eq!(workload(), before);

    let drop_in = "/etc/systemd/system/containerd.service.d/kill.conf";
    node.write(drop_in, "[Service]\nKillMode=mixed\n");
    node.sh("systemctl daemon-reload");
    signal(&node, "containerd", "STOP");
    node.withheld("KillMode=mixed");
    node.write(drop_in, "[Service]\nKillMode=process\n");
    node.sh("systemctl daemon-reload");
    node.withheld("kill.conf");
    assert_eq!(node.history().len(), 2);
}

#[test]
#[ignore = "long suite"]
fn frequent_deaths_and_changed_names_are_told() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(&QUICK.replace("grace: 5s", "grace: 20s"), Deployment::Plain);
    let age = |pid: &str| {
        node.sh(&format!("ps -o etimes= -p {pid} || echo 0"))
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    until("the node is no longer starting", || {
        age(&main_pid(&node, "kubelet")) > 30
    });

    for (unit, check) in [("kubelet", "kubelet.service"), ("containerd", "kubelet.runtime")] {
        for _ in 0..3 {
            let pid = main_pid(&node, unit);
            signal(&node, unit, "KILL");
            until("the next one has lasted", || {
                let next = main_pid(&node, unit);
                next != pid && next != "0" && age(&next) > 5
            });
        }
        let summary = reported(&node, check, "restarted 3 times")["summary"].to_string();
        assert!(summary.contains("status=9/KILL"), "{summary}");
        node.check().fails(check, &["restarted 3 times", "status=9/KILL"]);
        node.sh(&format!("systemctl restart {unit}"));
        node.wait_status(check, "pass");
    }
    wait_quiet(&node);

    node.sh("cp /etc/machine-id /root; tr 0-9a-f 1-9a-f0 </root/machine-id >/etc/machine-id");
    reported(&node, "host.identity", "has another id than the Node");
    node.sh("cat /root/machine-id >/etc/machine-id; hostname other");
    let finding = reported(&node, "host.identity", "from n1 to other");
    assert_eq!(finding["caused_by"], "kubelet.registration");
    node.sh("hostname n1");
    wait_quiet(&node);
    until("the condition is False", || !node.is("NodetendHostProblem"));

    // What the kubelet of a clone would write.
    let status = json!({"status": {"nodeInfo": {"bootID": "of-a-clone"}}});
    until("the condition is True", || {
        lab.request("PATCH", "/api/v1/nodes/n1/status", &status).unwrap();
        node.is("NodetendHostProblem")
    });
    reported(&node, "host.identity", "another machine");
    wait_quiet(&node);
}
