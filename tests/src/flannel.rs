//! flanneld with other networks and backends than those of `flannel.yaml`, and as a unit.

use serde_json::{Value, json};

use crate::{Lab, Node, until};

/// As it stands in `flannel.yaml`.
const USUAL_NET_CONF: &str = r#"{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}"#;

const UNIT: &str = "[Service]
Environment=NODE_NAME=%H
ExecStart=/opt/bin/flanneld --ip-masq --kube-subnet-mgr --kubeconfig-file=/etc/kube-flannel/kubeconfig
";

/// flanneld starts only if this names the same address families as the cluster has.
fn net_conf(cluster_cidr: &str, backend: &Value) -> String {
    let mut config = json!({"EnableIPv4": false, "Backend": backend});
    for network in cluster_cidr.split(',') {
        if network.contains(':') {
            config["EnableIPv6"] = true.into();
            config["IPv6Network"] = network.into();
        } else {
            config["EnableIPv4"] = true.into();
            config["Network"] = network.into();
        }
    }
    config.to_string()
}

impl Lab {
    /// `cluster_cidr` is that of the controller manager, and `backend` the `Backend` of net-conf.json.
    pub fn install_flannel_for(&self, cluster_cidr: &str, backend: &Value) {
        self.install_flannel(&[(USUAL_NET_CONF, &net_conf(cluster_cidr, backend))]);
    }
}

impl Node<'_> {
    /// Runs flanneld with VXLAN as flanneld.service, and waits for its subnet.env.
    pub fn start_flanneld_unit(&self, cluster_cidr: &str) {
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": "https://192.168.77.1", "certificate-authority": "/etc/kube-flannel/ca.crt"}}],
            "users": [{"name": "flannel", "user": {"tokenFile": "/etc/kube-flannel/token"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "flannel"}}]});
        let authority = std::fs::read(self.lab.file("ca.crt")).expect("the lab's CA");
        let config = net_conf(cluster_cidr, &json!({"Type": "vxlan"}));
        self.write("/etc/kube-flannel/kubeconfig", kubeconfig.to_string());
        self.write("/etc/kube-flannel/ca.crt", authority);
        self.write("/etc/kube-flannel/token", "flannel");
        self.write("/etc/kube-flannel/net-conf.json", config);
        self.write("/etc/systemd/system/flanneld.service", UNIT);
        // Without `--iface` it looks for a default route in each address family.
        self.sh("ip -6 route replace default via fd00:77::1");
        self.sh("systemctl daemon-reload; systemctl start flanneld");
        until("flanneld has started", || {
            self.succeeds("test -e /run/flannel/subnet.env")
        });
    }
}
