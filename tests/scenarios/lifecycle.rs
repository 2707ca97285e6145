//! `install`, a taint, a repair and `uninstall`.

use nodetend_lab::{Lab, Node, QUICK, Workstation, holds, pod, until};
use serde_json::{Value, json};

const INSTALL: &str = "install --image lab.test/nodetend:1";
const TAINT: &str = "nodetend.io/problem";

/// The name of every object but Events, and all of each Node that nodetend could have touched.
fn objects(lab: &Lab) -> Vec<String> {
    let names = lab.sh(
        "kinds=$(kubectl api-resources --cached=false --verbs=list,delete -o name | grep -v '^events' | paste -sd,)
         kubectl get -A $kinds -o name 2>/dev/null; kubectl get events -A --field-selector source=nodetend -o name",
    );
    let mut objects: Vec<_> = names.lines().map(String::from).collect();
    for node in lab.list("/api/v1/nodes") {
        let conditions = node["status"]["conditions"].as_array().unwrap();
        let kinds: std::collections::BTreeSet<_> =
            conditions.iter().map(|condition| condition["type"].as_str()).collect();
        objects.push(
            json!([
                node["metadata"]["labels"],
                node["metadata"]["annotations"],
                node["spec"],
                kinds
            ])
            .to_string(),
        );
    }
    objects
}

fn taint(node: &Node) -> Value {
    let taints = node.object()["spec"]["taints"].as_array().cloned().unwrap_or_default();
    taints
        .into_iter()
        .find(|taint| taint["key"] == TAINT)
        .unwrap_or_default()
}

fn forward(node: &Node, on: bool) {
    node.sh(&format!("sysctl -w net.ipv4.ip_forward={}", u8::from(on)));
}

#[test]
fn after_install_taint_repair_and_uninstall_the_cluster_is_as_before() {
    let lab = Lab::with_nodes(3, &[]);
    let laptop = lab.workstation();
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    lab.sh("kubectl taint node n1 team=db:PreferNoSchedule");
    for node in ["n1", "n2"] {
        lab.start(&pod(&format!("web-{node}"), node, ""));
    }
    until("flannel has marked every Node", || {
        nodes
            .iter()
            .all(|node| node.object().to_string().contains("FlannelIsUp"))
    });
    until("every kubelet has its Lease", || {
        lab.list("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")
            .len()
            == 3
    });
    let before = objects(&lab);

    laptop
        .nodetend(&format!("{INSTALL} --config <(echo 'limits: {{save: 1}}')"))
        .expect(2, &["did you mean `safe`"]);
    laptop
        .nodetend(&format!("{INSTALL} --dry-run"))
        .expect(0, &["would apply DaemonSet nodetend/nodetend"]);
    assert_eq!(objects(&lab), before);
    let config = format!("policies: {{workers: {{taint: [network.forwarding]}}}}{QUICK}");
    laptop
        .nodetend(&format!("{INSTALL} --config <(echo '{config}')"))
        .expect(0, &["3 agents reporting"]);
    laptop.nodetend(&format!("{INSTALL} --wait 0")).expect(0, &[]);
    assert!(
        lab.sh("kubectl -n nodetend get configmap nodetend -o yaml")
            .contains("workers")
    );
    laptop
        .nodetend(&format!("{INSTALL} --namespace other"))
        .expect(2, &["installed in the namespace nodetend"]);

    a_policy_taints_within_the_fleets_limits(&laptop, &nodes);
    a_running_repair_holds_the_uninstall_off(&laptop, &nodes[2]);

    laptop
        .nodetend("silence n2 disk.forecast --for 1h --reason test")
        .expect(0, &[]);
    assert!(!taint(&nodes[1]).is_null());
    laptop
        .shell("echo no | kubectl nodetend uninstall")
        .expect(1, &["Nothing was changed"]);
    let kept = "/etc/systemd/system/kubelet.service.d/zz-nodetend.conf on n3";
    laptop
        .nodetend("uninstall --yes")
        .expect(0, &[kept, "nodetend.io/policy", "is uninstalled"]);
    assert_eq!(objects(&lab), before);
    assert!(nodes[2].has("/etc/systemd/system/kubelet.service.d/zz-nodetend.conf"));

    // What came with someone else stays.
    laptop
        .nodetend(&format!(
            "{INSTALL} --wait 0 --without drain --image-pull-secret theirs"
        ))
        .expect(0, &[]);
    laptop.nodetend(&format!("{INSTALL} --wait 0")).expect(0, &[]);
    let installed = lab.sh("kubectl get clusterroles -o name; kubectl -n nodetend get daemonset -o yaml");
    assert!(
        !installed.contains("nodetend-drain") && installed.contains("name: theirs"),
        "{installed}"
    );
    let dry_run = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--dry-run"}]);
    lab.sh(&format!(
        "kubectl -n nodetend patch daemonset nodetend --type json -p '{dry_run}'"
    ));
    laptop.nodetend(INSTALL).expect(2, &["edited in another way", ".args"]);
    laptop.nodetend(&format!("{INSTALL} --force --wait 0")).expect(0, &[]);
    assert!(
        !lab.sh("kubectl -n nodetend get daemonset nodetend -o yaml")
            .contains("--dry-run")
    );
    lab.sh("kubectl -n nodetend create secret generic theirs");
    laptop
        .nodetend("uninstall --yes")
        .expect(0, &["The namespace nodetend stays: it holds the Secret theirs"]);
}

