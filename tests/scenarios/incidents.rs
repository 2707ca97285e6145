//! The founding incidents of a single node, and the agent's sources going away.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Deployment, Lab, Node, QUICK, holds, http_get, pod, until};

#[test]
fn a_rejoined_node_is_diagnosed_and_repaired_only_once_annotated() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    rejoin_is_diagnosed_and_repaired(&node);

    // A crash of the kubelet is one Event and one count, however often the agent sees its trace.
    let crashes = || node.metric(r#"nodetend_occurrences_total{kind="kubelet.restart"}"#);
    assert_eq!(crashes(), Some(0.0));
    let known = node.events("KubeletRestart").len();
    node.sh("systemctl kill --kill-who=main -s KILL kubelet");
    let told_once = || crashes() == Some(1.0) && node.events("KubeletRestart").len() == known + 1;
    until("the crash is raised and counted", told_once);
    holds(7, "it is not repeated", told_once);
    assert!(lab.sh("kubectl describe node n1").contains("KubeletRestart"));
}

/// Incident 1, on a node with no pods and no repair behind it. The pod `stuck` stays.
pub fn rejoin_is_diagnosed_and_repaired(node: &Node) {
    let lab = node.lab;
    lab.start(&pod("before", "n1", ""));
    lab.stop("before");
    let old = node.subnet();
    node.rejoin();
    node.restart_flanneld();
    let new = node.subnet();

    lab.create(&pod("stuck", "n1", ""));
    let error = format!(r#"\"cni0\" already has an IP address different from {new}.1/24"#);
    until("the pod fails with the real error", || {
        lab.get("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dstuck")
            .to_string()
            .contains(&error)
    });
    node.wait_status("network.bridge-address", "fail");
    let summary = format!("cni0 has {old}.1/24, but this Node's podCIDR is {new}.0/24");
    until("the condition names the cause", || {
        node.condition("NodetendNetworkProblem")["message"] == summary.as_str()
    });
    assert!(node.is("NodetendNetworkProblem"));
    let sandbox = lab.fleet("")["problems"]
        .as_array()
        .unwrap()
        .iter()
        .find(|problem| problem["cause"] == "fleet.sandbox")
        .cloned()
        .unwrap();
    assert!(
        sandbox["affected"][0]["detail"].as_str().unwrap().contains(&summary),
        "{sandbox:#}"
    );

    let plan = node.withheld("the Node does not allow network repairs");
    assert_eq!(plan["grade"], "safe");
    holds(8, "nothing changes without the annotation", || {
        node.sh("ip address show cni0").contains(&format!("{old}.1/24")) && lab.running("stuck").is_empty()
    });
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);
    assert_eq!(
        node.events("NetworkBridgeAddress")
            .iter()
            .filter(|message| **message == summary)
            .count(),
        1
    );

    assert_eq!(
        plan["allow"][0],
        "kubectl annotate --overwrite node n1 nodetend.io/repair=network"
    );
    lab.sh(plan["allow"][0].as_str().unwrap());
    until("the stuck pod runs", || lab.running("stuck").len() == 1);
    until("the condition clears", || {
        node.condition("NodetendNetworkProblem")["status"] == "False"
    });
    assert_eq!(node.repair(1, "repaired")["plan"], plan["plan"]);
    until("the repair is counted", || {
        node.metric(r#"nodetend_repairs_total{check="network.bridge-address",outcome="repaired"}"#) == Some(1.0)
    });
}

#[test]
fn a_healthy_node_is_quiet_until_its_unit_is_stale_and_its_disk_fills() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    lab.start(&nodetend_lab::deployment(&pod("web", "n1", ""), 3));
    until("every check has a verdict", || node.quiet());
    assert!(
        !node
            .metrics()
            .lines()
            .any(|line| line.starts_with("nodetend_findings") && !line.ends_with(" 0")),
        "{}",
        node.metrics()
    );
    for area in ["Network", "Kubelet", "Disk", "Capacity", "Storage", "Host"] {
        until("the condition is False", || {
            node.condition(&format!("Nodetend{area}Problem"))["status"] == "False"
        });
    }
    let promtool = lab.output(&["hub", "promtool", "check", "metrics"], node.metrics().as_bytes());
    assert!(promtool.status.success(), "{promtool:?}");
    assert!(node.succeeds("/lab/agent/nodetend check"));
    let unprivileged =
        node.sh("setpriv --reuid=65534 --regid=65534 --clear-groups /lab/agent/nodetend check || [ $? = 2 ]");
    assert!(
        unprivileged.contains("Permission denied") && unprivileged.contains("could not be made"),
        "{unprivileged}"
    );

    old_exec_start_is_diagnosed(&node);

    node.fill("/var/log/syslog", 10);
    until("the kubelet taints the Node", || node.tainted());
    node.wait_status("disk.pressure", "fail");
    until("the condition names the file", || {
        node.condition("NodetendDiskProblem")["message"]
            .as_str()
            .unwrap()
            .contains("the largest use is /var/log/syslog")
    });
    lab.sh("kubectl taint node n1 node.kubernetes.io/disk-pressure-");
    let findings = node.check();
    findings.fails("disk.pressure", &["imagefs.available<15% (hard", "/var/log/syslog"]);
    assert_eq!(
        findings.fails("disk.image-gc", &["cannot bring /var below"])["caused_by"],
        "disk.pressure"
    );
    findings.fails("disk.taint", &["it lifts when", "has been free for 10 s"]);
    lab.create(&pod("pending", "n1", ""));
    until("fleet explains the Pending pod", || {
        lab.fleet("")
            .to_string()
            .contains("Pending on the disk-pressure taint of n1")
    });
}

