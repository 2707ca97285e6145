//! The kernel's own NFS server and client. Each volume is a directory of one export, as a provisioner makes them.

use nodetend_lab::{Node, pod, until};
use serde_json::json;

use super::{look_again, summaries, wait_healthy, wait_named};

const CHECK: &str = "storage.mounts";
const CONDITION: &str = "NodetendStorageProblem";

pub fn mount(node: &Node) {
    node.write(
        "/etc/exports",
        "/srv/export 127.0.0.1(rw,no_root_squash,no_subtree_check)\n",
    );
    node.write("/etc/nfs.conf.d/lab.conf", "[nfsd]\nthreads=2\ngrace-time=10\n");
    node.sh("mkdir -p /srv/export/{kept,removed,soft,hard} /mnt/{soft,hard}; systemctl start nfs-server");
    for name in ["kept", "removed"] {
        let mut user = pod(name, "n1", "");
        let volume = json!({"server": "127.0.0.1", "path": format!("/srv/export/{name}")});
        user["spec"]["volumes"] = json!([{"name": "scratch", "nfs": volume}]);
        node.lab.start(&user);
    }
    // With these options each is a file system of its own, apart from that of the pods.
    node.sh("mount -t nfs -o soft,timeo=100,retrans=1 127.0.0.1:/srv/export/soft /mnt/soft");
    node.sh("mount -t nfs -o hard,nosharecache 127.0.0.1:/srv/export/hard /mnt/hard");
    wait_healthy(node);
}

pub fn dead_server(node: &Node) {
    let agent = node.agent_pid();
    node.sh("rpc.nfsd 0");
    let of_pods = ["has not answered", "used by default/kept", "default/removed"];
    wait_named(node, CHECK, CONDITION, &of_pods);
    wait_named(node, CHECK, CONDITION, &["/mnt/hard has not answered"]);
    assert!(!node.succeeds("stat --file-system /mnt/soft"));
    look_again(node);
    wait_named(node, CHECK, CONDITION, &["/mnt/soft has not answered"]);
    assert_eq!(node.checks_with("fail"), [CHECK]);
    until("every other check has a verdict", || {
        node.checks_with("unknown").is_empty()
    });

    // The agent's unanswered question does not keep the mount busy.
    node.sh("umount --internal-only /mnt/hard");

    node.sh("rpc.nfsd 2");
    wait_healthy(node);
    assert_eq!(node.agent_pid(), agent);
    node.sh("umount /mnt/soft");
}

pub fn stale_volume(node: &Node) {
    node.sh("rmdir /srv/export/removed");
    let summary = wait_named(node, CHECK, CONDITION, &["/srv/export/removed", "is stale"]);
    assert!(summary.ends_with("used by default/removed"), "{summary}");
    assert_eq!(summaries(node), [summary]);

    node.lab.stop("removed");
    wait_healthy(node);
    node.lab.stop("kept");
}
