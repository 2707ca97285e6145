//! What new and running pods depend on is broken, one thing at a time, and then mended as the finding says.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, pod, until};
use serde_json::Value;

/// Waits until the check fails with `text` in a summary, and returns that finding.
#[track_caller]
fn found(node: &Node, check: &str, text: &str) -> Value {
    let mut found = None;
    until(&format!("{check} says `{text}`"), || {
        let findings = node.check().of(check)["findings"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        found = findings
            .into_iter()
            .find(|finding| finding["summary"].as_str().unwrap().contains(text));
        found.is_some()
    });
    found.unwrap()
}

/// Runs the lines under "By hand" as they stand.
#[track_caller]
fn paste(node: &Node, finding: &Value) {
    for line in finding["fix"].as_array().unwrap().iter().filter_map(Value::as_str) {
        if line.starts_with("kubectl") {
            node.lab.sh(line);
        } else {
            node.sh(line);
        }
    }
}

#[track_caller]
fn passes(node: &Node, check: &str) {
    until(&format!("{check} passes"), || {
        node.check().of(check)["status"] == "pass"
    });
}

/// `$VETH` and `$POD` stand for the veth and the namespace of the node's one pod.
fn sabotage(node: &Node, command: &str) {
    let veth = "$(ls /sys/class/net | grep veth)";
    node.sh(&command.replace("$VETH", veth).replace("$POD", "$(ls /run/netns)"));
}

#[test]
fn broken_devices_routes_and_leases_are_named_and_mended_by_the_printed_commands() {
    let lab = Lab::with_nodes(2, &[]);
    let node = lab.node(1);
    lab.start(&pod("peer", "n2", ""));
    lab.start(&deployment(&pod("web", "n1", ""), 1));
    until("the pods reach each other", || lab.pings("peer", "web"));
    let faults = [
        (
            "ip -4 address flush dev cni0",
            "bridge",
            "cni0 lacks the gateway address",
        ),
        ("ip link set cni0 down", "bridge", "cni0 is down"),
        ("ip -4 route flush dev cni0", "bridge", "through cni0 is gone"),
        ("ip link set $VETH down", "pod-links", "is down"),
        ("ip -n $POD route del default", "pod-links", "no default route"),
        ("ip -n $POD link set lo down", "pod-links", "its lo is down"),
        (
            "ip -n $POD route replace blackhole 10.244.0.0/16",
            "pod-links",
            "no route to 10.244.0.0/16",
        ),
        ("ip link set lo down", "uplink", "lo is down"),
        ("ip route del 192.168.77.0/24", "uplink", "its own subnet"),
        (
            "sysctl -w net.ipv4.conf.flannel/1.forwarding=0",
            "forwarding",
            "arrives on flannel.1",
        ),
        ("kill -STOP $(pgrep -ox flanneld)", "flanneld", "stopped by a signal"),
        (
            "rm -r /var/lib/cni/networks/cbr0",
            "pod-leases",
            "no lease for 1 address",
        ),
        ("ip link set flannel.1 down", "vxlan-address", "flannel.1 is down"),
        ("ip -n $POD -4 address flush dev eth0", "pod-links", "lacks its address"),
    ];
    for (fault, check, text) in faults {
        let check = format!("network.{check}");
        sabotage(&node, fault);
        paste(&node, &found(&node, &check, text));
        passes(&node, &check);
        until(&format!("the pods reach each other after `{fault}`"), || {
            lab.pings("peer", "web")
        });
    }

    // Without its files host-local starts from the first address, which the second of these pods then has twice.
    lab.stop("web");
    for name in ["first", "second"] {
        node.sh("rm -r /var/lib/cni/networks/cbr0");
        lab.start(&deployment(&pod(name, "n1", ""), 1));
    }
    let finding = found(&node, "network.pod-leases", "2 running pods share the address");
    let summary = finding["summary"].as_str().unwrap();
    assert!(
        summary.contains("default/first-") && summary.contains("default/second-"),
        "{summary}"
    );
    paste(&node, &finding);
    passes(&node, "network.pod-leases");
    until("both pods are reached", || {
        lab.pings("peer", "first") && lab.pings("peer", "second")
    });

    lab.deploy(QUICK, Deployment::Plain);
    until("the agent sees all from its pod", || node.quiet());
    // The kubelet's credentials, with which `check` runs here, cannot list Nodes.
    node.sh("bridge fdb replace $(ip neighbour show dev flannel.1 | cut -d' ' -f3) dev flannel.1 dst 192.168.77.19 self permanent");
    node.wait_status("network.peer-routes", "fail");
    node.sh("bridge fdb replace $(ip neighbour show dev flannel.1 | cut -d' ' -f3) dev flannel.1 dst 192.168.77.12 self permanent");
    node.wait_status("network.peer-routes", "pass");
    node.allow("network", false);
    node.sh("ip -4 address flush dev cni0");
    assert_eq!(node.repair(1, "repaired")["grade"], "safe");
    until("the gateway works again", || lab.pings("peer", "first"));

    node.sh("sed -i '2i echo no backend for you >&2; exit 1' /opt/bin/flanneld");
    lab.sh("kubectl -n kube-flannel delete pod --field-selector spec.nodeName=n1 --grace-period=1");
    found(&node, "network.flanneld", "its last line: no backend for you");
}

#[test]
fn broken_programs_and_files_are_named_before_any_pod_is_stuck() {
    const PLUGINS: &str = "network.cni-plugins";
    const PROGRAMS: &str = "kubelet.runtime-programs";
    const FILES: &str = "kubelet.pod-files";
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.start(&pod("before", "n1", ""));

    let library = node.sh("realpath /usr/lib/*/libseccomp.so.2");
    let replaced = [
        (
            "/usr/lib/cni/host-local",
            "",
            PLUGINS,
            "host-local is not in /usr/lib/cni",
        ),
        (
            "/usr/lib/cni/loopback",
            "touch $F",
            PLUGINS,
            "/usr/lib/cni/loopback is empty",
        ),
        (
            "/usr/bin/containerd-shim-runc-v2",
            "head -c 99999 $F.kept >$F; chmod +x $F",
            PROGRAMS,
            "is cut short",
        ),
        (
            &library,
            "echo junk >$F",
            PROGRAMS,
            "libseccomp.so.2, which is not a program",
        ),
        ("/usr/bin/mount", "", PROGRAMS, "the kubelet's mount is not in"),
        (
            "/opt/bin/flanneld",
            "install /dev/null $F",
            "network.flanneld",
            "flanneld is empty",
        ),
        (
            "/run/containerd/containerd.sock.ttrpc",
            "",
            FILES,
            "ttrpc does not exist",
        ),
        ("/run/containerd/runc/k8s.io", "", FILES, "runc/k8s.io does not exist"),
        ("/etc/hosts", "", FILES, "/etc/hosts does not exist"),
        (
            "/etc/resolv.conf",
            "ln -s /run/gone $F",
            FILES,
            "/etc/resolv.conf does not exist",
        ),
    ];
    for (file, replacement, check, text) in replaced {
        node.sh(&format!("F={file}; mv $F $F.kept; {replacement}"));
        found(&node, check, text);
        node.sh(&format!("mv {file}.kept {file}"));
    }

    // portmap makes do with either of the two.
    node.sh("cd /usr/sbin; mv iptables iptables.kept; mv nft nft.kept");
    found(&node, PLUGINS, "iptables is not in");
    node.sh("cd /usr/sbin; mv iptables.kept iptables; mv nft.kept nft");

    let mounted = [
        ("/var/log/pods", "--bind -o ro /var/log/pods", "is mounted read-only"),
        ("/run/containerd/s", "-t tmpfs -o size=4k tmpfs", "is full"),
        (
            "/var/lib/cni/flannel",
            "-t tmpfs -o nr_inodes=1 tmpfs",
            "has no free inodes",
        ),
        (
            "/sys/fs/cgroup/pids",
            "-t tmpfs tmpfs",
            "is not a mounted cgroup file system",
        ),
    ];
    for (dir, what, text) in mounted.into_iter().filter(|(dir, ..)| node.has(dir)) {
        node.sh(&format!("mount {what} {dir}"));
        found(&node, FILES, &format!("{dir} {text}"));
        node.sh(&format!("umount {dir}"));
    }

    let mended_by_hand = [
        (
            "chmod -x /usr/lib/cni/bridge",
            PLUGINS,
            "/usr/lib/cni/bridge is not executable",
        ),
        ("chmod -x $(command -v runc)", PROGRAMS, "runc is not executable"),
        ("chattr +i /var/lib/cni/networks/cbr0", FILES, "cbr0 is immutable"),
        ("rmdir /var/lib/containerd/tmpmounts", FILES, "tmpmounts does not exist"),
    ];
    for (fault, check, text) in mended_by_hand {
        node.sh(fault);
        paste(&node, &found(&node, check, text));
    }
    for check in [PLUGINS, PROGRAMS, FILES] {
        passes(&node, check);
    }
    lab.start(&pod("after", "n1", ""));
}
