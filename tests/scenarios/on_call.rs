//! The whole job from a laptop, with no more rights than the manual lists.

use nodetend_lab::{Deployment, Lab, Node, QUICK, Workstation, deployment, holds, pod, until};
use serde_json::{Value, json};

const ALICE: &str = "system:serviceaccount:default:alice";
const OPERATOR: [&str; 2] = ["nodetend-viewer", "nodetend-operator"];

#[test]
fn a_rejoined_node_is_repaired_in_three_commands_and_undone_with_a_fourth() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    let alice = lab.workstation_of("alice", &OPERATOR);
    lab.start(&deployment(&pod("web", "n1", ""), 1));
    let old = node.subnet();
    node.rejoin();
    let new = node.subnet();
    node.withheld("the Node does not allow network repairs");
    until("the report of the new Node is stored", || {
        alice.json("node n1")["current"] == true && plan_of(&alice).is_some()
    });

    let fleet = alice.nodetend("fleet");
    fleet.expect(
        1,
        &[
            "1 affected",
            "1. ",
            "kubectl nodetend approve n1",
            "1 agent reporting (0.",
        ],
    );
    let report = alice.shell(fleet.suggested("Next"));
    report.expect(1, &[&format!("podCIDR is {new}.0/24"), "By hand", "Reported"]);
    let approval = alice.shell(&format!("echo y | {}", report.suggested("Next")));
    approval.expect(0, &["Run it on n1?", "1 of ", "Repaired, and verified"]);
    assert!(!node.sh("ip address show cni0").contains(&format!("{old}.1/24")));
    until("the node is well", || {
        alice.json("fleet")["problems"].to_string().matches("critical").count() == 0
    });

    let undo = alice.shell(approval.suggested("To take it back"));
    undo.expect(0, &["To take plan", "Undone"]);
    assert!(node.sh("ip address show cni0").contains(&format!("{old}.1/24")));

    let history = alice.nodetend("history --node n1");
    history.expect(0, &[&format!("approved by {ALICE}"), &format!(", by {ALICE}")]);
    assert_eq!(alice.json("history --node n1")["repairs"], json!(node.history()));
    let annotations = node.object()["metadata"]["annotations"].to_string();
    assert!(!annotations.contains("ops.nodetend.io/"), "{annotations}");
    alice.nodetend("timeline --node n1").expect(
        0,
        &[
            &format!("podCIDR was {old}.0/24 now {new}.0/24"),
            "repair of network.",
            "finding network.",
        ],
    );
}

fn plan_of(workstation: &Workstation) -> Option<String> {
    let report = workstation.json("node n1");
    let mut findings = report["checks"]
        .as_array()?
        .iter()
        .flat_map(|check| check["findings"].as_array().unwrap());
    findings
        .find_map(|finding| finding["repair"]["plan"].as_str())
        .map(Into::into)
}

#[test]
fn an_operator_blocks_silences_resumes_and_looks_back_without_exec() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    let alice = lab.workstation_of("alice", &OPERATOR);
    lab.start(&deployment(&pod("web", "n1", ""), 1));
    let viewer = lab.workstation_of("bob", &OPERATOR[..1]);
    lab.sh("kubectl -n nodetend create rolebinding alice --role nodetend-resumer --serviceaccount default:alice");
    until("the node is well", || {
        node.quiet() && viewer.json("node n1")["current"] == true
    });

    no_command_answers_about_the_laptop(&alice, &node);
    let snapshot = alice.shell("kubectl nodetend snapshot --node n1 | kubectl nodetend check --from -");
    snapshot.expect(0, &["Node n1", "No problem found"]);
    viewer
        .nodetend("snapshot --node n1")
        .expect(2, &["cannot patch resource \"nodes\""]);

    node.sh("sysctl -w net.ipv4.ip_forward=0");
    until("there is a plan", || plan_of(&viewer).is_some());
    let plan = plan_of(&viewer).unwrap();
    a_silence_holds_back_alerts_and_repairs(&alice, &node, &plan);
    a_halt_blocks_an_approval_until_it_is_lifted(&alice, &node, &plan);
    a_missing_right_is_told_before_an_approval(&alice, &node);
    the_timeline_has_old_and_new_values_and_no_secret(&viewer, &node);
    a_node_that_is_down_still_has_its_report(&viewer, &node);
}

