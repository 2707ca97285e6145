//! Floods of the kernel's log, and the agent's counts through them.

use nodetend_lab::{Node, until};

use super::kernel_log::{CONDITION, marks, restart_agent, wait_event};
use super::{look_again, wait_healthy, wait_named};

const EXT4_OF_VAR: &str = "/sys/fs/ext4/vdb";
const BURST: u32 = 5000;
const MOST_GROWTH_KIB: u64 = 2048;

/// Its lines are worded like the kernel's errors.
pub fn by_a_program(node: &Node) {
    node.sh("sysctl -w kernel.printk_devkmsg=on");
    let before = (counts(node).errors, marks(node), node.events("KernelFilesystems"));
    let line = "<2>EXT4-fs error (device vdb): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced: 12";
    let size = line.len() + 1;
    node.write("/run/flood", format!("{line}\n").repeat(BURST as usize));
    flood(node, &format!("dd if=/run/flood of=/dev/kmsg bs={size} status=none"));
    look_again(node);
    let after = (counts(node).errors, marks(node), node.events("KernelFilesystems"));
    assert_eq!(after, before);
}

pub fn by_the_kernel(node: &Node) {
    node.sh(&format!("echo 0 >{EXT4_OF_VAR}/err_ratelimit_interval_ms"));
    let events = node.events("KernelFilesystems").len();
    let before = counts(node);
    let written = flood(node, &log_errors(BURST));
    assert_accounted_for(node, before, written);

    let words = ["the node's disk /dev/vdb (/var) has had"];
    wait_named(node, "kernel.filesystems", CONDITION, &words);
    // One for the errors, and one for the finding.
    until("the flood has its Events", || {
        node.events("KernelFilesystems").len() >= events + 2
    });
    assert_eq!(node.events("KernelFilesystems").len(), events + 2);
}

/// The kernel's buffer holds fewer lines than a burst has.
pub fn overrun(node: &Node) {
    let agent = node.agent_pid();
    let before = counts(node);
    node.sh(&format!(
        "kill -STOP {agent}; {}; kill -CONT {agent}",
        log_errors(BURST)
    ));
    assert_accounted_for(node, before, BURST);
    assert!(counts(node).dropped > before.dropped);
    wait_event(node, "KernelLogOverrun", &["the kernel overwrote"]);
    assert!(node.events("KernelLogOverrun").len() <= 3);
}

pub fn restart(node: &Node) {
    let mut expected = counts(node);
    expected.errors += 300.0;
    let kills = node.events("KernelOomKills");
    restart_agent(node, &log_errors(300));
    look_again(node);
    assert_eq!(counts(node), expected);
    assert_eq!(node.events("KernelOomKills"), kills);
    assert!(node.checks_with("fail").contains(&"kernel.filesystems".into()));
    wait_healthy(node);
}

/// ext4 logs an error for each write to this file of sysfs, and goes on working.
fn log_errors(count: u32) -> String {
    format!("dd if=/dev/zero of={EXT4_OF_VAR}/trigger_fs_error bs=1 count={count} status=none")
}

/// Repeats a burst for a minute, in which the agent must not grow. Returns how many lines that made.
fn flood(node: &Node, burst: &str) -> u32 {
    let agent = node.agent_pid();
    let output = node.sh(&format!(
        "memory() {{ awk '/^(VmRSS|RssAnon):/ {{printf \"%s \", $2}} END {{print \"\"}}' /proc/{agent}/status; }}
         memory; n=0; SECONDS=0
         for end in 15 30 45 60; do while ((SECONDS < end)); do {burst}; n=$((n + {BURST})); done; memory; done; echo $n"
    ));
    let (memory, written) = output.rsplit_once('\n').unwrap();
    eprintln!("         {written} lines in a minute; KiB resident and anonymous, every 15 s: {memory:?}");
    let anonymous = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap();
    let sizes: Vec<_> = memory.lines().map(anonymous).collect();
    assert!(sizes.iter().all(|size| *size < sizes[0] + MOST_GROWTH_KIB), "{sizes:?}");
    assert_eq!(node.agent_pid(), agent);
    written.parse().unwrap()
}

/// Other lines of the kernel can be among those dropped, so the sum may be higher.
#[track_caller]
fn assert_accounted_for(node: &Node, before: Counts, written: u32) {
    let added = || {
        let now = counts(node);
        (now.errors - before.errors, now.dropped - before.dropped)
    };
    until("every line is counted, or said to be dropped", || {
        let (counted, dropped) = added();
        counted + dropped >= written.into()
    });
    look_again(node);
    let (counted, dropped) = added();
    eprintln!("         of {written} errors, {counted} were counted and {dropped} dropped");
    assert!(counted <= written.into());
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Counts {
    errors: f64,
    dropped: f64,
}

fn counts(node: &Node) -> Counts {
    let of = |kind: &str| node.metric(&format!("nodetend_kernel_reports_total{{kind=\"{kind}\"}}"));
    Counts {
        errors: of("filesystem-error").unwrap(),
        dropped: of("dropped").unwrap(),
    }
}