/// Leaves n2 tainted.
fn a_policy_taints_within_the_fleets_limits(laptop: &Workstation, [first, second, third]: &[Node; 3]) {
    let lab = laptop.lab;
    forward(first, false);
    until("the fault is found", || first.is("NodetendNetworkProblem"));
    holds(3, "no Node is tainted without a policy", || taint(first).is_null());
    lab.sh("kubectl label nodes --all nodetend.io/policy=workers");
    until("the Node is tainted", || {
        taint(first) == json!({"key": TAINT, "value": "network.forwarding", "effect": "NoSchedule"})
    });
    assert!(first.object()["spec"]["taints"].to_string().contains("team"));
    laptop
        .nodetend("fleet")
        .expect(1, &["keeps new pods away", "n1: for network.forwarding"]);

    forward(second, false);
    until("the second Node is refused", || {
        second.events("TaintWithheld").concat().contains("on 1 node at once")
    });
    assert!(taint(second).is_null());
    forward(first, true);
    until("the taint moves", || taint(first).is_null() && !taint(second).is_null());

    lab.sh("kubectl cordon n1 n3");
    until("the last schedulable Node loses its taint", || taint(second).is_null());
    holds(6, "it does not get it back", || taint(second).is_null());
    assert!(
        second
            .events("TaintLifted")
            .concat()
            .contains("no other schedulable node")
    );
    lab.sh("kubectl uncordon n1 n3");
    until("it is tainted again", || !taint(second).is_null());
    assert!(taint(third).is_null());
}

fn a_running_repair_holds_the_uninstall_off(laptop: &Workstation, node: &Node) {
    node.install_like_kubespray();
    let plan = node.withheld("the Node does not allow kubelet repairs")["plan"]
        .as_str()
        .unwrap()
        .to_owned();
    // The agent stops as its repair begins, so that the repair is still open however slow this machine is.
    node.set("annotations", &json!({"nodetend.io/approve": plan}));
    until("the repair has begun", || {
        !laptop.json("fleet")["running"][0]["step"].is_null()
    });
    let agent = node.agent_pid();
    node.sh(&format!("kill -STOP {agent}"));
    assert!(laptop.nodetend("fleet --only kubelet").says("Repairs running"));
    laptop
        .nodetend("uninstall --yes")
        .expect(2, &["a repair is running on n3"]);
    node.sh(&format!("kill -CONT {agent}"));
    node.repair(1, "repaired");
    until("its slot is free", || laptop.json("fleet")["running"] == json!([]));
}
