//! Hung tasks, on a copy of /proc.

use std::time::Duration;

use jiff::SignedDuration;
use nodetend::host::blocked_tasks::{self, Search};
use nodetend::host::culprits::Culprits;
use nodetend::model::{HungReport, NoVerdict, Observed, Severity, Status, Task};

use super::{KUBELET, Machine, container_cgroup};

const CHECK: &str = "kernel.hung-tasks";

impl Machine {
    fn thread(&self, name: &str, cgroup: &str, state: char, switches: u32) {
        let status = format!(
            "State:\t{state}\nTgid:\t7\nvoluntary_ctxt_switches:\t{switches}\nnonvoluntary_ctxt_switches:\t0\n"
        );
        self.write("proc/7/status", &status);
        self.write("proc/7/comm", name);
        self.write("proc/7/cgroup", &format!("0::{cgroup}\n"));
        self.write("proc/7/task/7/comm", name);
        self.write("proc/sys/kernel/hung_task_timeout_secs", "120\n");
    }

    /// `reported` is the name under which the log has just called the thread hung.
    fn look(&mut self, reported: Option<&str>, scans: bool) {
        let now = self.case.0.taken_at;
        let report = |name: &str| HungReport {
            task: Task {
                pid: 7,
                name: name.into(),
            },
            at: now,
            blocked_for: Duration::from_mins(2),
        };
        let search = Search {
            known: self.kernel().blocked.seen().unwrap().clone(),
            reports: reported.map(report).into_iter().collect(),
            scans,
            now,
        };
        let root = self.root();
        let mut tasks = blocked_tasks::find(&root, &blocked_tasks::detector(&root).unwrap(), search);
        for task in &mut tasks {
            task.owner = Some(Culprits::new(&root, &self.case.0, KUBELET).of_task(&task.task));
        }
        self.kernel().blocked = Observed::Seen(tasks);
    }
}

#[test]
fn a_hung_task_is_as_grave_as_its_owner() {
    let (unit, pod) = ("/system.slice/a.service", container_cgroup());
    for (name, cgroup, words, severity) in [
        ("containerd", unit, "in a.service has hung", Severity::Critical),
        ("rsync", unit, "in a.service has hung", Severity::Warning),
        ("kubelet", &pod, "in container app of pod shop/db", Severity::Info),
        ("jbd2/sda1-8", "/", "works for the node's disk", Severity::Warning),
        ("jbd2/sdb-8", "/", "works for the volume pvc-7", Severity::Info),
        ("kworker/u4:2+flush-8:16", "/", "of pod shop/db", Severity::Info),
    ] {
        let mut machine = Machine::new();
        machine.thread(name, cgroup, 'D', 5);
        machine.look(name.split('+').next(), false);
        assert_eq!(machine.case.finds(CHECK, words).severity, severity, "{name}");
    }
}

#[test]
fn the_finding_lasts_until_the_task_has_run() {
    let mut machine = Machine::new();
    machine.thread("rsync", "/", 'D', 5);
    machine.look(Some("rsync"), false);
    machine.case.0.taken_at += SignedDuration::from_hours(3);
    machine.look(None, false);
    machine
        .case
        .finds(CHECK, "rsync (PID 7) has hung in the kernel for 3 h");
    machine.thread("rsync", "/", 'D', 6);
    machine.look(None, false);
    assert_eq!(machine.case.result(CHECK).findings, []);
}

#[test]
fn a_task_that_runs_again_or_only_has_the_same_number_is_not_hung() {
    for (name, state) in [("rsync", 'S'), ("other", 'D')] {
        let mut machine = Machine::new();
        machine.thread(name, "/", state, 5);
        machine.look(Some("rsync"), false);
        assert_eq!(machine.case.result(CHECK).findings, []);
    }
}

#[test]
fn once_the_kernel_is_silent_a_task_is_hung_after_the_same_time() {
    let mut machine = Machine::new();
    machine.thread("rsync", "/", 'D', 5);
    machine.look(None, true);
    assert_eq!(machine.case.status(CHECK), Status::Pass);
    machine.case.0.single_look = true;
    assert_eq!(machine.case.status(CHECK), Status::Unknown);
    machine.case.0.taken_at += SignedDuration::from_mins(2);
    machine.look(None, false);
    assert_eq!(machine.case.status(CHECK), Status::Fail);
}

#[test]
fn a_frozen_task_is_not_hung_and_a_detector_that_is_off_skips_the_check() {
    let mut machine = Machine::new();
    machine.thread("rsync", "/", 'D', 5);
    machine.write("proc/7/wchan", "__refrigerator");
    machine.look(None, true);
    assert_eq!(machine.kernel().blocked, Observed::Seen(Vec::new()));
    machine.write("proc/sys/kernel/hung_task_timeout_secs", "0\n");
    assert!(matches!(
        blocked_tasks::detector(&machine.root()),
        Err(NoVerdict::Skipped(_))
    ));
}
