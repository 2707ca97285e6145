//! The kubelet repair, and the machinery that every repair shares.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, holds, pod, until, until_within};
use serde_json::json;

pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodetend.conf";

#[track_caller]
pub fn assert_runs(node: &Node, version: &str) {
    let binary = if version == NEW {
        "/usr/local/bin/kubelet"
    } else {
        "/usr/bin/kubelet"
    };
    until("the Node is Ready with that version", || {
        node.version() == version && node.is("Ready")
    });
    assert!(!node.cordoned());
    assert_eq!(node.has(DROP_IN), version == NEW);
    assert_eq!(
        node.sh("readlink /proc/$(systemctl show kubelet -P MainPID)/exe"),
        binary
    );
    assert!(
        node.sh("systemctl show kubelet -P ExecStart")
            .contains(&format!("path={binary} "))
    );
    assert!(node.object()["metadata"]["annotations"]["nodetend.io/cordoned"].is_null());
}

#[test]
fn three_nodes_upgrade_one_at_a_time_by_annotation_label_and_approval() {
    let lab = Lab::with_nodes(3, &[]);
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    lab.deploy(
        &format!("{QUICK}policies: {{upgrades: {{repair: [kubelet], allowDisruption: true}}}}"),
        Deployment::WithDrain,
    );
    let mut anywhere = pod("web", "", "");
    anywhere["spec"]["nodeSelector"] = json!({});
    let before = lab.start(&deployment(&anywhere, 3));
    nodes.iter().for_each(Node::install_like_kubespray);
    let plans = nodes
        .each_ref()
        .map(|node| node.withheld("does not allow kubelet repairs"));
    assert!(plans[0]["grade"] == "disruptive" && plans[0]["plan"] != plans[1]["plan"]);
    let waiting = lab.fleet("")["waiting"].clone();

    nodes[0].allow("kubelet.exec-start", true);
    nodes[1].set("labels", &json!({"nodetend.io/policy": "upgrades"}));
    lab.sh(waiting[2]["allow"][1].as_str().unwrap());
    let mut were_cordoned = std::collections::BTreeSet::new();
    let mut seen_running = false;
    until_within(300, "all three run the new kubelet", || {
        let all = lab.list("/api/v1/nodes");
        let cordoned: Vec<_> = all
            .iter()
            .filter(|node| node["spec"]["unschedulable"] == true)
            .map(|node| node["metadata"]["name"].to_string())
            .collect();
        assert!(cordoned.len() <= 1, "cordoned at once: {cordoned:?}");
        seen_running = seen_running || !cordoned.is_empty() && lab.fleet("")["running"][0]["repair"].is_string();
        were_cordoned.extend(cordoned.clone());
        cordoned.is_empty()
            && all
                .iter()
                .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == NEW)
    });
    assert!(were_cordoned.len() == 3 && seen_running);
    for (node, basis) in nodes
        .iter()
        .zip(["nodetend.io/repair", "policy upgrades", "nodetend.io/approve"])
    {
        assert_eq!(node.repair(1, "repaired")["allowed_by"], basis);
        assert_runs(node, NEW);
    }
    assert!(
        lab.pods("web")
            .iter()
            .all(|pod| pod["metadata"]["uid"] != before["metadata"]["uid"])
    );

    // The approval is spent: the same fault again gives the same plan, and it waits, also after a restart.
    let node = &nodes[2];
    node.sh(&format!(
        "rm {DROP_IN}; systemctl daemon-reload; systemctl restart kubelet; kill {}",
        node.agent_pid()
    ));
    assert_eq!(
        node.withheld("does not allow kubelet repairs")["plan"],
        plans[2]["plan"]
    );
    assert_eq!(node.history().len(), 1);

    // An undone repair stays undone, though the annotation still allows it.
    let undo = format!("undo {}", plans[0]["plan"].as_str().unwrap());
    lab.start(&pod("pinned", "n1", ""));
    assert!(
        String::from_utf8_lossy(&nodes[0].output(&format!("/lab/agent/nodetend {undo}")).stderr)
            .contains("needed a drain")
    );
    nodes[0].nodetend(&format!("{undo} --without-drain"));
    lab.stop("pinned");
    assert_runs(&nodes[0], OLD);
    nodes[0].withheld("an operator undid plan");
}

#[test]
fn a_kubelet_that_cannot_start_is_rolled_back_and_halts_the_fleet() {
    let lab = Lab::with_nodes(2, &[]);
    let first = lab.node(1);
    let second = lab.node(2);
    lab.deploy(QUICK, Deployment::WithDrain);
    first.install_treacherous_kubelet("/usr/local/bin/kubelet", "exit 1");
    first.write_kubespray_unit();
    second.install_like_kubespray();
    first.allow("kubelet", true);
    assert!(
        first.repair(1, "rolled_back")["notes"]
            .to_string()
            .contains("the kubelet exited 3 times")
    );
    assert_runs(&first, OLD);

    second.allow("kubelet", true);
    let halted = second.withheld("halted on all nodes since one failed on n1");
    holds(6, "the other node holds off", || {
        second.version() == OLD && !second.cordoned()
    });
    assert!(
        lab.fleet("")
            .to_string()
            .contains("kubelet.exec-start repairs are halted")
    );
    assert_eq!(
        halted["allow"][0],
        "kubectl -n nodetend delete lease halt-kubelet.exec-start"
    );
    lab.sh(halted["allow"][0].as_str().unwrap());
    second.repair(1, "repaired");
    assert_runs(&second, NEW);
    first.withheld("this plan failed here before");
}

