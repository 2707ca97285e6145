//! `make examples`: makes the founding incidents on the lab, and saves a snapshot of each in `examples/`.

use nodetend_lab::{Lab, Node, deployment, pod, repository, until};

fn save(node: &Node, name: &str, failing: Option<&str>) {
    let snapshot = || node.sh("/lab/agent/nodetend snapshot");
    until(name, || {
        let findings = node.check();
        findings.with_status("fail").first().copied() == failing && findings.with_status("unknown").is_empty()
    });
    let path = repository().join(format!("examples/{name}.json"));
    // One line keeps these out of diffs and searches.
    std::fs::write(
        path,
        serde_json::from_str::<serde_json::Value>(&snapshot())
            .expect("JSON")
            .to_string()
            + "\n",
    )
    .expect("saving a snapshot");
}

fn main() {
    let lab = Lab::with_nodes(2, &[("LAB_KUBELET_CONFIG", "maxPods: 8")]);
    let node = lab.node(1);
    let web = deployment(&pod("web", "n1", ""), 2);
    lab.start(&web);
    save(&node, "healthy", None);

    lab.start(&deployment(&pod("batch", "n1", ""), 5));
    save(&node, "full-node", Some("capacity.pods"));
    lab.stop("batch");

    lab.start_provisioner(true);
    save(&node, "broken-provisioner", Some("storage.provisioner"));
    lab.stop("provisioner");

    node.install_like_kubespray();
    save(&node, "stale-kubelet-unit", Some("kubelet.exec-start"));
    node.sh("rm /etc/systemd/system/kubelet.service /usr/local/bin/kubelet; systemctl daemon-reload");

    lab.stop("web");
    node.rejoin();
    node.restart_flanneld();
    save(&node, "rejoined-node", Some("network.bridge-address"));
    node.sh("ip address flush dev cni0 scope global");

    node.fill("/var/log/syslog", 10);
    until("the kubelet taints the Node", || node.tainted());
    save(&node, "full-disk", Some("disk.pressure"));
}
