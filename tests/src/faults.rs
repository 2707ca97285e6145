//! The founding incidents, made for real.

use crate::{Node, until};

pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";

impl Node<'_> {
    /// Incident 1: the Node is deleted and registers again, with a new podCIDR. flanneld keeps running.
    pub fn rejoin(&self) {
        let old = self.subnet();
        self.sh("systemctl stop kubelet");
        self.lab.delete(&format!("/api/v1/nodes/{}", self.name));
        self.sh("systemctl start kubelet");
        until("the Node is back", || self.object()["spec"]["podCIDR"].is_string());
        assert_ne!(self.subnet(), old);
        self.wait_ready();
    }

    /// As an operator would: the DaemonSet makes a new pod, which has no back-off behind it.
    pub fn restart_flanneld(&self) {
        self.lab.sh(&format!(
            "kubectl -n kube-flannel delete pod --field-selector spec.nodeName={} --grace-period=1",
            self.name
        ));
        let current = format!(
            "grep -qF ={}.1/ /run/flannel/subnet.env && pgrep -x flanneld",
            self.subnet()
        );
        until("flanneld is back", || {
            self.succeeds(&current)
                && self.object()["metadata"]["annotations"]["flannel.alpha.coreos.com/backend-type"].is_string()
        });
    }

    /// Incident 5: kubespray installs the new kubelet and its unit, and kubeadm's drop-in stays.
    pub fn install_like_kubespray(&self) {
        self.sh("cp /lab/new/kubelet /usr/local/bin/.new && mv /usr/local/bin/.new /usr/local/bin/kubelet");
        self.write_kubespray_unit();
    }

    /// It answers the agent's unprivileged questions like the new kubelet, and does `harm` first when systemd starts it.
    pub fn install_treacherous_kubelet(&self, path: &str, harm: &str) {
        let script = format!("#!/bin/sh\nif [ \"$(id -u)\" = 0 ]; then {harm}; fi\nexec /lab/new/kubelet \"$@\"\n");
        self.write(&format!("{path}.new"), script);
        self.sh(&format!("chmod +x {path}.new; mv {path}.new {path}"));
    }

    pub fn write_kubespray_unit(&self) {
        self.sh("sed s,/usr/bin/,/usr/local/bin/, /usr/lib/systemd/system/kubelet.service >/etc/systemd/system/kubelet.service; systemctl daemon-reload");
    }

    /// Free bytes on the disk that holds `path`, as the kubelet counts them, and its capacity.
    pub fn space(&self, path: &str) -> (u64, u64) {
        let sizes = self.sh(&format!("stat --file-system --format='%a %b %S' {path}"));
        let sizes: Vec<u64> = sizes.split(' ').map(|size| size.parse().expect("a number")).collect();
        let [free_blocks, all_blocks, block] = sizes[..] else {
            panic!("stat printed {sizes:?}");
        };
        (free_blocks * block, all_blocks * block)
    }

    /// Incident 2: grows a file until this percentage of its disk is free.
    pub fn fill(&self, path: &str, percent_free: u64) {
        self.sh(&format!("touch {path}"));
        let (free, capacity) = self.space(path);
        self.sh(&format!(
            "fallocate -o $(stat -c %s {path}) -l {} {path}",
            free - capacity * percent_free / 100
        ));
    }

    /// A FUSE mount whose server never replies, like NFS without its server. Stopping the unit `dead-mount` releases it.
    pub fn dead_mount(&self, path: &str) {
        self.sh(&format!(
            "mkdir -p {path}; systemd-run -q --unit dead-mount sh -c \
             'exec 3<>/dev/fuse; mount -i -t fuse.nfs -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other gone:/export {path}; exec sleep infinity'"
        ));
        until("the mount is there", || {
            self.succeeds("grep -q gone:/export /proc/mounts")
        });
    }
}

const SELF_LINK: &str = r#"E0101 10:00:00.000000       1 controller.go:1004] provision "default/data" class "nfs": unexpected error getting claim reference: selfLink was empty, can't make reference"#;
const FORBIDDEN: &str = r#"E0101 10:00:00.000000       1 event.go:203] Server rejected event '&v1.Event{}': 'events is forbidden: User "system:serviceaccount:default:default" cannot create resource "events" in API group "" in the namespace "default"' (will not retry!)"#;

impl crate::Lab {
    /// Incident 3: a Pending claim, and on n1 a stand-in for its provisioner that logs the real messages if `broken`.
    pub fn start_provisioner(&self, broken: bool) {
        self.run(&["push", "nfs-client-provisioner"]);
        let mut pod = crate::pod("provisioner", "n1", r#"echo "$LOG" >&2"#);
        let log = if broken {
            format!("{SELF_LINK}\n{FORBIDDEN}")
        } else {
            "I0101 10:00:00.000000       1 controller.go:680] Started provisioner controller".into()
        };
        pod["spec"]["containers"][0]["image"] = "lab.test/nfs-client-provisioner:1".into();
        pod["spec"]["containers"][0]["env"] = serde_json::json!([{"name": "PROVISIONER_NAME", "value": "example.test/nfs"}, {"name": "LOG", "value": log}]);
        self.start(&pod);
        self.apply(
            "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: nfs}, provisioner: example.test/nfs}\n---\n\
             {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},\n \
              spec: {storageClassName: nfs, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}}",
        );
    }
}
