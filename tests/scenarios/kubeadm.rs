//! The first founding incident, on a cluster that kubeadm has made.

use nodetend_lab::{Deployment, Lab, Node, QUICK, SLOW, holds, pod, until, until_within};

#[test]
fn a_worker_that_is_reset_and_joins_again_is_diagnosed_and_healed_once_allowed() {
    let lab = Lab::by_kubeadm();
    let worker = lab.machine(2, &[]);
    worker.kubeadm_join();
    lab.deploy(QUICK, Deployment::Plain);
    lab.serve("web", "n1");
    assert_healthy(&lab);

    let old = worker.subnet();
    remove_and_join_again(&worker);
    assert_diagnosed(&worker, &old);

    worker.allow("network", false);
    worker.repair(1, "repaired");
    until_within(SLOW, "the stuck pod reaches a Service by its name", || {
        lab.reaches_service("stuck", "web")
    });
    until("the worker is quiet again", || worker.quiet());
    assert_eq!(worker.history().len(), 1);
    assert_eq!(lab.node(1).history(), [] as [serde_json::Value; 0]);
}

fn assert_healthy(lab: &Lab) {
    lab.start(&pod("before", "n2", ""));
    until_within(SLOW, "a pod reaches a Service on the other node by its name", || {
        lab.reaches_service("before", "web")
    });
    lab.stop("before");
    for node in [lab.node(1), lab.node(2)] {
        until("every check has a verdict", || node.quiet());
        assert!(node.succeeds("/lab/agent/nodetend check"));
    }
}

fn remove_and_join_again(worker: &Node) {
    worker.sh("kubeadm reset --force");
    worker.check().fails("network.leftovers", &["cni0 still has"]);
    worker.lab.sh("kubectl delete node n2");
    worker.kubeadm_join();
    // A pod that starts before flanneld has done so gets an address of the old range instead of an error.
    let new_subnet = format!("grep -qF ={}.1/ /run/flannel/subnet.env", worker.subnet());
    until_within(SLOW, "flanneld has the new subnet", || worker.succeeds(&new_subnet));
}

fn assert_diagnosed(worker: &Node, old: &str) {
    let lab = worker.lab;
    let new = worker.subnet();
    lab.create(&pod("stuck", "n2", ""));
    let error = format!(r#"\"cni0\" already has an IP address different from {new}.1/24"#);
    until("the pod fails with the real error", || {
        let events = lab.get("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dstuck");
        events.to_string().contains(&error)
    });
    let summary = format!("cni0 has {old}.1/24, but this Node's podCIDR is {new}.0/24");
    until("the condition names the cause", || {
        worker.condition("NodetendNetworkProblem")["message"] == summary.as_str()
    });

    let plan = worker.withheld("the Node does not allow network repairs");
    assert_eq!(plan["grade"], "safe");
    holds(8, "nothing changes without permission", || {
        worker.sh("ip address show cni0").contains(&format!("{old}.1/24")) && lab.running("stuck").is_empty()
    });
    assert_eq!(worker.history(), [] as [serde_json::Value; 0]);
}
