//! "Will this node survive a reboot?" Three real ones: with the faults, with their look-alikes, and without a disk.

use nodetend_lab::{Lab, Node, deployment, pod, slow_down, until};

use super::CONFIG;
use crate::next_start::advice;

const FAULTS: &str = r"
    sed -i /br_netfilter/d /etc/modules-load.d/node.conf
    echo net.ipv4.ip_forward=0 >/etc/sysctl.d/zy-hardening.conf
    echo 'protectKernelDefaults: true' >>/etc/kubernetes/kubelet-config.yaml
    fallocate -l 16M /swapfile; chmod 600 /swapfile; mkswap -q /swapfile
    printf '[Swap]\nWhat=/swapfile\n[Install]\nWantedBy=swap.target\n' >/etc/systemd/system/swapfile.swap
    systemctl enable swapfile.swap; systemctl disable containerd
    mkdir /srv/kubelet; cp -a /var/lib/kubelet/pki /srv/kubelet; mount --bind /srv/kubelet /var/lib/kubelet";

/// None of these may raise anything, or be in the way of any boot.
const LOOK_ALIKES: &str = "
    sed -i /overlay/d /etc/modules-load.d/node.conf
    echo net.ipv6.conf.all.forwarding=0 >/etc/sysctl.d/10-overridden.conf
    echo '/dev/vdy /spare ext4 nofail,x-systemd.device-timeout=5 0 0' >>/etc/fstab
    echo '/swapfile2 none swap noauto 0 0' >>/etc/fstab";

#[test]
#[ignore = "long suite"]
fn every_verdict_on_a_reboot_is_what_the_machine_then_does() {
    slow_down();
    let lab = Lab::bare(&[]);
    lab.install_flannel(&[]);
    let node = lab.boot(1, &[("LAB_WORLD", "vm"), ("LAB_DISK", "2G")]);
    node.write("/etc/nodetend.yaml", CONFIG);
    lab.start(&deployment(&pod("web", "n1", ""), 1));
    node.sh(LOOK_ALIKES);
    wait_passes(&node);

    eprintln!("the faults are named, and come true");
    let commands = with_faults(&node);

    eprintln!("the advice mends them");
    node.sh(&commands);
    node.sh("echo '/srv/kubelet /var/lib/kubelet none bind 0 0' >>/etc/fstab");
    lab.run(&["reboot", "1"]);
    let boot = node.sh("cat /proc/sys/kernel/random/boot_id");
    until("the Node tells of the new boot", || {
        node.object()["status"]["nodeInfo"]["bootID"] == boot
    });
    node.wait_ready();
    node.sh("mountpoint /var/lib/kubelet; grep -w br_netfilter /proc/modules; grep -w overlay /proc/modules");
    wait_passes(&node);

    eprintln!("a missing disk stops the boot");
    node.sh("echo '/dev/vdz /data ext4 x-systemd.device-timeout=5 0 0' >>/etc/fstab");
    advice(&node, &["/dev/vdz at /data without nofail"]);
    let _connection_may_end = node.succeeds("systemctl start reboot.target --job-mode=replace-irreversibly --no-block");
    until("the machine is in emergency mode", || {
        let console = std::fs::read(lab.file("n1/console.log")).unwrap();
        String::from_utf8_lossy(&console).contains("emergency mode")
    });
}

/// Returns the advice that was given before the reboot.
fn with_faults(node: &Node) -> String {
    node.sh(FAULTS);
    let parts = [
        "the module br_netfilter, and nothing loads it",
        "zy-hardening.conf sets net.ipv4.ip_forward to 0",
        "protectKernelDefaults needs vm.overcommit_memory to be 1",
        "swapfile.swap (/etc/systemd/system/swapfile.swap) turns on swap",
        "containerd.service is disabled",
        "/var/lib/kubelet, which neither /etc/fstab nor a unit mounts",
    ];
    let commands = advice(node, &parts);
    node.lab.run(&["reboot", "1"]);
    node.sh("timeout 600 systemctl is-system-running --wait || :");
    for lost in [
        "grep -w br_netfilter /proc/modules",
        "grep 1 /proc/sys/net/ipv4/ip_forward",
        "systemctl is-active containerd",
        "mountpoint /var/lib/kubelet",
    ] {
        assert!(!node.succeeds(lost), "{lost}");
    }
    node.sh("systemctl start containerd");
    kubelet_says(node, "running with swap on is not supported");
    advice(node, &["swap is on (/swapfile)"]);
    node.sh("swapoff -a");
    kubelet_says(node, "invalid kernel flag: vm/overcommit_memory");
    advice(node, &["vm.overcommit_memory is 0, and protectKernelDefaults needs 1"]);
    commands
}

fn kubelet_says(node: &Node, words: &str) {
    until(&format!("the kubelet says {words}"), || {
        node.succeeds(&format!("journalctl -b -u kubelet -o cat | grep -F '{words}'"))
    });
}

fn wait_passes(node: &Node) {
    until("the next start passes", || {
        node.check().of("kubelet.next-start")["status"] == "pass"
    });
}
