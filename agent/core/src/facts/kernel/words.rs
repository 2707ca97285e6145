//! Says what the kernel reported, and whose it is.

use crate::model::{Culprit, Device, DeviceRole, Fault, Happening, MemoryLimit, Occurrence, Snapshot, Task};
use crate::text::list;

pub const OOM_KILLS: &str = "kernel.oom-kills";
pub const HUNG_TASKS: &str = "kernel.hung-tasks";
pub const CRASHES: &str = "kernel.crashes";
pub const FILESYSTEMS: &str = "kernel.filesystems";
pub const HARDWARE: &str = "kernel.hardware";

/// One for each happening. Its kind is the id of its check.
pub fn occurrences(snapshot: &Snapshot) -> impl Iterator<Item = Occurrence> {
    let happenings = snapshot
        .kernel
        .seen()
        .into_iter()
        .flat_map(|kernel| &kernel.log.happenings);
    happenings.filter_map(|happening| {
        let kind = match happening.report.fault {
            Fault::OomKill(_) => OOM_KILLS,
            Fault::HungTask => HUNG_TASKS,
            Fault::Oops | Fault::Lockup | Fault::HardLockup | Fault::Panic => CRASHES,
            Fault::IoError | Fault::FilesystemError => FILESYSTEMS,
            Fault::CorrectedError | Fault::UncorrectedError | Fault::FatalError => HARDWARE,
            Fault::Dropped => "kernel.log-overrun",
            Fault::Other => return None,
        };
        let mut summary = sentence(happening);
        if happening.count > 1 && happening.report.fault != Fault::Dropped {
            summary = format!("{summary} (and {} more like it)", happening.count - 1);
        }
        Some(Occurrence {
            kind: kind.into(),
            at: happening.first_at,
            subject: format!("{} {}", happening.report.fault.name(), happening.report.about)
                .trim_end()
                .into(),
            summary,
        })
    })
}

/// About the first report of a happening.
pub fn sentence(happening: &Happening) -> String {
    let Happening { report, owner, .. } = happening;
    let (about, words) = (&report.about, &report.words);
    let who = report.task.as_ref().map(|it| task(it, owner.as_ref()));
    let during = who.as_ref().map_or_default(|who| format!(" while {who} ran"));
    let who = who.unwrap_or_default();
    let on = match owner {
        Some(Culprit::Device(it)) => device(it),
        Some(Culprit::Pod { .. } | Culprit::Unit(_)) => format!("the memory of {who}"),
        _ => about.clone(),
    };
    match report.fault {
        Fault::OomKill(limit) => format!("{who} was OOM-killed: {}", ran_out(limit)),
        Fault::HungTask => format!("{who} was {words}"),
        Fault::Oops => format!("the kernel had an oops{during}: {words}"),
        Fault::Lockup => format!("a processor was stuck in the kernel{during}: {words}"),
        Fault::HardLockup => format!("{about} has locked up, and takes no interrupts"),
        Fault::Panic => format!("the last boot ended in a crash: {words}"),
        Fault::IoError => format!("an I/O error on {on}: `{words}`"),
        Fault::FilesystemError => format!("a file system error on {on}: `{words}`"),
        Fault::CorrectedError => format!("a corrected hardware error, from {on}: {words}"),
        Fault::UncorrectedError => format!("an uncorrected hardware error, from {on}: {words}"),
        Fault::FatalError => format!("a fatal hardware error, from {on}: {words}"),
        Fault::Dropped => format!(
            "the kernel overwrote {} of its log's records before they were read",
            happening.count
        ),
        Fault::Other => words.clone(),
    }
}

pub fn ran_out(limit: MemoryLimit) -> &'static str {
    match limit {
        MemoryLimit::Node => "the node ran out of memory",
        MemoryLimit::NumaNode => "one NUMA node of the machine ran out of memory",
        MemoryLimit::AllPods => "the pods together used up the node's allocatable memory",
        MemoryLimit::Pod => "the pod reached its own memory limit",
        MemoryLimit::Container => "the container reached its own memory limit",
        MemoryLimit::Cgroup => "a cgroup reached its memory limit",
    }
}

/// Such as "java (PID 7) in container app of pod shop/web".
pub fn task(task: &Task, owner: Option<&Culprit>) -> String {
    match owner {
        Some(Culprit::Device(it)) => format!("{task}, which works for {},", device(it)),
        _ => match owner.and_then(group) {
            Some(group) => format!("{task} in {group}"),
            None => task.to_string(),
        },
    }
}

/// The container, pod or unit.
pub fn group(owner: &Culprit) -> Option<String> {
    match owner {
        Culprit::Pod { pod, container } => {
            let pod = if pod.name.is_empty() {
                pod.uid.clone()
            } else {
                pod.to_string()
            };
            Some(match container {
                Some(container) => format!("container {container} of pod {pod}"),
                None => format!("pod {pod}"),
            })
        }
        Culprit::Unit(unit) => Some(unit.clone()),
        Culprit::Device(_) | Culprit::Unknown => None,
    }
}

pub fn device(device: &Device) -> String {
    let Device { path, pods, .. } = device;
    let volume = device
        .volume
        .as_ref()
        .map_or("a volume".into(), |name| format!("the volume {name}"));
    match device.role {
        DeviceRole::System | DeviceRole::Data => format!("the node's disk {path} ({})", list(&device.mounted_at)),
        DeviceRole::Volume if pods.is_empty() => format!("{volume} that no pod has now ({path})"),
        DeviceRole::Volume => format!("{volume} of pod {} ({path})", list(pods)),
        DeviceRole::Unmounted => format!("{path} (not mounted)"),
    }
}
