//! What an agent sees of a host: a snapshot from `examples/`, changed to fit, and the real checks' report on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use nodetend_core::checks;
use nodetend_core::model::{ExecStart, IPV4_FORWARD, Observed, Plan, Report, Snapshot, own_drop_in};
use serde_json::json;

use crate::host::{Daemon, DropIn, Host};
use crate::scenario::{Millis, Repair, SECOND, STAY_UP};

pub const OLD_VERSION: &str = "v1.33.4";
pub const NEW_VERSION: &str = "v1.34.3";
const NEWER_BINARY: &str = "/usr/local/bin/kubelet";

fn example(json: &str) -> Snapshot {
    let mut snapshot: Snapshot = serde_json::from_str(json).expect("an example is a snapshot");
    // No grace period applies any more.
    snapshot.taken_at += SignedDuration::from_hours(24);
    snapshot
}

static HEALTHY: LazyLock<Snapshot> = LazyLock::new(|| example(include_str!("../../../../examples/healthy.json")));
static FULL_DISK: LazyLock<Snapshot> = LazyLock::new(|| example(include_str!("../../../../examples/full-disk.json")));
static STALE_UNIT: LazyLock<Snapshot> =
    LazyLock::new(|| example(include_str!("../../../../examples/stale-kubelet-unit.json")));

pub struct Sight {
    pub snapshot: Arc<Snapshot>,
    pub report: Arc<Report>,
    /// The plan for the scenario's repair, if the checks offer it.
    pub plan: Option<Plan>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Progress {
    Untouched,
    Changed,
    Repaired,
}

/// All that a snapshot depends on. There are few of these, so the checks run once for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visible {
    repair: Repair,
    progress: Progress,
    daemon: Daemon,
    daemon_is_young: bool,
    crashes: u32,
    drop_in: DropIn,
    api_answers: bool,
}

thread_local! {
    static SIGHTS: RefCell<HashMap<Visible, Rc<Sight>>> = RefCell::default();
}

pub fn sight(host: &Host, now: Millis, api_answers: bool) -> Rc<Sight> {
    let mut visible = Visible {
        repair: host.repair,
        progress: Progress::Untouched,
        daemon: host.daemon,
        daemon_is_young: host.daemon_age(now) < STAY_UP,
        crashes: 0,
        drop_in: host.drop_in,
        api_answers,
    };
    if host.is_repaired() {
        visible.progress = Progress::Repaired;
    } else if host.changed_at.is_some() {
        visible.progress = Progress::Changed;
    }
    if host.kubelet_is_down() {
        visible.crashes = (host.daemon_age(now) / (2 * SECOND)).min(4) as u32;
    }
    SIGHTS.with_borrow_mut(|sights| sights.entry(visible).or_insert_with(|| visible.sight()).clone())
}

fn part<T>(observed: &mut Observed<T>) -> &mut T {
    observed.seen_mut().expect("the example has this part")
}

impl Visible {
    fn sight(self) -> Rc<Sight> {
        let mut snapshot = match self.repair {
            Repair::Sysctl => self.sysctl(),
            Repair::Flannel => self.flannel(),
            Repair::Cleanup => self.disk(),
            Repair::KubeletOverride | Repair::KubeletRestart => self.kubelet(),
        };
        if !self.api_answers {
            snapshot.node = Observed::Failed("no answer".into());
            snapshot.pods = Observed::Failed("no answer".into());
            snapshot.api_version = Observed::Failed("no answer".into());
        }
        let report = checks::run(&snapshot);
        let is_ours = |plan: &&Plan| plan.check() == self.repair.check() && plan.grade == self.repair.grade();
        let plan = report.plans().find(is_ours).cloned();
        Rc::new(Sight {
            snapshot: Arc::new(snapshot),
            report: Arc::new(report),
            plan,
        })
    }

    fn started_at(self, now: Timestamp) -> Timestamp {
        now - SignedDuration::from_secs(if self.daemon_is_young { 1 } else { 3600 })
    }

    fn sysctl(self) -> Snapshot {
        let mut snapshot = HEALTHY.clone();
        if self.progress != Progress::Repaired {
            part(&mut snapshot.host).sysctls.insert(IPV4_FORWARD.into(), "0".into());
        }
        snapshot
    }

    fn flannel(self) -> Snapshot {
        let mut snapshot = HEALTHY.clone();
        if self.progress != Progress::Repaired {
            part(&mut snapshot.node).annotations.clear();
        }
        let cni = Arc::make_mut(part(&mut snapshot.cni));
        if self.daemon == Daemon::Down {
            cni.flanneld = None;
        }
        if let Some(flanneld) = &mut cni.flanneld {
            flanneld.started_at = self.started_at(snapshot.taken_at);
        }
        snapshot
    }

    fn disk(self) -> Snapshot {
        let mut snapshot = FULL_DISK.clone();
        let disk = &mut part(&mut snapshot.disks).filesystems[0];
        let log_bytes = disk.capacity.bytes / 2;
        match self.progress {
            Progress::Untouched => {
                let log = json!({
                    "kind": "rotated_container_log",
                    "path": "/var/log/pods/default_web_1/app/0.log.20261201-000000.gz",
                    "size": {"bytes": log_bytes, "inodes": 1},
                    "modified_at": "2026-12-01T00:00:00Z",
                });
                disk.removable
                    .push(serde_json::from_value(log).expect("a removable file"));
            }
            Progress::Changed => {}
            Progress::Repaired => disk.available.bytes += log_bytes,
        }
        snapshot
    }

    fn kubelet(self) -> Snapshot {
        let mut snapshot = STALE_UNIT.clone();
        let unit = part(&mut snapshot.unit);
        let kubelet = part(&mut snapshot.kubelet);
        unit.restarts = self.crashes;
        unit.needs_reload = self.drop_in.on_disk != self.drop_in.loaded;
        if self.drop_in.loaded {
            unit.files.push(own_drop_in(&unit.name));
            unit.program = NEWER_BINARY.into();
        }
        if self.drop_in.on_disk {
            part(&mut kubelet.next).program = NEWER_BINARY.into();
            kubelet.exec_starts.push(ExecStart {
                file: own_drop_in(&unit.name),
                program: NEWER_BINARY.into(),
                direct: true,
                same_arguments: true,
                wraps: None,
            });
        }
        if self.repair == Repair::KubeletRestart {
            kubelet.exec_starts.remove(0);
            kubelet.binaries.remove(0);
            kubelet.binaries[0].version = Observed::Seen(NEW_VERSION.into());
        }
        if self.daemon == Daemon::Down {
            kubelet.process = None;
            unit.exit_status = 1;
        }
        if let Some(process) = &mut kubelet.process {
            process.started_at = self.started_at(snapshot.taken_at);
            process.exe_replaced = self.repair == Repair::KubeletRestart && self.daemon == Daemon::Old;
            if self.repair == Repair::KubeletOverride && self.daemon == Daemon::New {
                process.exe = Some(NEWER_BINARY.into());
            }
        }
        if self.daemon == Daemon::New {
            part(&mut snapshot.node).kubelet_version = NEW_VERSION.into();
        }
        snapshot
    }
}
