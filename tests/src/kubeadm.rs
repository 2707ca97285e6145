//! A cluster that the real kubeadm makes, and the steps of an operator who looks after it.

use serde_json::{Value, json};

use crate::cluster::stdout;
use crate::{Lab, Node, deployment, pod, until_within};

/// The control plane's images lie on the node's disk twice: as they were pulled, and unpacked.
const DISK: &str = "4G";
/// In seconds. A control plane in static pods starts slowly beside other clusters, and a virtual machine more so.
pub const SLOW: u64 = 600;
const CONTROLLER_MANAGER: &str = "/etc/kubernetes/manifests/kube-controller-manager.yaml";

impl Lab {
    /// n1 as the control plane, with flannel, kube-proxy and CoreDNS.
    pub fn by_kubeadm() -> Self {
        let lab = Self::bare(&[("LAB_KUBEADM", "1")]);
        lab.machine(1, &[("LAB_WORLD", "containerd2")]);
        lab.run(&["init"]);
        lab.install_flannel(&[]);
        // With no worker yet, CoreDNS settles on the control plane.
        lab.sh(&format!(
            "kubectl -n kube-system rollout status deployment/coredns --timeout={SLOW}s"
        ));
        lab
    }

    /// Boots a machine that has kubeadm's packages, and has not joined.
    pub fn machine(&self, number: u8, environment: &[(&str, &str)]) -> Node<'_> {
        self.power_on(number, &[&[("LAB_DISK", DISK)], environment].concat())
    }

    /// Sets how long the certificates last that the cluster signs from now on.
    pub fn sign_certificates_for(&self, lifetime: &str) {
        let flag = format!("--cluster-signing-duration={lifetime}");
        let control_plane = self.node(1);
        // The kubelet would take sed's temporary file for another pod.
        control_plane.sh(&format!(
            "sed '/--cluster-signing-duration/d; /^    - kube-controller-manager$/a\\    - {flag}' {CONTROLLER_MANAGER} >/root/pod.yaml
             mv /root/pod.yaml {CONTROLLER_MANAGER}"
        ));
        until_within(SLOW, "the controller manager runs with that flag", || {
            control_plane.succeeds(&format!("pgrep -f '^kube-controller-manager {flag}'"))
        });
    }

    /// Starts a pod `app` on this node, behind a Service of the same name. It answers HTTP with that name.
    pub fn serve(&self, app: &str, node: &str) {
        let script = format!("echo {app} >/scratch/index.html; busybox httpd -p 80 -h /scratch");
        let mut server = pod(app, node, &script);
        server["spec"]["tolerations"] = json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]);
        self.create(&deployment(&server, 1));
        let service = json!({"metadata": {"name": app}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}});
        self.request("POST", "/api/v1/namespaces/default/services", &service)
            .expect("creating a Service");
    }

    /// Whether a running pod of one app finds the other's Service by name, and gets its answer.
    pub fn reaches_service(&self, from: &str, to: &str) -> bool {
        let pods = self.running(from);
        let Some(name) = pods.first().and_then(|pod| pod["metadata"]["name"].as_str()) else {
            return false;
        };
        let url = format!("http://{to}.default.svc.cluster.local");
        let fetch = [
            "kubectl", "exec", name, "--", "busybox", "timeout", "10", "busybox", "wget", "-qO-", &url,
        ];
        self.output(&fetch, b"").stdout.trim_ascii() == to.as_bytes()
    }
}

impl Node<'_> {
    pub fn kubeadm_join(&self) {
        self.lab.run(&["join", &self.number.to_string()]);
        until_within(SLOW, "the Node has a podCIDR", || {
            self.object()["spec"]["podCIDR"].is_string()
        });
    }

    /// Replaces a program in /usr/bin with the new version, by a rename as dpkg does.
    pub fn upgrade_package(&self, program: &str) {
        self.sh(&format!(
            "cp /lab/new/{program} /usr/bin/{program}.dpkg-new; mv /usr/bin/{program}.dpkg-new /usr/bin/{program}"
        ));
    }

    pub fn drain(&self) {
        self.lab.sh(&format!(
            "kubectl drain {} --ignore-daemonsets --delete-emptydir-data --timeout={SLOW}s",
            self.name
        ));
    }

    /// Differs for each start of the kubelet's unit.
    pub fn kubelet_invocation(&self) -> String {
        self.sh("systemctl show kubelet -P InvocationID")
    }

    /// Whether the kubelet's client certificate is valid for that much longer.
    pub fn certificate_lasts_a_day(&self) -> bool {
        let certificate = self.sh("sed '/END CERTIFICATE/q' /var/lib/kubelet/pki/kubelet-client-current.pem");
        let check = ["hub", "sh", "-c", "openssl x509 -checkend 86400 || [ $? = 1 ]"];
        let answer = stdout("openssl", &self.lab.output(&check, certificate.as_bytes()));
        match answer.as_str() {
            "Certificate will not expire" => true,
            "Certificate will expire" => false,
            _ => panic!("openssl answered `{answer}`"),
        }
    }

    /// Every Event that the agent has raised on this Node.
    pub fn agent_events(&self) -> Vec<Value> {
        let path = format!(
            "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{},source%3Dnodetend",
            self.name
        );
        let list = self.lab.request("GET", &path, &Value::Null).expect("listing Events");
        list["items"].as_array().cloned().unwrap_or_default()
    }
}
