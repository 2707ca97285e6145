//! What fills a disk is named, with its size.

use nodetend_lab::{Lab, Node, QUICK, pod, until};
use serde_json::Value;

use super::empty_dir;

#[track_caller]
fn assert_leads(node: &Node, resource: &str, name: &str, size: u64) {
    let findings = node.check();
    let finding = findings.of("disk.pressure")["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["subject"] == format!("/var {resource}"))
        .unwrap();
    let first = &finding["evidence"]["usage"][0];
    assert!(
        first["what"].as_str().unwrap().contains(name) && finding["summary"].as_str().unwrap().contains(name),
        "{finding:#}"
    );
    assert!(
        first[resource].as_u64().unwrap().abs_diff(size) <= size / 20,
        "{size} against {first}"
    );
}

#[test]
fn each_cause_of_a_full_disk_is_named_first_with_its_size() {
    const SIZE: u64 = 400 << 20;
    let lab = Lab::with_nodes(
        1,
        &[
            ("LAB_KUBELET_CONFIG", "containerLogMaxSize: 10Gi"),
            ("LAB_INODES", "20000"),
        ],
    );
    let node = lab.node(1);
    node.write("/etc/nodetend.yaml", format!("{QUICK}disk: {{margin: 40%}}"));
    let on_host = [
        (
            "fallocate -l 400M /var/log/syslog",
            "/var/log/syslog",
            "rm /var/log/syslog",
        ),
        (
            "mkdir -p /var/lib/docker/overlay2/a; fallocate -l 400M /var/lib/docker/overlay2/a/x",
            "other runtime's data: /var/lib/docker",
            "rm -r /var/lib/docker",
        ),
        (
            "mkdir -p /var/log/journal/old; fallocate -l 400M /var/log/journal/old/system@1.journal",
            "systemd journal",
            "rm -r /var/log/journal/old",
        ),
        (
            "fallocate -l 400M /var/log/app.log; systemd-run -q -u holder -p Type=exec -p StandardOutput=append:/var/log/app.log sleep 1d; rm /var/log/app.log",
            "deleted but open: /var/log/app.log, held by sleep",
            "systemctl stop holder",
        ),
        (
            "mkdir /var/a; fallocate -l 400M /var/a/dump; for n in 1 2 3; do ln /var/a/dump /var/a/dump$n; done; truncate -s 900G /var/sparse",
            "/var/a/dump",
            "rm -r /var/a /var/sparse",
        ),
    ];
    for (make, name, remove) in on_host {
        node.sh(make);
        assert_leads(&node, "bytes", name, SIZE);
        node.sh(remove);
    }
    let line = "x".repeat(4000);
    let in_pods = [
        (
            "dd if=/dev/zero of=/scratch/x bs=1M count=400".to_owned(),
            "emptyDir scratch of pod default/cause",
        ),
        (
            "dd if=/dev/zero of=/x bs=1M count=400".to_owned(),
            "writable layer app of pod default/cause",
        ),
        (
            format!("yes {line} | head -c {SIZE}"),
            "container logs of pod default/cause",
        ),
    ];
    for (script, name) in in_pods {
        let free = node.space("/var").0;
        let cause = lab.start(&pod("cause", "n1", &format!("{script}; touch /scratch/done")));
        until("the pod has written", || {
            node.file(&format!("{}/done", empty_dir(&cause))).exists()
        });
        node.sh("sync -f /var");
        assert_leads(&node, "bytes", name, SIZE);
        lab.stop("cause");
        until("its data is gone", || node.space("/var").0 + SIZE / 10 > free);
    }
    // An image is there twice: as it came, and unpacked.
    for (namespace, name) in [("moby", "containerd namespace moby"), ("k8s.io", "unused images")] {
        lab.sh(&format!(
            "{0}/tests/lab/lab archive big 200 | {0}/tests/lab/lab exec 1 ctr -n {namespace} images import -",
            nodetend_lab::repository().display()
        ));
        assert_leads(&node, "bytes", name, SIZE);
        node.sh(&format!("for image in $(ctr -n {namespace} images ls | awk '/20[01].. MiB/ {{print $1}}'); do ctr -n {namespace} images rm --sync $image; done"));
    }
    node.sh("mkdir -p /var/spool/queue; cd /var/spool/queue; seq 12000 | xargs touch");
    assert_leads(&node, "inodes", "/var/spool/queue", 12_000);

    let snapshot: Value = serde_json::from_str(&node.nodetend("snapshot")).unwrap();
    let filesystem = &snapshot["disks"]["seen"]["filesystems"][0];
    let entries = filesystem["usage"]["seen"]["entries"].as_array().unwrap();
    let sum: u64 = entries
        .iter()
        .map(|entry| entry["size"]["inodes"].as_u64().unwrap())
        .sum();
    let used = filesystem["used"]["inodes"].as_u64().unwrap();
    assert!(sum.abs_diff(used) <= 5, "{sum} against {used}");
    assert!(node.nodetend("check").contains("What fills /var"));
}
