//! Faults that the kernel reports. Each is a real one.

use std::time::Instant;

use nodetend_lab::{Node, pod, until};
use serde_json::{Value, json};

use super::kernel::dmsetup;
use super::{wait_healthy, wait_named};
use crate::prometheus::{self, KERNEL_REPORTS};

pub const CONDITION: &str = "NodetendKernelProblem";
const SECTORS: u32 = 64 * 1024;

pub fn join(node: &Node) {
    // The serial console would slow every report down.
    node.sh("dmesg --console-level 1; modprobe --all loop dm-mod");
    wait_healthy(node);
    for check in ["oom-kills", "hung-tasks", "crashes", "filesystems", "hardware"] {
        node.wait_status(&format!("kernel.{check}"), "pass");
    }
}

pub fn oom_kill(node: &Node) {
    let before = marks(node);
    let mut greedy = pod("greedy", "n1", "dd if=/dev/zero of=/dev/null bs=96M count=1");
    greedy["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "48Mi"}});
    node.lab.create(&greedy);
    let words = "in container app of pod default/greedy was OOM-killed";
    wait_event(node, "KernelOomKills", &[words, "reached its own memory limit"]);
    wait_noted(node, "kernel.oom-kills", &["OOM kills lately", words]);
    node.lab.stop("greedy");
    assert_eq!(marks(node), before);
}

pub fn pods_volume(node: &Node) {
    let before = marks(node);
    make_disk(node, "volume");
    node.lab.apply(&local_volume());
    let mut writer = pod(
        "writer",
        "n1",
        "while :; do dd if=/dev/zero of=/scratch/file count=1 conv=fsync; sleep 3; done &",
    );
    writer["spec"]["volumes"] = json!([{"name": "scratch", "persistentVolumeClaim": {"claimName": "claim"}}]);
    node.lab.start(&writer);
    // As with a CSI volume, only the kubelet's mount is left.
    node.sh("umount /mnt/volume");
    let path = node.sh("echo /var/lib/kubelet/pods/*/volumes/kubernetes.io~local-volume/pv-1");

    // The kernel has used up its ten reports, so the agent has to look by itself.
    node.sh("sysctl -w kernel.hung_task_timeout_secs=20 kernel.hung_task_warnings=0");
    node.sh(&format!("fsfreeze --freeze {path}"));
    wait_noted(
        node,
        "kernel.hung-tasks",
        &["in container app of pod default/writer has hung in the kernel"],
    );
    node.sh(&format!("fsfreeze --unfreeze {path}"));
    until("the pod's task is no longer named", || {
        notes(node, "kernel.hung-tasks") == Some(0.0)
    });

    load_table(node, "volume", "error");
    let volume = "the volume pv-1 of pod default/writer (/dev/mapper/volume)";
    wait_event(node, "KernelFilesystems", &["an I/O error on", volume]);
    wait_noted(node, "kernel.filesystems", &[volume, "has turned read-only"]);
    node.lab.stop("writer");
    for check in ["kernel.oom-kills", "kernel.filesystems", "storage.mounts"] {
        until(&format!("{check} has cleared"), || notes(node, check) == Some(0.0));
    }
    wait_healthy(node);
    assert_eq!(marks(node), before);
}

pub fn hung_task(node: &Node) {
    make_disk(node, "data");
    node.sh("sysctl -w kernel.hung_task_warnings=10; fsfreeze --freeze /mnt/data");
    node.sh("systemd-run --no-block --unit stuck touch /mnt/data/file");
    let words = ["touch (PID", "in stuck.service has hung in the kernel"];
    eprintln!("         {}", wait_named(node, "kernel.hung-tasks", CONDITION, &words));
    wait_event(node, "KernelHungTasks", &["in stuck.service was blocked for more than"]);

    node.sh("sysctl -w kernel.hung_task_warnings=0");
    node.check().fails("kernel.hung-tasks", &words);
    restart_agent(node, "");
    assert!(node.checks_with("fail").contains(&"kernel.hung-tasks".into()));

    node.sh("fsfreeze --unfreeze /mnt/data; sysctl -w kernel.hung_task_timeout_secs=120 kernel.hung_task_warnings=10");
    wait_healthy(node);
}

pub fn nodes_disk(node: &Node) {
    load_table(node, "data", "error");
    assert!(!node.succeeds("touch /mnt/data/file; sync /mnt/data/file"));
    assert!(!node.succeeds("touch /mnt/data/file; touch /mnt/data/other"));
    let disk = "the node's disk /dev/mapper/data (/mnt/data)";
    let words = [disk, "has turned read-only"];
    eprintln!("         {}", wait_named(node, "kernel.filesystems", CONDITION, &words));
    wait_event(node, "KernelFilesystems", &["an I/O error on", disk]);
    let findings = node.check();
    findings.fails("kernel.filesystems", &words);
    assert_eq!(findings.first("storage.mounts")["caused_by"], "kernel.filesystems");

    load_table(node, "data", &linear(node, "data"));
    node.sh("umount /mnt/data; mount /dev/mapper/data /mnt/data; touch /mnt/data/other");
    wait_healthy(node);
}

/// SysRq calls the kernel's OOM killer as if the node had run out, without minutes of thrashing before.
pub fn nodes_memory(node: &Node) {
    node.lab.start(&pod("bystander", "n1", ""));
    node.sh("echo f >/proc/sysrq-trigger");
    let words = "in container app of pod default/bystander was OOM-killed: the node ran out of memory";
    wait_event(node, "KernelOomKills", &[words]);
    node.lab.stop("bystander");
    for unit in ["second", "third"] {
        node.sh(&format!(
            "systemd-run --unit {unit} --service-type exec --property OOMScoreAdjust=1000 sleep infinity
             sleep 2; echo f >/proc/sysrq-trigger"
        ));
        wait_event(node, "KernelOomKills", &[&format!("in {unit}.service was OOM-killed")]);
    }
    let words = ["OOM kills lately", "the node ran out of memory"];
    eprintln!("         {}", wait_named(node, "kernel.oom-kills", CONDITION, &words));
    wait_healthy(node);
}

/// The page is one of the stack of a process that is there for this.
pub fn bad_memory(node: &Node) {
    node.sh("systemd-run --unit victim --service-type exec sleep infinity");
    let address = node.sh("pid=$(systemctl show --value -p MainPID victim)
         end=$(awk -F '[- ]' '/\\[stack\\]/ {print $2}' /proc/$pid/maps)
         entry=$(dd if=/proc/$pid/pagemap bs=8 skip=$((0x$end / 4096 - 1)) count=1 status=none | od -An -td8)
         ((entry < 0)); echo $(((entry & (1 << 55) - 1) * 4096))");
    node.sh(&format!("echo {address} >/sys/devices/system/memory/hard_offline_page"));
    let began = Instant::now();
    until("the Node tells of the error", || node.is(CONDITION));
    eprintln!("         on the Node within {:.1?}", began.elapsed());
    wait_named(node, "kernel.hardware", CONDITION, &["an uncorrected hardware error"]);
    wait_noted(node, "kernel.hardware", &["has stopped using 4", "of memory"]);
}

pub fn panic(node: &Node) {
    node.write(
        "/etc/modprobe.d/ramoops.conf",
        "options ramoops mem_name=oops record_size=65536\n",
    );
    node.write("/etc/modules-load.d/ramoops.conf", "ramoops\n");
    let boot = node.sh("cat /proc/sys/kernel/random/boot_id");
    node.sh("modprobe ramoops; sync; systemd-run --no-block sh -c 'sleep 5; echo c >/proc/sysrq-trigger'");
    until("the Node tells of the new boot", || {
        node.object()["status"]["nodeInfo"]["bootID"] != boot
    });
    let words = ["the last boot ended in a crash: sysrq triggered crash"];
    wait_event(node, "KernelCrashes", &words);
    wait_healthy(node);
}

/// The conditions that a pod's own trouble must leave alone, with the time of their last change.
pub fn marks(node: &Node) -> [(Value, Value); 2] {
    [CONDITION, "NodetendStorageProblem"].map(|kind| {
        let condition = node.condition(kind);
        (condition["status"].clone(), condition["lastTransitionTime"].clone())
    })
}

/// `meanwhile` runs once the agent has ended, and before the kubelet has started the next.
pub fn restart_agent(node: &Node, meanwhile: &str) {
    let agent = node.agent_pid();
    node.sh(&format!(
        "kill {agent}; while [ -e /proc/{agent} ]; do sleep 0.2; done; {meanwhile}"
    ));
    until("the next agent has looked", || !node.checks_with("pass").is_empty());
}

fn notes(node: &Node, check: &str) -> Option<f64> {
    node.metric(&format!("nodetend_findings{{check=\"{check}\",severity=\"info\"}}"))
}

/// A note is not put on the Node, so its words are those of a single `check`.
#[track_caller]
fn wait_noted(node: &Node, check: &str, parts: &[&str]) {
    until(&format!("{check} has a note"), || notes(node, check) > Some(0.0));
    wait_for(&format!("a note says {parts:?}"), parts, || {
        let findings = node.check().of(check)["findings"].as_array().unwrap().clone();
        findings.iter().map(|finding| finding["summary"].to_string()).collect()
    });
}

#[track_caller]
pub fn wait_event(node: &Node, reason: &str, parts: &[&str]) {
    wait_for(&format!("an Event says {parts:?}"), parts, || node.events(reason));
}

#[track_caller]
fn wait_for(what: &str, parts: &[&str], texts: impl Fn() -> Vec<String>) {
    let has_parts = |text: &String| parts.iter().all(|part| text.contains(part));
    until(what, || {
        let found = texts().into_iter().find(has_parts);
        found.inspect(|text| eprintln!("         {text}")).is_some()
    });
}

/// An ext4 at /mnt/NAME, on a mapped device whose table can be swapped.
fn make_disk(node: &Node, name: &str) {
    node.sh(&format!(
        "truncate -s $(({SECTORS} * 512)) /srv/{name}; mkfs.ext4 -q /srv/{name}; losetup --find /srv/{name}"
    ));
    dmsetup(
        node,
        &format!("create {name} --table '0 {SECTORS} {}'", linear(node, name)),
    );
    node.sh(&format!("mount --mkdir /dev/mapper/{name} /mnt/{name}"));
}

fn linear(node: &Node, name: &str) -> String {
    let device = node.sh(&format!("losetup --noheadings --output NAME --associated /srv/{name}"));
    format!("linear {device} 0")
}

fn load_table(node: &Node, name: &str, target: &str) {
    dmsetup(node, &format!("reload {name} --table '0 {SECTORS} {target}'"));
    dmsetup(node, &format!("resume --nolockfs {name}"));
}

fn local_volume() -> Value {
    let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv-1"}, "spec": {
            "capacity": {"storage": "16Mi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/mnt/volume"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "claim", "namespace": "default"}, "spec": {
            "volumeName": "pv-1", "storageClassName": "", "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "16Mi"}}}}]})
}

pub fn in_prometheus(node: &Node) {
    prometheus::start(node.lab);
    prometheus::wait_for_panels(|expression| expression.contains(KERNEL_REPORTS));
    until("the panic's alert fires", || {
        prometheus::query(r#"ALERTS{alertname="NodetendKernelPanicked",alertstate="firing",node="n1"}"#).len() == 1
    });
}
