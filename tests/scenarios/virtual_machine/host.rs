//! PIDs, inotify and the clock. They belong to a whole kernel, so only this node can run out of them.

use nodetend_lab::{Deployment, Lab, Node, http_get, pod, slow_down, until};
use serde_json::json;

use super::{wait_healthy, wait_named};

const CONFIG: &str = "
timing: {poll: 10s, sourceDeadline: 60s, mountDeadline: 20s, verify: 10m, grace: 1m, stayUp: 5s}
limits: {coolDown: 0s}
";
const CONDITION: &str = "NodetendHostProblem";
const PIDS: &str = "kernel.pid_max";
const THREADS: &str = "kernel.threads-max";
const INSTANCES: &str = "fs.inotify.max_user_instances";

/// It takes its orders over HTTP, since no command can be started on a node that has no PID left.
const HOG: &str = r#"
import ctypes, os, socket, threading
threading.stack_size(1 << 18)
libc, threads, instances = ctypes.CDLL(None), [], []

def end_threads(count):
    for _ in range(count):
        stop, thread = threads.pop()
        stop.set()
        thread.join()

server = socket.create_server(("", 8000))
while True:
    client = server.accept()[0]
    order = client.recv(999).split()[1]
    if order == b"/all-threads":
        try:
            while True:
                stop = threading.Event()
                thread = threading.Thread(target=stop.wait)
                thread.start()
                threads.append((stop, thread))
        except RuntimeError:
            pass
    elif order == b"/fewer-threads":
        end_threads(100)
    elif order == b"/all-instances":
        while (instance := libc.inotify_init()) >= 0:
            instances.append(instance)
    elif order == b"/nothing":
        end_threads(len(threads))
        while instances:
            os.close(instances.pop())
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    client.close()
"#;

#[test]
#[ignore = "long suite"]
fn exhausted_pids_and_inotify_instances_are_named_and_their_limits_raised_and_put_back() {
    slow_down();
    let lab = Lab::bare(&[]);
    lab.apply_manifests(CONFIG, Deployment::Plain);
    lab.install_flannel(&[]);
    let node = lab.boot(1, &[("LAB_WORLD", "vm"), ("LAB_DISK", "2G")]);
    node.write("/etc/nodetend.yaml", CONFIG);
    start_hog(&node);
    wait_healthy(&node);
    assert_eq!(node.check().first("host.memory")["severity"], "info");
    until("the clock's grace after the boot is over", || {
        node.check().first("host.clock")["subject"] == "synchronisation"
    });

    inotify_instances(&node);
    pids(&node);
    threads(&node);

    node.sh("date --set '+2 minutes'");
    wait_named(&node, "host.clock", CONDITION, &["ahead of the API server's"]);
    let now = lab.sh("date +%s");
    node.sh(&format!("date --set @{now}"));
    wait_cleared(&node, "host.clock");
}

fn inotify_instances(node: &Node) {
    order(node, "/all-instances");
    let parts = ["root uses", " of 128 inotify instances", "pod default/hog (python3"];
    eprintln!("{}", wait_named(node, "host.files", CONDITION, &parts));
    let plan = is_raised(node, "host.files", INSTANCES, 1);

    let refusal = node.output(&format!("/lab/agent/nodetend --config /etc/nodetend.yaml undo {plan}"));
    let words = String::from_utf8_lossy(&refusal.stderr);
    assert!(words.contains("cannot go back to 128"), "{refusal:?}");
    assert_eq!(limit(node, INSTANCES), 1024);

    order(node, "/nothing");
    node.nodetend(&format!("undo {plan}"));
    node.repair(2, "undone");
    assert_eq!(limit(node, INSTANCES), 128);
    wait_cleared(node, "host.files");
}

fn pids(node: &Node) {
    let (agent, before) = (node.agent_pid(), limit(node, PIDS));
    node.sh(&format!("sysctl -w {PIDS}=2500"));
    order(node, "/all-threads");
    let parts = ["of 2500 PIDs", "pod default/hog (python3"];
    eprintln!("{}", wait_named(node, "host.pids", CONDITION, &parts));
    order(node, "/nothing");
    wait_cleared(node, "host.pids");
    assert_eq!(node.agent_pid(), agent, "the agent has not outlasted it");
    node.sh(&format!("sysctl -w {PIDS}={before}"));
    wait_healthy(node);
}

fn threads(node: &Node) {
    node.sh(&format!("sysctl -w {THREADS}=1000"));
    order(node, "/all-threads");
    order(node, "/fewer-threads");
    let parts = ["of 1000 threads", "pod default/hog (python3"];
    eprintln!("{}", wait_named(node, "host.pids", CONDITION, &parts));
    let plan = is_raised(node, "host.pids", THREADS, 3);
    order(node, "/nothing");
    node.nodetend(&format!("undo {plan}"));
    node.repair(4, "undone");
    assert_eq!(limit(node, THREADS), 1000);
    wait_cleared(node, "host.pids");
}

fn start_hog(node: &Node) {
    node.write("/root/hog.py", HOG);
    let mut hog = pod("hog", "n1", "exec chroot /scratch /usr/bin/python3 /root/hog.py");
    hog["spec"]["hostNetwork"] = true.into();
    hog["spec"]["volumes"] = json!([{"name": "scratch", "hostPath": {"path": "/"}}]);
    node.lab.start(&hog);
}

/// Each order is harmless to repeat.
fn order(node: &Node, path: &str) {
    let address = format!("{}:8000", node.address());
    until(&format!("the pod has {path}"), || http_get(&address, path).is_some());
}

fn limit(node: &Node, key: &str) -> u32 {
    node.sh(&format!("sysctl -n {key}")).parse().unwrap()
}

#[track_caller]
fn wait_cleared(node: &Node, check: &str) {
    node.wait_status(check, "pass");
    until("the condition is False", || {
        node.condition(CONDITION)["status"] == "False"
    });
}

/// The repair is the journal's record number `count`. Returns its plan.
#[track_caller]
fn is_raised(node: &Node, check: &str, key: &str, count: usize) -> String {
    let before = limit(node, key);
    node.allow(check, false);
    let record = node.repair(count, "repaired");
    assert!(limit(node, key) >= 2 * before);
    wait_cleared(node, check);
    node.set("annotations", &json!({"nodetend.io/repair": null}));
    record["plan"].as_str().unwrap().into()
}
