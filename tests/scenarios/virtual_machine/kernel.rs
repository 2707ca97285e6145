//! Modules, swap, and disks that fail.

use nodetend_lab::Node;

use super::{wait_healthy, wait_named};

const DISK_SECTORS: u32 = 640 * 1024;

/// It matters only while a pod is on the bridge, and afterwards no step needs that pod.
pub fn missing_module(node: &Node) {
    // `modprobe --remove` would take the bridge module along, and cni0 with it.
    node.sh("rmmod br_netfilter");
    let summary = ["br_netfilter is not loaded"];
    wait_named(node, "network.forwarding", "NodetendNetworkProblem", &summary);
    let findings = node.check();
    node.sh(findings.first("network.forwarding")["fix"][0].as_str().unwrap());
    wait_healthy(node);
    node.lab.stop("web");
}

pub fn swap(node: &Node) {
    node.sh("fallocate -l 16M /swapfile; chmod 600 /swapfile; mkswap -q /swapfile; swapon /swapfile");
    let summary = ["the next start will fail: swap is on (/swapfile)"];
    wait_named(node, "kubelet.next-start", "NodetendKubeletProblem", &summary);
    node.sh("swapoff /swapfile; rm /swapfile");
    wait_healthy(node);
}

pub fn failing_disk_under_ext4(node: &Node) {
    fail_a_disk(node, "ext4", "has turned read-only");
}

pub fn failing_disk_under_xfs(node: &Node) {
    fail_a_disk(node, "xfs", "has been shut down by the kernel");
}

fn fail_a_disk(node: &Node, fs_type: &str, state: &str) {
    node.sh("modprobe --all loop dm-mod; mkdir -p /mnt/data");
    let device = node.sh(&format!(
        "truncate -s $(({DISK_SECTORS} * 512)) /srv/disk; mkfs.{fs_type} -q /srv/disk; losetup --find --show /srv/disk"
    ));
    let working = format!("--table '0 {DISK_SECTORS} linear {device} 0'");
    let failing = format!("--table '0 {DISK_SECTORS} error'");
    dmsetup(node, &format!("create data {working}"));
    node.sh("mount /dev/mapper/data /mnt/data; touch /mnt/data/file; sync --file-system /mnt/data");

    dmsetup(node, &format!("reload data {failing}"));
    dmsetup(node, "resume --nolockfs data");
    // The first write that is synced breaks the journal, and the next one finds that out.
    assert!(!node.succeeds("touch /mnt/data/file; sync /mnt/data/file"));
    assert!(!node.succeeds("touch /mnt/data/file; touch /mnt/data/other"));
    let summary = format!("/dev/mapper/data ({fs_type}) at /mnt/data {state}");
    wait_named(node, "storage.mounts", "NodetendStorageProblem", &[&summary]);

    dmsetup(node, &format!("reload data {working}"));
    dmsetup(node, "resume --nolockfs data");
    node.sh("umount /mnt/data; mount /dev/mapper/data /mnt/data; touch /mnt/data/other");
    wait_healthy(node);

    node.sh("umount /mnt/data");
    dmsetup(node, "remove --retry data");
    node.sh(&format!("losetup --detach {device}; rm /srv/disk"));
}

/// udev does not run in the virtual machine.
pub fn dmsetup(node: &Node, arguments: &str) {
    node.sh(&format!("DM_DISABLE_UDEV=1 dmsetup {arguments}"));
}
