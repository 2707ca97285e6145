//! The faults that the kernel reports, their owners, and which of them last.

mod follower;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use follower::Follower;
use jiff::Timestamp;
use tokio::task::JoinHandle;

use super::engine::{Context, Readings, Source};
use super::mounts::Mounts;
use super::runtime::ContainerRuntime;
use crate::clock;
use crate::config::Config;
use crate::host::blocked_tasks::{self, Search};
use crate::host::culprits::Culprits;
use crate::host::kmsg::{self, KernelLog, Start};
use crate::host::root::modified_at;
use crate::host::{Root, last_crash};
use crate::model::{
    BlockedTask, Fault, Kernel, KernelReport, Mount, MountState, NoVerdict, Observed, Snapshot, age, skipped,
};
use crate::store::memory::KernelMemory;
use crate::store::timeline;
use crate::sync::spawn;

/// The bit of `kernel.tainted` that an oops sets.
const TAINT_DIED: u64 = 1 << 7;
const BETWEEN_SCANS: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct KernelFaults {
    follower: Rc<RefCell<Follower>>,
    task: Option<JoinHandle<()>>,
    scanned_at: Option<Timestamp>,
}

impl Drop for KernelFaults {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

/// What another thread needs to look owners up.
#[derive(Clone)]
struct Known {
    snapshot: Arc<Snapshot>,
    kubelet_root: String,
}

impl Source for KernelFaults {
    const NAME: &'static str = "the kernel's log";
    const AFTER: &'static [&'static str] = &[Mounts::NAME, ContainerRuntime::NAME];
    /// The local file systems that have failed.
    type Inputs = Vec<Mount>;
    type Reading = Arc<Kernel>;

    fn inputs(known: &Readings) -> Vec<Mount> {
        let has_failed = |mount: &&Mount| {
            let is_local = ["ext2", "ext3", "ext4", "xfs", "btrfs"].contains(&mount.fs_type.as_str());
            is_local && matches!(mount.state, MountState::ReadOnly | MountState::Stale { .. })
        };
        let mounts = known.snapshot.mounts.seen().into_iter().flatten();
        mounts.filter(has_failed).cloned().collect()
    }

    /// The log, the owners and the tasks are read one after another.
    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * 4
    }

    async fn read(&mut self, context: &Context, readings: &Readings) -> Result<Arc<Kernel>, NoVerdict> {
        // On a machine that is no node, as on a laptop, few users may read the log.
        if let Observed::Absent(reason) = &readings.snapshot.kubelet {
            return skipped(reason);
        }
        if self.task.as_ref().is_none_or(JoinHandle::is_finished) {
            self.open(context).await?;
        }
        let known = Known {
            snapshot: readings.snapshot.clone(),
            kubelet_root: readings.kubelet_root().unwrap_or_else(|| "/var/lib/kubelet".into()),
        };
        let mut kernel = self.look(context, known.clone(), Self::inputs(readings)).await?;
        kernel.blocked = self.blocked(context, known, kernel.died).await.into();
        let memory = self.follower.borrow().memory.clone();
        // A happening that has come meanwhile has fired the trigger, and gets its owner in the next round.
        kernel.log = memory.log.clone();
        kernel.log.happenings.retain(|happening| happening.owner.is_some());
        context.memory.borrow_mut().kernel = Some(memory);
        Ok(Arc::new(kernel))
    }

    fn store(reading: Result<Arc<Kernel>, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().kernel = reading.into();
    }
}

impl KernelFaults {
    /// Goes on where this process, or else the last agent of this boot, has stopped.
    async fn open(&mut self, context: &Context) -> Result<(), NoVerdict> {
        let own = self.follower.borrow().memory.clone();
        let is_first = own.boot.is_empty();
        let earlier = if is_first {
            context.memory.borrow().kernel.clone()
        } else {
            Some(own)
        };
        let (mut log, memory) = context.blocking(Self::NAME, |root| resume(root, earlier)).await?;
        self.follower.borrow_mut().memory = memory;
        let read = follower::catch_up(&mut log, &self.follower).await;
        read.context("cannot read /dev/kmsg")?;
        if context.is_watching() {
            let following = follower::follow(log, self.follower.clone(), context.trigger.clone());
            self.task = Some(spawn(following));
        }
        Ok(())
    }

