//! How long each kind of fault takes to reach the Node's conditions.

use std::time::Duration;

use nodetend_lab::Node;

use super::programs::STALE_BRIDGE;
use crate::fault::{Fault, NETWORK, STALE_ADDRESS, time};

const KUBELET: &str = "NodetendKubeletProblem";

/// The kernel, systemd or a file says that something has changed.
const ANNOUNCED: &[Fault] = &[
    STALE_ADDRESS,
    Fault {
        name: "a peer's route is removed",
        condition: NETWORK,
        make: "ip route del 10.244.1.0/24",
        cure: "ip route add 10.244.1.0/24 via 10.244.1.0 dev flannel.1 onlink",
    },
    Fault {
        name: "a peer's neighbour entry is removed",
        condition: NETWORK,
        make: "ip neigh show 10.244.1.0 dev flannel.1 | cut -d' ' -f3 >/run/mac; ip neigh del 10.244.1.0 dev flannel.1",
        cure: "ip neigh replace 10.244.1.0 dev flannel.1 lladdr $(cat /run/mac) nud permanent",
    },
    Fault {
        name: "a pod's default route is removed",
        condition: NETWORK,
        make: "nsenter --net=$(ls -d /run/netns/cni-* | head -n 1) ip route del default",
        cure: "nsenter --net=$(ls -d /run/netns/cni-* | head -n 1) ip route add default via 10.244.0.1",
    },
    Fault {
        name: "forwarding is switched off",
        condition: NETWORK,
        make: "sysctl -w net.ipv4.ip_forward=0",
        cure: "sysctl -w net.ipv4.ip_forward=1",
    },
    Fault {
        name: "a directory is mounted read-only",
        condition: KUBELET,
        make: "mount --bind -o ro /var/log/pods /var/log/pods",
        cure: "umount /var/log/pods",
    },
    Fault {
        name: "the kubelet's unit is replaced",
        condition: KUBELET,
        make: "sed s,/usr/bin/,/usr/local/bin/, /usr/lib/systemd/system/kubelet.service >/etc/systemd/system/kubelet.service",
        cure: "rm /etc/systemd/system/kubelet.service; systemctl daemon-reload",
    },
    Fault {
        name: "the kubelet's config is broken",
        condition: KUBELET,
        make: "echo 'broken: [' >>/etc/kubernetes/kubelet-config.yaml",
        cure: "sed -i '$d' /etc/kubernetes/kubelet-config.yaml",
    },
    Fault {
        name: "flannel's subnet.env is changed",
        condition: NETWORK,
        make: "sed -i s/=10.244.0.1/=10.244.99.1/ /run/flannel/subnet.env",
        cure: "sed -i s/=10.244.99.1/=10.244.0.1/ /run/flannel/subnet.env",
    },
    Fault {
        name: "a CNI plugin loses its right to run",
        condition: NETWORK,
        make: "chmod -x /usr/lib/cni/bridge",
        cure: "chmod +x /usr/lib/cni/bridge",
    },
];

const UNANNOUNCED: &[Fault] = &[
    Fault {
        name: "the bridge's packets bypass iptables",
        condition: NETWORK,
        make: "sysctl -w net.bridge.bridge-nf-call-iptables=0",
        cure: "sysctl -w net.bridge.bridge-nf-call-iptables=1",
    },
    Fault {
        name: "the firewall drops forwarded packets",
        condition: NETWORK,
        make: "iptables -P FORWARD DROP",
        cure: "iptables -P FORWARD ACCEPT",
    },
    Fault {
        name: "the runtime freezes",
        condition: KUBELET,
        make: "systemctl kill --kill-who=main -s STOP containerd",
        cure: "systemctl kill --kill-who=main -s CONT containerd",
    },
];

pub fn run(node: &Node, with_detector: bool) {
    node.sh("cp /lab/new/kubelet /usr/local/bin");
    for fault in ANNOUNCED {
        time(node, fault, 5, Duration::from_secs(1));
    }
    node.sh("rm /usr/local/bin/kubelet");
    for fault in UNANNOUNCED {
        time(node, fault, 3, Duration::from_secs(10));
    }
    if with_detector {
        let fault = Fault {
            condition: STALE_BRIDGE,
            ..STALE_ADDRESS
        };
        time(node, &fault, 3, Duration::from_secs(10));
    }
}
