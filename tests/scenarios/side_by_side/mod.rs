//! The real node-problem-detector beside nodetend, with each Linux monitor of its `config/`. This is `make test-npd`.

mod pair;

use std::collections::BTreeSet;

use nodetend_lab::{Lab, Node, slow_down, until_within};
use pair::{Kind, Pair};

const OF_THE_KERNEL: &[&str] = &["kernel-monitor", "readonly-monitor"];
const OF_OTHER_LOGS: &[&str] = &[
    "abrt-adaptor",
    "disk-log-message-filelog",
    "docker-monitor",
    "docker-monitor-filelog",
    "kernel-monitor-filelog",
    "systemd-monitor",
];
const OF_SCRIPTS_AND_HEALTH: &[&str] = &[
    "custom-plugin-monitor",
    "iptables-mode-monitor",
    "network-problem-monitor",
    "health-checker-containerd",
    "health-checker-kubelet",
];
/// Docker's health has the same condition as containerd's, so it runs apart from that.
const OF_COUNTS: &[&str] = &[
    "docker-monitor-counter",
    "kernel-monitor-counter",
    "systemd-monitor-counter",
    "health-checker-docker",
];

const CORRUPT_IMAGE: &str = "Error trying v2 registry: failed to register layer: rename /var/lib/docker/image/a \
                             /var/lib/docker/image/b: directory not empty";
const CORRUPT_OVERLAY: &str = "Handler returned error: readlink /var/lib/docker/overlay2/l: invalid argument";