/// Incident 5.
pub fn old_exec_start_is_diagnosed(node: &Node) {
    node.install_like_kubespray();
    node.wait_status("kubelet.exec-start", "fail");
    let summary = format!(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf starts /usr/bin/kubelet ({OLD}), but /usr/local/bin/kubelet is {NEW}"
    );
    until("the condition names the drop-in", || {
        node.condition("NodetendKubeletProblem")["message"] == summary.as_str()
    });
    assert_eq!(
        node.check().fails("kubelet.exec-start", &[&summary])["evidence"]["node_reports"],
        OLD
    );
}

#[test]
fn a_source_that_goes_away_makes_only_its_checks_unknown() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    lab.start(&pod("web", "n1", ""));
    until("every check has a verdict", || node.quiet());
    let pid = node.agent_pid();
    let expect = |unknown: &[&str], failing: &[&str]| {
        until(&format!("exactly {unknown:?} are unknown"), || {
            node.checks_with("unknown") == unknown && node.checks_with("fail") == failing
        });
        assert!(http_get(&format!("{}:20260", node.address()), "/healthz").is_some());
    };

    node.sh("systemctl stop dbus.socket dbus.service; rm -f /run/dbus/system_bus_socket");
    holds(7, "systemd's private socket stands in for the bus", || node.quiet());
    node.sh("mv /run/systemd/private /run/systemd/hidden");
    expect(&["kubelet.exec-start"], &[]);
    assert!(
        node.check().of("kubelet.exec-start")["reason"]
            .as_str()
            .unwrap()
            .contains("no system bus at /run/dbus/system_bus_socket")
    );
    node.sh("mv /run/systemd/hidden /run/systemd/private; systemctl start dbus.socket dbus.service");
    expect(&[], &[]);

    node.sh("systemctl stop containerd");
    expect(
        &[
            "disk.image-gc",
            "kubelet.pod-files",
            "kubelet.pod-start",
            "kubelet.runtime-programs",
            "network.bridge",
            "network.cni-plugins",
            "network.ip-leases",
            "network.pod-address",
            "network.pod-leases",
            "network.pod-links",
            "storage.provisioner",
        ],
        &["kubelet.ready", "kubelet.runtime"],
    );
    node.sh("systemctl start containerd");
    expect(&[], &[]);

    lab.run(&["stop", "apiserver"]);
    let network = [
        "bridge",
        "bridge-address",
        "mtu",
        "node-address",
        "peer-routes",
        "pod-address",
        "pod-leases",
        "services",
        "subnet-env",
        "vtep-mac",
        "vxlan-address",
    ]
    .map(|name| format!("network.{name}"));
    let others = [
        "capacity.addresses",
        "capacity.pods",
        "disk.taint",
        "host.identity",
        "kubelet.pod-start",
        "kubelet.ready",
        "kubelet.registration",
        "kubelet.version-skew",
        "network.ip-leases",
        "repair.cordon",
        "storage.nfs-client",
    ];
    let mut unknown: Vec<_> = network.iter().map(String::as_str).chain(others).collect();
    unknown.sort_unstable();
    expect(&unknown, &["kubelet.api-access"]);
    lab.run(&["start", "apiserver"]);
    expect(&[], &[]);
    assert_eq!(node.agent_pid(), pid);
}
