//! A disk with nothing free, and one that holds only the images.

use nodetend_lab::{Deployment, Lab, QUICK, holds, pod, until};
use serde_json::json;

use super::{NO_IMAGE_GC, log_dir};

#[test]
fn with_no_byte_or_inode_free_the_agent_still_reports_and_repairs() {
    let config = format!("{NO_IMAGE_GC}\nevictionHard: {{nodefs.available: 0%}}");
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", &config), ("LAB_INODES", "3000")]);
    let node = lab.node(1);
    lab.deploy(&format!("{QUICK}  orphanAge: 1s\n"), Deployment::Plain);
    let logs = log_dir(&lab.start(&pod("web", "n1", "")));
    // Somebody's data is mounted into one pod's remains, and linked into another's. The kubelet would clear them up.
    let remains = "/var/log/pods/default_gone_00000000-0000-0000-0000-000000000000";
    let plain = "/var/log/pods/default_gone_00000000-0000-0000-0000-000000000001";
    node.sh(&format!(
        "systemctl stop kubelet; mkdir -p {remains}/app/volume {plain} /var/precious; touch /var/precious/data; fallocate -l 20M {remains}/app/0.log
         mount --bind /var/precious {remains}/app/volume; ln -s /var/precious {plain}/link; fallocate -l 200M {logs}/0.log.20260101-000000"
    ));
    node.sh("dd if=/dev/zero of=/var/unknown bs=1M 2>/dev/null || dd if=/dev/zero of=/var/rest bs=1k 2>/dev/null || :");
    assert!(node.space("/var").0 == 0 && !node.succeeds("fallocate -l 64k /var/more"));
    until("it reports", || {
        node.condition("NodetendDiskProblem")["message"]
            .as_str()
            .unwrap()
            .contains("/var has 0 B (0.0%) free")
    });
    let plans_for = |path: &str| {
        node.check().first("disk.pressure")["repair"]["steps"][0]
            .to_string()
            .contains(path)
    };
    until("it plans for the plain remains", || plans_for(plain));
    assert!(!plans_for(remains));
    node.allow("disk", false);
    node.repair(1, "repaired");
    node.sh(&format!(
        "test -e /var/precious/data -a -e {remains}/app/0.log -a ! -e {plain}"
    ));
    assert!(!node.file("/run/nodetend/journal").exists());

    // With no journal yet and no inode for one, it falls back to /run.
    node.allow("none", false);
    node.sh(&format!("umount {remains}/app/volume; rm -r {remains} /var/unknown /var/lib/nodetend; touch {logs}/0.log.20260102-{{100000..100190}}"));
    node.sh("mkdir /var/many; cd /var/many; seq 3000 | xargs touch 2>/dev/null || :");
    assert_eq!(node.sh("stat -fc %d /var"), "0");
    until("it reports", || {
        node.condition("NodetendDiskProblem")["message"]
            .as_str()
            .unwrap()
            .contains("/var has 0 inodes")
    });
    node.allow("disk", false);
    node.repair(1, "repaired");
    assert!(node.file("/run/nodetend/journal").exists());
}

#[test]
#[ignore = "long suite"]
fn a_separate_image_disk_has_its_own_threshold_and_can_turn_read_only() {
    let lab = Lab::with_nodes(1, &[("LAB_IMAGE_DISK", "1G"), ("LAB_KUBELET_CONFIG", NO_IMAGE_GC)]);
    let node = lab.node(1);
    lab.deploy(
        &format!("{QUICK}disk: {{minImageAge: 0s, margin: 8%}}"),
        Deployment::Plain,
    );
    lab.run(&["push", "big", "100"]);
    let mut big = pod("big", "n1", "");
    big["spec"]["containers"][0]["image"] = json!("lab.test/big:1");
    lab.start(&big);
    lab.stop("big");
    let subjects = || {
        let findings = node.check().of("disk.pressure")["findings"].as_array().unwrap().clone();
        findings
            .iter()
            .map(|finding| finding["subject"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };

    // 13% free is under the image disk's threshold of 15%, and above the node disk's 10%.
    node.fill("/var/log/syslog", 13);
    assert_eq!(subjects(), ["/var bytes"]);
    let findings = node.check();
    let near = findings.fails(
        "disk.pressure",
        &["nodefs.available<10% (hard", "the largest use is /var/log/syslog"],
    );
    assert!(
        near["severity"] == "warning" && near["repair"].is_null(),
        "no image lies on this disk: {near:#}"
    );
    holds(12, "the kubelet agrees", || !node.is("DiskPressure"));
    node.sh("rm /var/log/syslog");

    node.fill("/var/lib/containerd/unknown", 19);
    assert_eq!(subjects(), ["/var/lib/containerd bytes"]);
    node.allow("disk", false);
    // The kubelet would remove the unused image before it evicts a pod, so the finding is only information.
    assert_eq!(node.check().first("disk.pressure")["severity"], "info");
    holds(12, "nothing is deleted", || node.history().is_empty());
    node.sh("ctr -n k8s.io images ls | awk '/10[01].. MiB/ {print $1}' | xargs ctr -n k8s.io images rm --sync");
    node.fill("/var/lib/containerd/unknown", 13);
    let findings = node.check();
    assert_eq!(
        findings.fails("disk.pressure", &["imagefs.available<15% (hard"])["severity"],
        "critical"
    );
    until("the kubelet agrees", || node.is("DiskPressure"));

    // As after an I/O error, the file system refuses writes while its mount still says "rw".
    node.sh("systemctl stop kubelet containerd; pkill -KILL -x 'nodetend|containerd-shim|flanneld|sh|sleep|curl|jq'");
    let freeze = "awk '$3 == \"overlay\" && $2 != \"/\" {print $2}' /proc/mounts | xargs -r umount
                  unshare --mount sh -c 'mount --bind /var/lib/containerd /mnt && mount -o remount,ro /mnt'";
    until("nothing writes to the disk", || node.succeeds(freeze));
    assert!(!node.succeeds("touch /var/lib/containerd/new"));
    node.check()
        .fails("storage.mounts", &["at /var/lib/containerd has turned read-only"]);
}