fn names_in(dir: &str) -> BTreeSet<String> {
    let entries = std::fs::read_dir(pair::source().join(dir)).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn files(groups: &[&[&str]]) -> BTreeSet<String> {
    groups.concat().iter().map(|name| format!("{name}.json")).collect()
}

/// Upstream's samples of the kernel's log, and then ours.
fn kernel_lines() -> String {
    let dir = "test/kernel_log_generator/problems";
    let read = |name| std::fs::read_to_string(pair::source().join(dir).join(name)).unwrap();
    let mut samples: Vec<_> = names_in(dir).into_iter().map(read).collect();
    samples.push(include_str!("kernel.log").into());
    let lines: Vec<_> = samples.iter().flat_map(|sample| sample.lines()).collect();
    lines.join("\n") + "\n"
}

fn journal(node: &Node, identifier: &str, times: usize, line: &str) {
    node.sh(&format!(
        "for _ in $(seq {times}); do echo '{line}'; done | systemd-cat -t {identifier}"
    ));
}

#[test]
#[ignore = "needs node-problem-detector"]
fn every_linux_monitor_of_upstream_is_among_those_compared() {
    let mut upstream = names_in("config");
    upstream.retain(|name| name.contains(".json") && !name.starts_with("windows-") && !name.contains("system-stats"));
    assert_eq!(
        upstream,
        files(&[OF_THE_KERNEL, OF_OTHER_LOGS, OF_SCRIPTS_AND_HEALTH, OF_COUNTS])
    );
}

#[test]
#[ignore = "needs node-problem-detector"]
fn the_kernels_log_gives_the_same_reports() {
    assert!(pair::binary().exists() && pair::source().exists());
    slow_down();
    let lab = Lab::bare(&[]);
    compare_kernel_logs(&lab.boot(1, &[("LAB_WORLD", "vm")]));
}

fn compare_kernel_logs(node: &Node) {
    pair::install(node, files(&[OF_THE_KERNEL]));
    let pair = Pair::start(node, Kind::Logs, OF_THE_KERNEL);
    pair.agree_on(&["condition KernelDeadlock False", "condition ReadonlyFilesystem False"]);
    node.write("/tmp/lines", kernel_lines());
    // The kernel refuses a longer record.
    node.sh(r#"sysctl -w kernel.printk_devkmsg=on; while read -r line; do echo "<4>${line:0:900}"; done </tmp/lines >/dev/kmsg"#);
    pair.agree_on(&[
        "condition KernelDeadlock True DockerHung",
        "condition ReadonlyFilesystem True",
        "condition XfsShutdown True",
        "condition CperHardwareErrorFatal True",
        "event kernel-monitor Warning OOMKilling",
        "event kernel-monitor Warning KernelOops",
    ]);
}

#[test]
#[ignore = "needs node-problem-detector"]
fn files_the_journal_and_plugins_give_the_same_reports() {
    let scripts = names_in("config/plugin")
        .into_iter()
        .map(|name| format!("plugin/{name}"));
    let binary = pair::binary();
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    pair::install(
        &node,
        scripts.chain(files(&[OF_OTHER_LOGS, OF_SCRIPTS_AND_HEALTH, OF_COUNTS])),
    );
    for helper in ["log-counter", "health-checker"] {
        let content = std::fs::read(binary.with_file_name(helper)).expect(helper);
        node.write(&format!("/home/kubernetes/bin/{helper}"), content);
    }
    // The real health-checker asks through crictl, which the lab lacks.
    node.write("/usr/bin/crictl", "#!/bin/sh\nexec ctr --connect-timeout 2s version\n");
    node.sh("chmod +x /usr/bin/crictl /home/kubernetes/bin/*");
    compare_logs(&node);
    compare_scripts_and_health(&node);
    compare_counts(&node);
}

fn compare_logs(node: &Node) {
    node.sh("touch /var/log/{kern.log,docker.log,messages}");
    let pair = Pair::start(node, Kind::Logs, OF_OTHER_LOGS);
    pair.agree_on(&[
        "condition KernelDeadlock False",
        "event systemd-monitor Warning ContainerdStart",
    ]);
    node.write("/tmp/lines", kernel_lines());
    node.sh(&format!(
        r#"now=$(date '+%b %e %T')
           sed "s/^/$now n1 kernel: [  12.345678] /" /tmp/lines >>/var/log/kern.log
           echo "$now n1 smartd[7]: Device: /dev/sda, 120 Currently unreadable (pending) sectors" >>/var/log/messages
           echo "time=\"$(date +%FT%T.%N%:z)\" level=error msg=\"{CORRUPT_IMAGE}\"" >>/var/log/docker.log"#
    ));
    journal(node, "dockerd", 2, CORRUPT_OVERLAY);
    journal(
        node,
        "dockerd",
        1,
        "OCI runtime start failed: container process is already dead: unknown",
    );
    journal(node, "abrt-notification", 1, "Process 812 (worker) crashed in main()");
    journal(node, "another", 1, "Process 813 (worker) crashed in main()");
    pair.agree_on(&[
        "condition KernelDeadlock True DockerHung",
        "condition CorruptDockerOverlay2 True",
        "event kernel-monitor Warning OOMKilling",
        "event docker-monitor Warning CorruptDockerImage",
        "event docker-monitor Warning DockerContainerStartupFailure",
        r#"problem_counter{reason="CCPPCrash"} 1"#,
    ]);
    pair.stop();
}

fn compare_scripts_and_health(node: &Node) {
    let pair = Pair::start(node, Kind::Plugins, OF_SCRIPTS_AND_HEALTH);
    pair.agree_on(&[
        "condition NTPProblem True NTPIsDown",
        "condition KubeletUnhealthy False",
        "condition ContainerRuntimeUnhealthy False",
        "event network-custom-plugin-monitor Warning DNSUnreachable",
    ]);
    node.sh("systemd-run -q -u ntp sleep infinity; systemctl stop kubelet containerd");
    pair.agree_on(&[
        "condition NTPProblem False NTPIsUp",
        "condition KubeletUnhealthy True",
        "condition ContainerRuntimeUnhealthy True ContainerdUnhealthy",
    ]);
    node.sh("systemctl start containerd kubelet");
    pair.agree_on(&[
        "condition KubeletUnhealthy False",
        "condition ContainerRuntimeUnhealthy False",
    ]);
    pair.stop();
}

fn compare_counts(node: &Node) {
    until_within(
        400,
        "the five minutes after the boot are over, which the kubelet's rule leaves out",
        || node.succeeds("[ $(ps -o etimes= -p 1) -gt 305 ]"),
    );
    journal(node, "systemd", 6, "Started kubelet.service - kubelet.");
    journal(node, "systemd", 6, "Starting docker.service...");
    journal(node, "systemd", 2, "Stopping docker.service...");
    journal(
        node,
        "kernel",
        3,
        "unregister_netdevice: waiting for lo to become free. Usage count = 1",
    );
    journal(node, "dockerd", 8, CORRUPT_OVERLAY);
    let pair = Pair::start(node, Kind::Plugins, OF_COUNTS);
    pair.agree_on(&[
        "condition FrequentKubeletRestart True",
        "condition FrequentDockerRestart False",
        "condition FrequentUnregisterNetDevice True",
        "condition CorruptDockerOverlay2 True",
        "condition ContainerRuntimeUnhealthy True DockerUnhealthy",
    ]);
}
