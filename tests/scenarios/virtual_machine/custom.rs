//! Custom checks where only a kernel of the node's own will do: its log, and the limits of a program's cgroup.

use nodetend_lab::{Deployment, Lab, Node, slow_down, until};

const CONFIG: &str = r#"
timing: {poll: 20s, sourceDeadline: 60s}
custom:
  xid: {log: kernel, pattern: "NVRM: Xid", within: 1h}
  greedy: {run: [dd, if=/dev/zero, of=/dev/null, bs=400M, count=1], every: 1h, timeout: 5m}
  forks: {run: [sh, -c, "for _ in $(seq 400); do sleep 703 & done"], every: 1h, timeout: 5m, includeText: true}
"#;

fn lines(node: &Node, kind: &str) -> f64 {
    let series = format!("nodetend_custom_{kind}_total{{check=\"custom.xid\"}}");
    node.metric(&series).unwrap_or(f64::NAN)
}

/// Each write is one record.
fn log(node: &Node, count: u32) {
    node.sh(&format!(
        "for ((i = 0; i < {count}; i++)); do echo \"<4>NVRM: Xid $i\"; done >/dev/kmsg"
    ));
}

#[test]
#[ignore = "long suite"]
fn the_kernels_log_is_counted_and_a_program_stays_within_its_limits() {
    slow_down();
    let lab = Lab::bare(&[]);
    lab.apply_manifests(CONFIG, Deployment::Plain);
    lab.sh("kubectl -n nodetend set env daemonset/nodetend NODETEND_ALLOW_PROGRAMS=true");
    lab.install_flannel(&[]);
    let node = lab.boot(1, &[("LAB_WORLD", "vm")]);
    let laptop = lab.workstation();
    node.wait_status("custom.xid", "pass");
    until("both programs have met their limit", || {
        let report = laptop.json("node n1 --only custom").to_string();
        report.contains("may use 256 MiB") && report.contains("Cannot fork")
    });
    assert!(!node.succeeds("pgrep -fx 'sleep 703'"));
    assert_eq!(lab.sh("kubectl -n nodetend get pods -o jsonpath={..restartCount}"), "0");

    node.sh("sysctl -w kernel.printk_devkmsg=on");
    log(&node, 100);
    node.sh(&format!("kill -KILL {}", node.agent_pid()));
    log(&node, 100);
    until("the next agent has each line once", || {
        lines(&node, "matches").eq(&200.0)
    });
    assert!(lines(&node, "lost_lines").eq(&0.0));

    // More than the kernel keeps, while the agent cannot read.
    let agent = node.agent_pid();
    node.sh(&format!("kill -STOP {agent}"));
    log(&node, 10_000);
    node.sh(&format!("kill -CONT {agent}"));
    until("every line is counted or said to be lost", || {
        lines(&node, "matches") + lines(&node, "lost_lines") >= 10_200.0
    });
    let (matched, lost) = (lines(&node, "matches"), lines(&node, "lost_lines"));
    eprintln!("of 10200 lines, {matched} were counted and {lost} were lost");
    // Other records can be among the lost ones.
    assert!(lost > 0.0 && matched + lost < 10_300.0);
}