fn no_command_answers_about_the_laptop(alice: &Workstation, node: &Node) {
    // The lab's hub shares this machine's files, so it gets an empty root.
    let laptop = "--host-root $(mkdir -p $KUBECACHEDIR/laptop/{etc,proc}; echo $KUBECACHEDIR/laptop)";
    for command in ["check", "history", "timeline", "snapshot", "undo 0123abcd"] {
        alice
            .nodetend(&format!("{command} --node-name n1 {laptop}"))
            .expect(2, &["this machine is not n1", "From a workstation"]);
    }
    assert_eq!(alice.shell("find $KUBECACHEDIR/laptop -name 'nodetend*'").output, "");
    let other = node.output("/lab/agent/nodetend check --node-name n2");
    assert_eq!((other.status.code(), other.stdout.len()), (Some(2), 0), "{other:?}");
    alice.nodetend("node n9").expect(2, &["no Node named n9"]);
}

fn a_silence_holds_back_alerts_and_repairs(alice: &Workstation, node: &Node, plan: &str) {
    let alerting = r#"nodetend_findings{check="network.forwarding",severity="critical"}"#;
    assert_eq!(node.metric(alerting), Some(1.0));
    let silence = alice.nodetend("silence n1 network.forwarding --for 7d --reason 'router test, ticket 42'");
    silence.expect(0, &["Silenced on n1 until"]);
    until("the condition is False", || {
        node.condition("NodetendNetworkProblem")["reason"] == "Silenced"
    });
    until("the stored report has it", || {
        alice.json("node n1").to_string().contains("ticket 42")
    });
    assert_eq!(node.metric(alerting), Some(0.0));
    alice.nodetend("node n1").expect(
        0,
        &[
            "net.ipv4.ip_forward",
            &format!("by {ALICE}: router test, ticket 42"),
            "silenced finding",
        ],
    );
    alice
        .nodetend("fleet --only network")
        .expect(0, &["Silenced", "ticket 42"]);
    assert!(node.succeeds("/lab/agent/nodetend --config /etc/nodetend.yaml check"));

    alice
        .nodetend(&format!("approve n1 {plan} --yes"))
        .expect(1, &["is silenced until", "Nothing was approved"]);
    node.allow("all", false);
    holds(5, "it is not repaired", || node.history().is_empty());
    node.set("annotations", &json!({"nodetend.io/repair": null}));
    alice
        .shell(silence.suggested("To end it"))
        .expect(0, &["no longer silenced"]);
    until("it alerts again", || node.is("NodetendNetworkProblem"));
}

fn a_halt_blocks_an_approval_until_it_is_lifted(alice: &Workstation, node: &Node, plan: &str) {
    let metadata = json!({"name": "halt-network.forwarding", "namespace": "nodetend", "annotations": {"nodetend.io/note": "could not verify"}});
    node.lab.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": "n7"}}));
    node.set("annotations", &json!({"nodetend.io/repair": "none"}));
    let blocked = alice.nodetend(&format!("approve n1 {plan} --yes"));
    blocked.expect(
        1,
        &["nodetend.io/repair=none", "halted on all nodes since one failed on n7"],
    );
    alice
        .shell(blocked.suggested("Once you know why they were halted"))
        .expect(0, &["on n7: could not verify", "may run again"]);
    node.set("annotations", &json!({"nodetend.io/repair": null}));

    alice
        .nodetend("approve n1 0123abcd --yes")
        .expect(2, &[&format!("it has {plan} for network.forwarding")]);
    alice
        .nodetend(&format!("approve n1 {plan}"))
        .expect(2, &["nobody answered"]);
    alice
        .shell(&format!("echo n | kubectl nodetend approve n1 {plan}"))
        .expect(1, &["Nothing was approved"]);
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);
    let forged = alice.shell(&format!(
        "kubectl annotate node n1 nodetend.io/approve={plan} ops.nodetend.io/approved-by=bob"
    ));
    forged.expect(1, &["only with your own user name"]);
    alice
        .nodetend(&format!("approve n1 {plan} --yes"))
        .expect(0, &["Repaired"]);
    until("fleet shows the repair", || {
        alice.json("fleet")["recent"][0]["outcome"] == "repaired"
    });
}

