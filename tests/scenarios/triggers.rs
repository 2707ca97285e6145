//! Faults that the agent has to notice by a trigger or a glance, since its next poll is an hour away.

use nodetend_lab::{Deployment, Lab, pod, until};

/// The check, the fault and its cure.
const FAULTS: &[(&str, &str, &str)] = &[
    (
        "network.cni-config",
        r#"echo '{"cniVersion": "0.3.1", "name": "k8s-pod-network", "plugins": [{"type": "calico"}]}' >/etc/cni/net.d/05-calico.conflist"#,
        "rm /etc/cni/net.d/05-calico.conflist",
    ),
    (
        "network.cni-plugins",
        "mount --bind /usr/lib/cni /usr/lib/cni; sleep 2; mount -o remount,bind,noexec /usr/lib/cni",
        "umount /usr/lib/cni",
    ),
    (
        "kubelet.runtime-programs",
        "cd /usr/lib/*-linux-gnu; mv libseccomp.so.2 away",
        "cd /usr/lib/*-linux-gnu; mv away libseccomp.so.2",
    ),
    (
        "kubelet.pod-files",
        "chattr +i /var/log/pods",
        "chattr -i /var/log/pods",
    ),
    (
        "kubelet.next-start",
        r"cd /etc/systemd/system; mkdir -p containerd.service.d; sleep 2
          printf '[Service]\nExecStart=\nExecStart=/opt/none/containerd\n' >containerd.service.d/new.conf",
        "rm /etc/systemd/system/containerd.service.d/new.conf",
    ),
    (
        "kubelet.next-start",
        r"cd /run/systemd/system; mkdir kubelet.service.d; sleep 2
          printf '[Service]\nEnvironmentFile=/etc/none\n' >kubelet.service.d/new.conf",
        "rm -r /run/systemd/system/kubelet.service.d",
    ),
    (
        "kubelet.next-start",
        "cd /var/lib/kubelet; cp cpu_manager_state /run; echo '{' >cpu_manager_state",
        "cp /run/cpu_manager_state /var/lib/kubelet",
    ),
    (
        "kubelet.next-start",
        "mv /var/lib/kubelet/pki/kubelet.key /run",
        "mv /run/kubelet.key /var/lib/kubelet/pki",
    ),
];

#[test]
fn a_change_of_a_file_or_a_mount_is_noticed_without_a_poll() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(
        "timing: {poll: 1h, glance: 1s, retry: 2s, grace: 3s, settle: 3s, flapPeriod: 0s}",
        Deployment::Plain,
    );
    lab.start(&pod("web", "n1", ""));
    for (check, fault, cure) in FAULTS {
        // While anything fails or is unknown, everything is read at each retry.
        until("the node is quiet", || node.quiet());
        node.sh(fault);
        until(&format!("{check} fails after: {fault}"), || {
            node.checks_with("fail").iter().any(|failing| failing == check)
        });
        node.sh(cure);
    }
}