#[test]
fn a_missing_right_a_closed_window_a_budget_and_a_lost_api_each_leave_the_node_alone() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let window = lab.sh("echo \"{from: '$(date -ud +3hours +%R)', to: '$(date -ud +4hours +%R)', zone: UTC}\"");
    let config = format!("{QUICK}policies: {{later: {{repair: [all], allowDisruption: true, windows: [{window}]}}}}");
    lab.deploy(&config, Deployment::Plain);
    let web = lab.start(&deployment(&pod("web", "n1", ""), 1));
    node.install_like_kubespray();
    let kubelet = node.sh("systemctl show kubelet -P MainPID");
    let untouched = || {
        assert_runs(&node, OLD);
        assert_eq!(node.sh("systemctl show kubelet -P MainPID"), kubelet);
        assert_eq!(lab.running("web")[0]["metadata"]["uid"], web["metadata"]["uid"]);
    };

    node.allow("kubelet", true);
    node.withheld("the drain component grants that");
    node.set("annotations", &json!({"nodetend.io/repair": null}));
    node.set("labels", &json!({"nodetend.io/policy": "later"}));
    lab.apply_manifests(&config, Deployment::WithDrain);
    let plan = node.withheld("policy later allows repairs only from");
    untouched();
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);

    lab.sh("kubectl create pdb web --selector app=web --min-available 1");
    node.set("annotations", &json!({"nodetend.io/approve": plan["plan"]}));
    node.withheld("is blocked by PodDisruptionBudget web");
    untouched();
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);
    node.set("annotations", &json!({"nodetend.io/approve": null}));

    // The permission is there when the API goes away, and the fault comes only then.
    node.sh("rm /etc/systemd/system/kubelet.service; systemctl daemon-reload");
    node.wait_status("kubelet.exec-start", "pass");
    node.allow("all", true);
    lab.run(&["stop", "apiserver"]);
    node.wait_status("kubelet.version-skew", "unknown");
    node.write_kubespray_unit();
    node.sh("sysctl -w net.ipv4.ip_forward=0");
    node.wait_status("network.forwarding", "fail");
    node.wait_status("kubelet.exec-start", "fail");
    holds(8, "no repair starts", || node.history().is_empty());
    assert_eq!(
        node.sh("sysctl -n net.ipv4.ip_forward; systemctl show kubelet -P MainPID"),
        format!("0\n{kubelet}")
    );
    assert!(!node.file(DROP_IN).exists());
}

#[test]
fn a_drain_that_stalls_is_given_up_and_lifts_only_its_own_cordon() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(
        &format!("{QUICK}  drain: 12s\n  restartWait: 0s\n"),
        Deployment::WithDrain,
    );
    // The pods have nowhere else to run, and take longer to terminate than the drain waits.
    let mut slow = pod("web", "n1", "trap '' TERM");
    slow["spec"]["terminationGracePeriodSeconds"] = json!(25);
    lab.start(&deployment(&slow, 2));
    node.install_like_kubespray();
    let plan = node.withheld("does not allow kubelet repairs")["plan"]
        .as_str()
        .unwrap()
        .to_owned();
    node.set("annotations", &json!({"nodetend.io/approve": plan}));
    node.withheld("has no destination: there is no other node");
    let preview = lab.workstation().nodetend(&format!("approve n1 {plan} --dry-run"));
    preview.expect(1, &["would cause downtime", "default/web-", "--accept-downtime"]);
    assert!(node.history().is_empty() && !node.cordoned());

    let approval = json!({"nodetend.io/approve": format!("{plan},accept-downtime")});
    node.set("annotations", &approval);
    assert!(
        node.repair(1, "abandoned")["notes"]
            .to_string()
            .contains("gave up after 12 s")
    );
    assert_runs(&node, OLD);

    until("both pods run again", || lab.running("web").len() == 2);
    lab.sh("kubectl cordon n1");
    node.set("annotations", &approval);
    until("the drain has begun", || lab.running("web").is_empty());
    node.allow("none", false);
    assert!(
        node.repair(2, "abandoned")["notes"]
            .to_string()
            .contains("no longer allows repairs")
    );
    assert!(node.cordoned() && node.version() == OLD);

    // New pods can come once the cordon is lifted, so the upgrade must not go on.
    lab.sh("kubectl uncordon n1");
    until("both pods run again", || lab.running("web").len() == 2);
    node.allow("", false);
    node.set("annotations", &approval);
    until("the Node is cordoned", || node.cordoned());
    lab.sh("kubectl uncordon n1");
    assert!(
        node.repair(3, "abandoned")["notes"]
            .to_string()
            .contains("someone has uncordoned the Node")
    );
    assert_runs(&node, OLD);
    assert!(
        lab.fleet("")["problems"]
            .as_array()
            .unwrap()
            .iter()
            .all(|problem| problem["cause"] != "fleet.halted")
    );
}