fn a_missing_right_is_told_before_an_approval(alice: &Workstation, node: &Node) {
    node.install_like_kubespray();
    until("there is a plan", || {
        alice.json("node n1 --only kubelet").to_string().contains("disruptive")
    });
    let plan = plan_of(alice).unwrap();
    alice
        .nodetend(&format!("approve n1 {plan} --yes"))
        .expect(1, &["may not cordon", "may not evict pods; the drain component"]);
    node.allow("kubelet", true);
    node.withheld("the drain component");
    let findings = node.check();
    let repair = &findings.first("kubelet.exec-start")["repair"];
    assert!(
        repair["withheld"].as_str().unwrap().contains("the drain component"),
        "{repair}"
    );
    node.allow("none", false);
}

fn the_timeline_has_old_and_new_values_and_no_secret(viewer: &Workstation, node: &Node) {
    let changes = || {
        viewer.json("timeline --node n1")["changes"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    let change = |what: &str| {
        changes()
            .into_iter()
            .rfind(|change| change["what"] == what)
            .unwrap_or(Value::Null)
    };
    let config = "/etc/kubernetes/kubelet-config.yaml";
    node.sh(&format!(
        "printf 'maxPods: 77\\nstaticPodURLHeader: {{token: [PLANTED]}}\\n' >>{config}"
    ));
    node.sh("sed -i 's|$| --node-labels=key=PLANTED|' /etc/default/kubelet; systemctl restart containerd");
    until("the edits are in the timeline", || {
        [
            "kubelet setting maxPods",
            "kubelet flag --node-labels",
            "runtime process",
        ]
        .iter()
        .all(|what| !change(what).is_null())
    });
    assert_eq!(change("kubelet setting maxPods")["new"], "77");
    node.sh(&format!("sed -i 's/maxPods: 77/maxPods: 88/' {config}"));
    until("the old value is kept", || {
        change("kubelet setting maxPods")["old"] == "77"
    });

    node.lab.run(&["reboot", "1"]);
    until("the boot is in the timeline", || !change("boot").is_null());
    assert_eq!(change("kubelet setting maxPods")["new"], "88");
    assert!(!change("kubelet process").is_null());
    let everything =
        node.lab.sh("kubectl get nodereports,nodehistories -o json") + &node.sh("cat /var/lib/nodetend/timeline.json");
    assert!(!everything.contains("PLANTED"), "{everything}");
    assert!(node.nodetend("timeline").contains("kubelet setting maxPods"));
}

fn a_node_that_is_down_still_has_its_report(viewer: &Workstation, node: &Node) {
    node.wait_ready();
    node.sh("systemctl stop kubelet");
    until("the agent tells of its kubelet", || {
        viewer.json("node n1 --only kubelet.service")["checks"][0]["status"] == "fail"
    });
    viewer.nodetend("node n1").expect(1, &["kubelet.service", "Reported"]);

    node.lab.run(&["discard", "1"]);
    node.lab.sh("kubectl -n nodetend delete pods --all --wait=false");
    until("the report is known to be old", || {
        viewer.json("node n1")["current"] == false
    });
    viewer.nodetend("node n1").expect(
        1,
        &[
            "kubelet.service",
            "This last report is",
            "old, and the node may have changed",
        ],
    );
    viewer
        .nodetend("node n1 --only capacity")
        .expect(2, &["the state of n1 is not known"]);
    viewer
        .nodetend("timeline --node n1")
        .expect(0, &["now not running", "was last heard"]);
}
