//! The "By hand" lines of a full disk, pasted as they stand.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, pod, until};
use serde_json::json;

use super::{NO_IMAGE_GC, paste};

/// After `make` the finding has each of `parts`, and its lines end the shortage.
#[track_caller]
fn mends(node: &Node, make: &str, parts: &[&str]) {
    node.sh(make);
    let findings = node.check();
    let finding = findings.fails("disk.pressure", parts);
    paste(node, finding);
    let after = node.check();
    assert_eq!(
        after.of("disk.pressure")["status"],
        "pass",
        "{finding:#} left {:#}",
        after.of("disk.pressure")
    );
}

/// After `make` the finding has each of `parts`, and its lines leave the disk as it is. Returns what they print.
#[track_caller]
fn spares(node: &Node, make: &str, parts: &[&str]) -> String {
    node.sh(make);
    let printed = paste(node, node.check().fails("disk.pressure", parts));
    assert!(node.space("/var").0 < 550 << 20);
    printed
}

/// After `setup`, pasting the finding's lines frees nothing, and running the commands in its `# if …: ` comments does.
#[track_caller]
fn assert_frees_after_confirmation(node: &Node, setup: &str, parts: &[&str]) {
    spares(node, setup, parts);
    super::paste_conditional_commands(node, node.check().first("disk.pressure"));
    assert_eq!(node.check().of("disk.pressure")["status"], "pass");
}

#[test]
fn the_lines_for_each_cause_free_the_disk_and_spare_what_is_in_use() {
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", NO_IMAGE_GC)]);
    let node = lab.node(1);
    let config = format!("{QUICK}disk: {{margin: 40%}}");
    node.write("/etc/nodetend.yaml", &config);
    files(&node);
    hidden_space(&node);
    let import = format!(
        "{0}/tests/lab/lab archive big 200 | {0}/tests/lab/lab exec 1 ctr -n moby images import -",
        nodetend_lab::repository().display()
    );
    lab.sh(&import);
    assert_frees_after_confirmation(&node, ":", &["containerd namespace moby", "lists Docker's images"]);
    let interrupt_import = "truncate -s 400M /tmp/layer; mkfifo /tmp/stream
        ctr -n k8s.io images import --local /tmp/stream >/dev/null 2>&1 & import_pid=$!
        exec 3>/tmp/stream; tar -C /tmp -cf - layer | head -c 399M >&3 || :
        kill -KILL $import_pid; rm /tmp/layer /tmp/stream";
    mends(
        &node,
        interrupt_import,
        &[
            "the largest use is containerd lease",
            "of an unfinished pull or import (39",
        ],
    );
    assert!(node.sh("ctr -n k8s.io images ls -q").contains("pause"));
    lab.deploy(&config, Deployment::Plain);
    local_volume(&node);
}

fn files(node: &Node) {
    let hold = |unit: &str, path: &str| {
        format!(
            "fallocate -l 400M {path}; systemd-run -q -u {unit} -p Type=exec -p StandardOutput=append:{path} sleep 1d"
        )
    };
    mends(
        node,
        r"mkdir -p /var/crash; fallocate -l 400M /var/crash/$'it\'s a\nnew $(line) \xff\\x41'",
        &[
            r"/var/crash/it's a\\x0anew $(line) \\xff\\x5cx41",
            "no process has it open",
        ],
    );
    assert_frees_after_confirmation(node, "fallocate -l 400M /var/tmp/dump.sql", &["if it is nobody's data"]);
    mends(
        node,
        &hold("logger", "/var/log/app.log"),
        &["truncate", "it stays open in logger.service"],
    );
    mends(
        node,
        "fallocate -l 400M /var/log/app.log; rm /var/log/app.log",
        &["deleted but open", "loses the deleted log that logger.service has open"],
    );
    node.sh("systemctl is-active logger");
    mends(
        node,
        "cd /var/log; touch syslog; for n in $(seq 10); do fallocate -l 40M syslog.$n; done
         echo kept >syslog.11; systemd-run -q -p Type=exec -p StandardInput=file:/var/log/syslog.11 sleep 1d",
        &["loses 10 rotated logs", "disk.hostLogs"],
    );
    node.sh("test -e /var/log/syslog -a -s /var/log/syslog.11; mkdir /var/lib/db");
    spares(
        node,
        &hold("db", "/var/lib/db/000003.log"),
        &["is in use by db.service"],
    );
    assert_frees_after_confirmation(node, "rm /var/lib/db/000003.log", &["interrupts db.service"]);
}

fn hidden_space(node: &Node) {
    assert_frees_after_confirmation(
        node,
        "mkdir /var/backup; fallocate -l 400M /var/backup/early; mount -t tmpfs tmpfs /var/backup; touch /var/backup/late",
        &[
            "the largest use is what lies hidden under the mount at /var/backup",
            "may be the only copy",
        ],
    );
    node.sh("test -e /var/backup/late");
    spares(
        node,
        "mkdir -p /var/app/current; fallocate -l 400M /var/app/current/data; mount --bind /var/app/current /var/app",
        &["under the mount at /var/app", "another mount shows them"],
    );
    node.sh("test -s /var/app/data; umount /var/app; rm -r /var/app");
    let printed = spares(
        node,
        "fallocate -l 400M /var/image; touch /run/image; mount --bind /var/image /run/image; rm /var/image",
        &["of what is used) is not attributed"],
    );
    assert!(printed.contains("/image//deleted /run/image"), "{printed}");
    node.sh("umount /run/image");
}

fn local_volume(node: &Node) {
    let lab = node.lab;
    node.sh("mkdir -p /var/volumes/small /var/volumes/large");
    let mut db = pod("db", "n1", "");
    let on_node = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
        {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}]}});
    for (name, kind) in [("small", "hostPath"), ("large", "local")] {
        lab.apply(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: pv-{name}}}, spec: {{accessModes: [ReadWriteOnce], \
               capacity: {{storage: 1Mi}}, {kind}: {{path: /var/volumes/{name}}}, nodeAffinity: {on_node}}}}}\n---\n\
             {{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{volumeName: pv-{name}, \
               accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Mi}}}}}}}}"
        ));
        let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        db["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        let mounts = db["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
        mounts.push(json!({"name": name, "mountPath": format!("/{name}")}));
    }
    lab.start(&deployment(&db, 1));
    let printed = spares(
        node,
        "fallocate -l 20M /var/volumes/small/index; fallocate -l 380M /var/volumes/large/table",
        &[
            "the largest use is claim large of pod default/db-",
            "claim small of pod",
            "in Deployment db",
        ],
    );
    assert!(printed.contains("/var/volumes/large/table"), "{printed}");
    until("the namespace has its metric", || {
        node.metric(r#"nodetend_filesystem_namespace_usage_bytes{pod_namespace="default",role="nodefs"}"#) > Some(4e8)
    });
}