#[test]
fn a_kill_after_any_step_ends_fully_old_or_fully_new() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    node.grant_host_services();
    node.write("/etc/nodetend.yaml", format!("{QUICK}  stepPause: 1s\n"));
    node.install_host_service(true);
    node.install_like_kubespray();
    let plan = node.withheld("does not allow kubelet repairs")["plan"].clone();
    for step in 1..=7 {
        let watch = format!(
            "journalctl -fq -n0 -o cat -u nodetend | {{ grep -qm1 'step {step} of 7 done'; systemctl kill -s KILL nodetend; systemctl stop nodetend; touch /run/killed; }}"
        );
        node.sh(&format!(
            "rm -f /run/killed; systemd-run -q --unit killer-{step} sh -c \"{watch}\"; sleep 1"
        ));
        node.set("annotations", &json!({"nodetend.io/approve": plan}));
        until("the agent is killed", || node.file("/run/killed").exists());
        let record = node.history().remove(step - 1);
        assert!(
            record["outcome"] == "running" && record["steps_begun"].as_u64() >= Some(step as u64),
            "{record:#}"
        );
        // With the drop-in loaded and the API unreachable, the change on the node is still undone.
        if step == 4 {
            lab.run(&["stop", "apiserver"]);
            node.sh("systemctl start nodetend");
            until("the plan has ended", || {
                node.history()[3]["outcome"]
                    .as_str()
                    .is_some_and(|outcome| !["running", "undoing"].contains(&outcome))
            });
            assert!(!node.file(DROP_IN).exists());
            lab.run(&["start", "apiserver"]);
        }
        node.sh("systemctl start nodetend");
        until("the plan is settled", || node.history()[step - 1]["settled"] == true);
        let outcome = node.history()[step - 1]["outcome"].clone();
        assert_eq!(
            outcome,
            if step <= 4 { "interrupted" } else { "repaired" },
            "after step {step}"
        );
        assert_runs(&node, if step <= 4 { OLD } else { NEW });
        assert_eq!(
            lab.list("/apis/coordination.k8s.io/v1/namespaces/nodetend/leases")[0]["spec"]["holderIdentity"],
            ""
        );
        if matches!(step, 5 | 6) {
            node.sh(&format!(
                "rm {DROP_IN}; systemctl daemon-reload; systemctl restart kubelet"
            ));
        }
    }
}

#[test]
fn a_patch_upgrade_needs_no_drain_and_a_later_package_makes_our_drop_in_the_stale_one() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    let web = lab.start(&pod("web", "n1", ""));
    // The real kubelet, with the version that it reports rewritten.
    node.sh(&format!(
        "sed 's/{OLD}/v1.33.5/g' /lab/old/kubelet >/usr/local/bin/kubelet; chmod 757 /usr/local/bin/kubelet"
    ));
    node.write_kubespray_unit();
    node.wait_status("kubelet.exec-start", "unknown");
    assert!(
        node.check().of("kubelet.exec-start")["reason"]
            .as_str()
            .unwrap()
            .contains("someone other than root can write")
    );
    node.sh("chmod 755 /usr/local/bin/kubelet");
    node.allow("kubelet.exec-start", false);
    assert_eq!(node.repair(1, "repaired")["grade"], "safe");
    assert_eq!(node.version(), "v1.33.5");
    assert!(node.sh(&format!("cat {DROP_IN}")).ends_with(
        "ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_EXTRA_ARGS"
    ));

    node.sh(&format!("sed 's/{OLD}/v1.33.6/g' /lab/old/kubelet >/usr/bin/.new; chmod 755 /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet"));
    assert_eq!(node.repair(2, "repaired")["steps"][0], format!("remove {DROP_IN}"));
    assert_eq!(node.version(), "v1.33.6");
    assert_eq!(lab.running("web")[0]["metadata"]["uid"], web["metadata"]["uid"]);
}

#[test]
#[ignore = "long suite"]
fn pasted_advice_upgrades_the_kubelet_and_preflight_is_not_ready_before() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    node.install_like_kubespray();
    let workstation = lab.workstation();
    until("preflight names the unit", || {
        workstation.json("preflight --to 1.34")["causes"][0]["effect"] == "fails_upgrade"
    });
    until("the report has the commands", || {
        workstation.nodetend("node n1").says("Then on the node, as root")
    });
    let findings = node.check();
    for line in findings.first("kubelet.exec-start")["fix"].as_array().unwrap() {
        match line.as_str().unwrap() {
            command if command.starts_with("kubectl ") => lab.sh(command),
            command => node.sh(command),
        };
    }
    until("the Node is Ready with the new kubelet", || {
        node.version() == NEW && node.is("Ready")
    });
    assert!(!node.cordoned());
    node.wait_status("kubelet.exec-start", "pass");
}
