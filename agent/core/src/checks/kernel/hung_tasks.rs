//! Tasks that wait in the kernel and do not come back.

use crate::checks::{Check, Verdict};
use crate::facts::kernel::words;
use crate::model::{BlockedTask, Culprit, DeviceRole, Finding, Severity, Snapshot, unknown};
use crate::text::{duration, list};

pub const CHECK: Check = Check {
    id: words::HUNG_TASKS,
    title: "A task hangs in the kernel",
    symptom: "A process stays in state `D` and cannot be killed, pods hang in Terminating, and the load rises on an idle \
              node. The kernel logs `INFO: task … blocked for more than 120 seconds`.",
    cause: "It waits for a disk, a frozen file system or a lock in the kernel. The finding lasts until the task runs again. \
            It is critical for systemd, the kubelet and the runtime. A pod's task, or a kernel thread of a pod's volume, is \
            only a note.",
    fix: "The task's stack shows what it waits for. Bring that back. After a deadlock only a reboot helps.",
    repair: None,
    explained_by: &["kernel.filesystems", "storage.mounts"],
    run,
};

const VITAL: [&str; 7] = [
    "kubelet",
    "containerd",
    "crio",
    "dockerd",
    "k3s-server",
    "k3s-agent",
    "rke2",
];

fn run(snapshot: &Snapshot) -> Verdict {
    let blocked = snapshot.kernel.need()?.blocked.need()?;
    let mut groups: Vec<(String, Vec<&BlockedTask>)> = Vec::new();
    for task in blocked.iter().filter(|task| task.hung) {
        let subject = task
            .owner
            .as_ref()
            .and_then(words::group)
            .unwrap_or_else(|| task.process.clone());
        match groups.iter_mut().find(|(known, _)| *known == subject) {
            Some((_, tasks)) => tasks.push(task),
            None => groups.push((subject, vec![task])),
        }
    }
    let findings: Vec<_> = groups
        .iter()
        .filter_map(|(subject, tasks)| finding(snapshot, subject, tasks))
        .collect();
    if snapshot.single_look
        && !findings.iter().any(Finding::is_problem)
        && let Some(waiting) = blocked
            .iter()
            .find(|task| !task.hung && severity(task) > Severity::Info)
    {
        return unknown(format!(
            "{} is blocked, and the kernel has stopped reporting hung tasks",
            waiting.task
        ));
    }
    Ok(findings)
}

fn finding(snapshot: &Snapshot, subject: &str, tasks: &[&BlockedTask]) -> Option<Finding> {
    let first = tasks.iter().min_by_key(|task| task.since)?;
    let mut summary = format!(
        "{} has hung in the kernel for {}",
        words::task(&first.task, first.owner.as_ref()),
        duration(snapshot.age(first.since))
    );
    if tasks.len() > 1 {
        summary = format!("{summary}, and {} more with it", tasks.len() - 1);
    }
    let finding = Finding::new(tasks.iter().map(|task| severity(task)).max()?, subject, summary)
        .with("waits_in", &first.waits_in)
        .with(
            "tasks",
            (tasks.len() > 1).then(|| list(tasks.iter().map(|task| &task.task))),
        )
        .fix(format!("cat /proc/{}/stack", first.task.pid))
        .fix("# bring back what it waits for; no signal ends it");
    Some(finding)
}

fn severity(task: &BlockedTask) -> Severity {
    match &task.owner {
        Some(Culprit::Pod { .. }) => Severity::Info,
        Some(Culprit::Device(device)) if device.role == DeviceRole::Volume => Severity::Info,
        _ if task.task.pid == 1 || VITAL.contains(&task.process.as_str()) => Severity::Critical,
        _ => Severity::Warning,
    }
}
