//! `make demo`: boots a cluster, breaks a node, and shows the diagnosis and the repair.

use nodetend_lab::{Deployment, Lab, QUICK, pod, until};

fn say(text: &str) {
    println!("\n== {text}");
}

fn show(lab: &Lab, command: &str) {
    println!("$ {command}\n{}", lab.sh(command));
}

fn main() {
    say("Booting a cluster of one node, and deploying nodetend");
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    lab.start(&pod("before", "n1", ""));
    lab.stop("before");
    show(&lab, "kubectl get nodes");

    say("The Node is deleted and joins again. After that, no pod starts");
    node.rejoin();
    node.restart_flanneld();
    lab.create(&pod("web", "n1", ""));
    until("the pod fails", || {
        lab.get("/api/v1/namespaces/default/events")
            .to_string()
            .contains("FailedCreatePodSandBox")
    });
    show(&lab, "kubectl get pods");

    say("What nodetend sees");
    let plan = node.withheld("does not allow network repairs");
    show(
        &lab,
        "kubectl -n nodetend exec daemonset/nodetend -- /nodetend check --only network 2>/dev/null || true",
    );

    say("Allowing the repair");
    show(&lab, plan["allow"][0].as_str().expect("a command"));
    node.repair(1, "repaired");
    until("the pod runs", || lab.running("web").len() == 1);
    show(&lab, "kubectl -n nodetend exec daemonset/nodetend -- /nodetend history");
    show(&lab, "kubectl get pods");
}
