//! Threads in uninterruptible sleep, from /proc. Nothing here reads a file that would wait for such a thread's locks.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;

use super::{Root, process};
use crate::model::{BlockedTask, HungReport, NoVerdict, Task, age, skipped};

const MOST_TASKS: usize = 64;
/// A report that is older may be about an earlier wait of the same thread.
const FRESH: Duration = Duration::from_secs(5);
/// A busy thread is often in this state, but not for so long at a time.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// /proc shows these waits in the same state, but the kernel does not count them as hung.
const HARMLESS: [&str; 5] = ["refrigerator", "killable", "vfork", "kernel_clone", "do_fork"];
/// One thread that has been blocked for two minutes brings the load above this.
const LOAD_OF_ONE_TASK: f32 = 0.8;

/// The kernel's detector of hung tasks.
pub struct Detector {
    pub timeout: Duration,
    /// By default it reports ten tasks in a boot, and no more.
    pub has_gone_silent: bool,
}

pub fn detector(root: &Root) -> Result<Detector, NoVerdict> {
    let setting = |name: &str| {
        root.proc(&format!("sys/kernel/{name}"))
            .ok()?
            .trim()
            .parse::<u64>()
            .ok()
    };
    match setting("hung_task_timeout_secs") {
        None => skipped("this kernel does not look for hung tasks"),
        Some(0) => skipped("kernel.hung_task_timeout_secs is 0"),
        Some(seconds) => Ok(Detector {
            timeout: Duration::from_secs(seconds),
            has_gone_silent: setting("hung_task_warnings") == Some(0),
        }),
    }
}

/// `None` unless the thread is blocked.
fn look(root: &Root, pid: u32, now: Timestamp) -> Option<BlockedTask> {
    let status = root.proc(&format!("{pid}/status")).ok()?;
    let field = |name: &str| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    field("State:").filter(|state| state.starts_with('D'))?;
    let switches = |name: &str| field(name)?.parse::<u64>().ok();
    let waits_in = root.proc(&format!("{pid}/wchan")).ok();
    Some(BlockedTask {
        task: Task {
            pid,
            name: process::name(root, pid)?,
        },
        process: process::name(root, field("Tgid:")?.parse().ok()?)?,
        owner: None,
        waits_in: waits_in.filter(|function| !["", "0"].contains(&function.as_str())),
        since: now,
        switches: switches("voluntary_ctxt_switches:")? + switches("nonvoluntary_ctxt_switches:")?,
        hung: false,
    })
}

fn has_not_run(root: &Root, known: &BlockedTask) -> bool {
    look(root, known.task.pid, known.since).is_some_and(|task| task.switches == known.switches)
}

/// Every thread of the node is read, so this is for when the log no longer tells.
fn scan(root: &Root, now: Timestamp) -> Vec<BlockedTask> {
    let load = root.proc("loadavg").ok();
    let load = load.and_then(|text| text.split(' ').next()?.parse::<f32>().ok());
    if load.is_some_and(|load| load < LOAD_OF_ONE_TASK) {
        return Vec::new();
    }
    let threads = |pid: u32| {
        fs::read_dir(root.at(&format!("/proc/{pid}/task")))
            .into_iter()
            .flatten()
    };
    let is_harmless = |function: &String| HARMLESS.iter().any(|part| function.contains(part));
    process::pids(root)
        .into_iter()
        .flat_map(threads)
        .filter_map(|entry| look(root, entry.ok()?.file_name().to_str()?.parse().ok()?, now))
        .filter(|task| !task.waits_in.as_ref().is_some_and(is_harmless))
        .take(MOST_TASKS * 16)
        .collect()
}

pub struct Search {
    pub known: Vec<BlockedTask>,
    pub reports: Vec<HungReport>,
    pub scans: bool,
    pub now: Timestamp,
}

/// The known tasks that have not run since, and the new ones. It can take a second.
pub fn find(root: &Root, detector: &Detector, search: Search) -> Vec<BlockedTask> {
    let Search { mut known, now, .. } = search;
    known.retain(|task| has_not_run(root, task));
    let mut doubtful = Vec::new();
    for report in search.reports {
        // A worker's name in /proc goes on with its job.
        let is_the_same = |task: &BlockedTask| task.task.name.starts_with(&report.task.name);
        let Some(mut task) = look(root, report.task.pid, now).filter(is_the_same) else {
            continue;
        };
        task.since = report.at.checked_sub(report.blocked_for).unwrap_or(report.at);
        task.hung = true;
        known.retain(|other| other.task.pid != task.task.pid || other.hung);
        if age(now, report.at) < FRESH {
            add(&mut known, task);
        } else {
            add(&mut doubtful, task);
        }
    }
    if search.scans {
        for task in scan(root, now) {
            add(&mut doubtful, task);
        }
    }
    doubtful.retain(|task| !known.iter().any(|other| other.task.pid == task.task.pid));
    if !doubtful.is_empty() {
        std::thread::sleep(SECOND_LOOK);
        known.extend(doubtful.into_iter().filter(|task| has_not_run(root, task)));
    }
    for task in &mut known {
        task.hung |= age(now, task.since) >= detector.timeout;
    }
    if known.len() > MOST_TASKS {
        // A pod with many blocked threads must not crowd out the kubelet's one.
        let is_in_pod = |task: &BlockedTask| {
            let cgroup = root.proc(&format!("{}/cgroup", task.task.pid));
            cgroup.is_ok_and(|cgroup| cgroup.contains("kubepods"))
        };
        let (of_pods, of_node): (Vec<_>, Vec<_>) = known.into_iter().partition(is_in_pod);
        known = of_node.into_iter().chain(of_pods).take(MOST_TASKS).collect();
    }
    known
}

fn add(tasks: &mut Vec<BlockedTask>, task: BlockedTask) {
    if !tasks.iter().any(|known| known.task.pid == task.task.pid) {
        tasks.push(task);
    }
}
