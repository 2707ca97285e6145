//! Provisioners, the NFS client, and mounts that stop answering.

use nodetend_lab::{Deployment, Lab, Node, QUICK, holds, pod, until};
use serde_json::json;

use crate::cluster_view::problems;

#[test]
fn a_pending_claim_is_traced_to_both_faults_of_its_provisioner() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.start_provisioner(false);
    assert_eq!(node.check().of("storage.provisioner")["status"], "pass");
    let view = lab.fleet("");
    assert_eq!(problems(&view, "storage.provisioner"), [] as [&serde_json::Value; 0]);
    assert_eq!(
        problems(&view, "fleet.claims")[0]["severity"],
        "info",
        "a new claim is no problem yet"
    );
    lab.stop("provisioner");

    broken_provisioner_is_diagnosed(&node);

    node.write("/etc/nodetend.yaml", format!("{QUICK}  logAge: 2s\n"));
    until("old errors raise nothing", || {
        node.check().of("storage.provisioner")["status"] == "pass"
    });

    assert_eq!(node.check().of("storage.nfs-client")["status"], "pass");
    lab.apply("{apiVersion: v1, kind: PersistentVolume, metadata: {name: share}, spec: {storageClassName: nfs, accessModes: [ReadWriteMany],\n capacity: {storage: 1Mi}, nfs: {server: 192.168.77.1, path: /export}}}");
    let mut user = pod("user", "n1", "");
    user["spec"]["volumes"] = json!([{"name": "scratch", "persistentVolumeClaim": {"claimName": "data"}}]);
    lab.create(&user);
    until("the missing helper is found", || {
        node.check().of("storage.nfs-client")["status"] == "fail"
    });
    node.check()
        .fails("storage.nfs-client", &["default/user", "apt-get install nfs-common"]);
}

/// Incident 3. The pod `provisioner` and the claim stay.
pub fn broken_provisioner_is_diagnosed(node: &Node) {
    let lab = node.lab;
    lab.start_provisioner(true);
    let findings = node.check();
    findings.fails(
        "storage.provisioner",
        &[
            "needs selfLink",
            "nfs-subdir-external-provisioner:v4.0.2",
            "may not create events",
        ],
    );
    assert!(
        !findings
            .of("storage.provisioner")
            .to_string()
            .contains("RemoveSelfLink")
    );
    let view = lab.fleet("");
    let mut causes = problems(&view, "storage.provisioner");
    // An agent, where one runs, reports the same of its node.
    causes.retain(|cause| cause["affected"][0]["name"] != node.name);
    assert_eq!(causes.len(), 2, "{view:#}");
    assert!(causes.iter().all(|cause| cause["affected"]
        == json!([{"name": "default/data", "detail": "Pending; StorageClass nfs, provisioner example.test/nfs"}])));
    causes[1]["fix"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|command| drop(lab.sh(command.as_str().unwrap())));
    assert_eq!(
        lab.sh("kubectl auth can-i create events -n other --as system:serviceaccount:default:default"),
        "yes"
    );
}

fn outlasts_a_dead_mount(seconds: u64) {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(
        &format!("{QUICK}  mountDeadline: 2s\ndisk: {{margin: 40%}}"),
        Deployment::WithDrain,
    );
    let web = lab.start(&nodetend_lab::deployment(&pod("web", "n1", ""), 1));
    node.dead_mount(&format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~nfs/data",
        web["metadata"]["uid"].as_str().unwrap()
    ));
    // A short disk makes the agent walk the tree around the mount.
    node.fill("/var/log/syslog", 40);
    node.install_like_kubespray();
    node.wait_status("storage.mounts", "fail");
    node.allow("kubelet", true);
    node.withheld("gone:/export does not answer, and a restarted kubelet may hang on it");
    let findings = node.check();
    findings.fails("storage.mounts", &["gone:/export", "used by default/web-"]);
    findings.fails("disk.pressure", &["the largest use is /var/log/syslog"]);

    let pid = node.agent_pid();
    let status = |field: &str| {
        node.sh(&format!("awk '/^{field}:/ {{print $2}}' /proc/{pid}/status"))
            .parse::<u64>()
            .unwrap()
    };
    let threads = status("Threads");
    let memory = status("RssAnon");
    let looked_at = || node.metric("nodetend_last_look_timestamp_seconds").unwrap();
    holds(seconds, "the other checks stay fresh", || {
        let before = looked_at();
        until("it looks again", || looked_at() > before);
        node.checks_with("unknown").is_empty()
            && node.sh(&format!("grep -lx mount-probe /proc/{pid}/task/*/comm | wc -l")) == "1"
    });
    // Threads for reading files come and go, a few at a time.
    assert!(
        status("Threads") <= threads + 4 && status("RssAnon") <= memory * 2,
        "it began with {threads} threads and {memory} KiB"
    );
    assert_eq!(node.history(), [] as [serde_json::Value; 0]);

    node.allow("none", false);
    node.sh(&format!("kill {pid}"));
    until("the process exits", || !node.file(&format!("/proc/{pid}")).exists());
    node.sh("systemctl stop dead-mount");
    until("the mount is stale now", || {
        node.check().of("storage.mounts").to_string().contains("is stale")
    });
    node.sh("umount -l $(awk '/^gone/ {print $2}' /proc/mounts)");
    assert_eq!(node.check().of("storage.mounts")["status"], "pass");
}

#[test]
fn a_dead_mount_can_be_unmounted_while_the_agent_waits_for_it() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(&format!("{QUICK}  mountDeadline: 2s\n"), Deployment::Plain);
    node.dead_mount("/mnt/share");
    node.wait_status("storage.mounts", "fail");
    node.sh("umount --internal-only --no-canonicalize /mnt/share");
    node.wait_status("storage.mounts", "pass");
}

#[test]
fn a_dead_mount_is_named_and_stalls_nothing_else() {
    outlasts_a_dead_mount(10);
}

#[test]
#[ignore = "long suite"]
fn a_mount_that_is_dead_for_five_minutes_costs_no_threads_or_memory() {
    outlasts_a_dead_mount(300);
}