    /// Gives each new happening its owner, and reads what the kernel says of its present state.
    async fn look(&self, context: &Context, known: Known, failed: Vec<Mount>) -> Result<Kernel, NoVerdict> {
        let mut new = {
            let log = &mut self.follower.borrow_mut().memory.log;
            log.forget_old(clock::now(), *context.config().timing.kernel_quiet);
            let new = log.happenings.iter().filter(|happening| happening.owner.is_none());
            new.cloned().collect::<Vec<_>>()
        };
        let read = move |root: &Root| {
            let culprits = Culprits::new(root, &known.snapshot, &known.kubelet_root);
            for happening in &mut new {
                happening.owner = Some(culprits.of_report(&happening.report));
            }
            let mut devices = BTreeMap::new();
            for mount in &failed {
                devices.insert(mount.source.clone(), culprits.of_mount(mount));
            }
            let kernel = Kernel {
                failed: devices,
                ..state(root)?
            };
            Ok((kernel, new))
        };
        let (kernel, owned) = context.blocking("the kernel's state", read).await?;
        for happening in &mut self.follower.borrow_mut().memory.log.happenings {
            let identity = (happening.first_at, happening.report.fault, &happening.report.about);
            let mut owned = owned.iter();
            if let Some(it) = owned.find(|it| (it.first_at, it.report.fault, &it.report.about) == identity) {
                happening.owner.clone_from(&it.owner);
            }
        }
        Ok(kernel)
    }

    async fn blocked(&mut self, context: &Context, known: Known, died: bool) -> Result<Vec<BlockedTask>, NoVerdict> {
        let now = clock::now();
        let may_scan = self.scanned_at.is_none_or(|at| age(now, at) >= BETWEEN_SCANS);
        let (tasks, reports) = {
            let follower = self.follower.borrow();
            (follower.memory.blocked.clone(), follower.hung.clone())
        };
        let looked_at = reports.clone();
        let read = move |root: &Root| {
            let detector = blocked_tasks::detector(root)?;
            // After an oops the detector is silent too.
            let scans = may_scan && (detector.has_gone_silent || died);
            let search = Search {
                known: tasks,
                reports,
                scans,
                now,
            };
            let mut tasks = blocked_tasks::find(root, &detector, search);
            let culprits = Culprits::new(root, &known.snapshot, &known.kubelet_root);
            for task in tasks.iter_mut().filter(|task| task.owner.is_none()) {
                task.owner = Some(culprits.of_task(&task.task));
            }
            Ok((tasks, scans))
        };
        // A node can have tens of thousands of threads, and the second look at them waits.
        let limit = *context.config().timing.source_deadline * 2;
        let (tasks, scanned) = context.blocking_within(limit, "the blocked tasks", read).await?;
        if scanned {
            self.scanned_at = Some(now);
        }
        let mut follower = self.follower.borrow_mut();
        follower.hung.retain(|report| !looked_at.contains(report));
        follower.memory.blocked.clone_from(&tasks);
        Ok(tasks)
    }
}

fn resume(root: &Root, earlier: Option<KernelMemory>) -> Result<(KernelLog, KernelMemory), NoVerdict> {
    let boot = kmsg::boot_id(root);
    let earlier = earlier.filter(|earlier| boot.as_ref().is_ok_and(|boot| *boot == earlier.boot));
    let position = earlier.as_ref().and_then(|earlier| earlier.position);
    let log = KernelLog::open(root, position.map_or(Start::Beginning, Start::After))?;
    if let Some(earlier) = earlier {
        return Ok((log, earlier));
    }
    let mut memory = KernelMemory {
        boot: boot.context("cannot read the boot's id")?,
        ..KernelMemory::default()
    };
    let times = root.proc("stat").unwrap_or_default();
    let booted_at = times.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok());
    // The agent writes the timeline in each boot, after this first reading.
    let timeline_saved_at = root.metadata(timeline::PATH).ok().map(|file| modified_at(&file));
    if let Some(booted_at) = booted_at.and_then(|second| Timestamp::from_second(second).ok())
        && let Some(words) = last_crash::find(root, booted_at, timeline_saved_at)
    {
        let report = KernelReport {
            fault: Fault::Panic,
            about: String::new(),
            words,
            task: None,
        };
        memory.log.add(report, booted_at, 1);
    }
    Ok((log, memory))
}

fn state(root: &Root) -> anyhow::Result<Kernel> {
    let tainted = root.proc("sys/kernel/tainted").context("cannot read kernel.tainted")?;
    let tainted: u64 = tainted.trim().parse().context("kernel.tainted is no number")?;
    let memory = root.proc("meminfo").unwrap_or_default();
    let retired = memory.lines().find_map(|line| line.strip_prefix("HardwareCorrupted:"));
    let retired = retired.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
    Ok(Kernel {
        died: tainted & TAINT_DIED != 0,
        retired_bytes: retired.unwrap_or(0) * 1024,
        ..Kernel::default()
    })
}
