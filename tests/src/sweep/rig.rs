//! A cluster with a steady peer, n1, and nodes to break, which are made anew for each mutation.

use serde_json::{Value, json};

use crate::{Lab, Node, pod, until};

/// A dead kubelet shows in seconds. `LEASE_SECONDS` in `truth.rs` is the same.
const KUBELET_CONFIG: &str =
    "nodeLeaseDurationSeconds: 8\nnodeStatusUpdateFrequency: 2s\nnodeStatusReportFrequency: 5m";

/// The numbers of the nodes that can be broken at the same time.
pub const SUBJECTS: [u8; 8] = [2, 3, 4, 5, 6, 7, 8, 9];

/// The pod that runs on the subject before it is broken.
pub(super) const RESIDENT: &str = "resident";

/// With its headers, a ping of this size fills the pods' MTU.
const FULL_PAYLOAD: u32 = 1422;

pub struct Rig {
    lab: Lab,
}

pub(super) struct Subject<'a> {
    pub node: Node<'a>,
    /// Each placeholder, and what it stands for on this node.
    particulars: Vec<(&'static str, String)>,
}

impl Rig {
    pub fn start() -> Self {
        let lab = Lab::with_nodes(1, &[]);
        lab.node(1).grant_host_services();
        lab.run(&["push", "fresh"]);
        lab.start(&pod("peer", "n1", ""));
        Self { lab }
    }

    pub(super) fn fresh_subject(&self, number: u8) -> Subject<'_> {
        let node = self.lab.boot(number, &[("LAB_KUBELET_CONFIG", KUBELET_CONFIG)]);
        node.sh("sed s/kubelet-token/agent-token/ /etc/kubernetes/kubelet.conf >/etc/nodetend.conf");
        node.wait_ready();
        until("flanneld has started", || node.file("/run/flannel/subnet.env").exists());
        self.lab.start(&workload(&node, RESIDENT, "app"));
        let particulars = vec![
            ("{subnet}.", format!("{}.", node.subnet())),
            ("{address}", node.address()),
            ("{address6}", format!("fd00:77::1{number}")),
            ("{port}", format!("to-n{number}")),
            ("{veth}", node.sh("ls /sys/class/net/cni0/brif")),
            ("{pod}", node.sh("ls /run/netns")),
        ];
        let subject = Subject { node, particulars };
        until("the peer reaches the resident", || subject.peer_reaches(RESIDENT));
        subject
    }
}

/// A pod as people have them, with a service account's token. It skips the scheduler, which would avoid a broken node.
pub(super) fn workload(node: &Node, role: &str, image: &str) -> Value {
    let mut pod = pod(&pod_name(node, role), &node.name, "");
    pod["spec"]["nodeName"] = node.name.as_str().into();
    pod["spec"]["automountServiceAccountToken"] = true.into();
    pod["spec"]["containers"][0]["image"] = format!("lab.test/{image}:1").into();
    pod
}

pub(super) fn pod_name(node: &Node, role: &str) -> String {
    format!("{role}-{}", node.name)
}

impl Subject<'_> {
    /// The path of the kubelet's Lease in the API.
    pub fn lease(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            self.node.name
        )
    }

    pub fn fill_in(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (placeholder, value) in &self.particulars {
            text = text.replace(placeholder, value);
        }
        text
    }

    /// The reverse of `fill_in`.
    pub fn generalise(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (placeholder, value) in &self.particulars {
            text = text.replace(value, placeholder);
        }
        text
    }

    pub fn pod(&self, role: &str) -> Value {
        let name = pod_name(&self.node, role);
        self.node.lab.get(&format!("/api/v1/namespaces/default/pods/{name}"))
    }

    /// Every pod that is bound to the subject.
    pub fn pods(&self) -> Vec<Value> {
        self.node.lab.list(&format!(
            "/api/v1/pods?fieldSelector=spec.nodeName%3D{}",
            self.node.name
        ))
    }

    /// Does not wait for the kubelet, which may be dead.
    pub fn delete_now(&self, pod: &Value) {
        let text = |field: &str| pod["metadata"][field].as_str().expect("a pod");
        let path = format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"));
        let _already_gone = self
            .node
            .lab
            .request("DELETE", &path, &json!({"gracePeriodSeconds": 0}));
    }

    pub fn peer_reaches(&self, role: &str) -> bool {
        let pod = self.pod(role);
        let Some(address) = pod["status"]["podIP"].as_str() else {
            return false;
        };
        let ping = format!("nsenter --net=$(echo /run/netns/*) busybox ping -c1 -W1 -s {FULL_PAYLOAD} {address}");
        self.node.lab.node(1).succeeds(&ping)
    }
}

impl Drop for Subject<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let lab = self.node.lab;
        lab.run(&["discard", &self.node.number.to_string()]);
        lab.delete(&format!("/api/v1/nodes/{}", self.node.name));
        let _already_gone = lab.request("DELETE", &self.lease(), &Value::Null);
        until("the subject's pods are gone", || {
            let pods = self.pods();
            for pod in &pods {
                self.delete_now(pod);
            }
            pods.is_empty()
        });
    }
}
