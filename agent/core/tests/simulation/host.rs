//! One machine as it really is.

use std::time::Duration;

use nodetend_core::actions::Service;
use nodetend_core::executor::{WatchdogDecision, evaluate_restart};

use crate::scenario::{Harm, Millis, Repair, SECOND, SLOT};
use crate::snapshots;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Daemon {
    /// The process from before the repair, or the old kubelet started again.
    Old,
    New,
    Down,
}

/// Our drop-in for the kubelet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct DropIn {
    pub on_disk: bool,
    pub loaded: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RollbackTimer {
    Off,
    Due(Millis),
    Fired,
}

#[derive(Debug, Clone)]
pub struct Host {
    pub repair: Repair,
    pub harm: Option<Harm>,
    pub powered: bool,
    /// When the repair's decisive change was made, while it stands.
    pub changed_at: Option<Millis>,
    /// The kubelet or flanneld, whichever the repair restarts.
    pub daemon: Daemon,
    /// When it last started or died.
    pub daemon_since: Option<Millis>,
    pub drop_in: DropIn,
    pub timer: RollbackTimer,
    /// Whether the kubelet has restarted since the rollback was armed.
    is_restarted: bool,
    /// Whether a rollback has put the old binary back on disk.
    is_binary_restored: bool,
    /// The drop-in when the rollback was armed.
    checkpoint: DropIn,
    pub disk_full_until: Millis,
    pub partitioned_until: Millis,
    pub clock_skew: i64,
}

impl Host {
    pub fn faulty(repair: Repair, harm: Option<Harm>) -> Self {
        Self {
            repair,
            harm,
            powered: true,
            changed_at: None,
            daemon: Daemon::Old,
            daemon_since: None,
            drop_in: DropIn::default(),
            timer: RollbackTimer::Off,
            is_restarted: false,
            is_binary_restored: false,
            checkpoint: DropIn::default(),
            disk_full_until: 0,
            partitioned_until: 0,
            clock_skew: 0,
        }
    }

    fn daemon_exits(&self) -> bool {
        matches!(
            self.harm,
            Some(Harm::DaemonExits | Harm::AgentDiesToo | Harm::UndoFails)
        )
    }

    pub fn change(&mut self, now: Millis) {
        self.changed_at.get_or_insert(now);
        if self.harm == Some(Harm::KillsNode) {
            self.powered = false;
        }
    }

    pub fn restart_kubelet(&mut self, now: Millis) {
        self.daemon_since = Some(now);
        self.is_restarted = true;
        if self.is_binary_restored || self.repair == Repair::KubeletOverride && !self.drop_in.loaded {
            self.daemon = Daemon::Old;
            self.changed_at = None;
            return;
        }
        self.daemon = if self.daemon_exits() { Daemon::Down } else { Daemon::New };
        self.change(now);
    }

    pub fn stop_flanneld(&mut self, now: Millis) {
        self.daemon = Daemon::Down;
        self.daemon_since = Some(now);
        self.change(now);
    }

    /// Does what the machine does without its agent: it starts flanneld again, and runs the rollback watchdog.
    pub fn catch_up(&mut self, now: Millis, api_is_up: bool) {
        if !self.powered {
            return;
        }
        let stopped = self.repair == Repair::Flannel && self.daemon == Daemon::Down;
        if stopped && !self.daemon_exits() && self.daemon_age(now) >= 2 * SECOND && api_is_up && self.is_connected(now)
        {
            self.daemon = Daemon::New;
            self.daemon_since = Some(now);
        }
        if let RollbackTimer::Due(due) = self.timer
            && due <= now
        {
            let sight = snapshots::sight(self, now, api_is_up && self.is_connected(now));
            let heartbeat_age = Duration::from_millis(now - due + SLOT);
            let decision = if self.is_restarted {
                evaluate_restart(&sight.snapshot, Service::Kubelet, heartbeat_age)
            } else {
                WatchdogDecision::Restore
            };
            match decision {
                WatchdogDecision::Wait => {}
                WatchdogDecision::Keep => self.timer = RollbackTimer::Off,
                WatchdogDecision::Restore => drop(self.restore_settings(now)),
            }
        }
    }

    /// After a rollback the operator installs the new binary again, so the fault persists.
    pub fn arm_rollback(&mut self, now: Millis) {
        self.timer = RollbackTimer::Due(now + SLOT);
        self.checkpoint = self.drop_in;
        self.is_restarted = false;
        self.is_binary_restored = false;
    }

    /// Applies the checkpoint, if there is one. Returns false if the files cannot be written.
    pub fn restore_settings(&mut self, now: Millis) -> bool {
        if !matches!(self.timer, RollbackTimer::Due(_)) {
            return self.timer == RollbackTimer::Off || self.harm != Some(Harm::UndoFails);
        }
        if self.drop_in.on_disk == self.checkpoint.on_disk && !self.is_restarted {
            self.timer = RollbackTimer::Off;
            return true;
        }
        self.timer = RollbackTimer::Fired;
        if self.harm == Some(Harm::UndoFails) {
            return false;
        }
        self.drop_in = self.checkpoint;
        if self.is_restarted {
            self.is_binary_restored = !self.checkpoint.on_disk;
            self.restart_kubelet(now);
        }
        true
    }

    /// After a power loss, systemd runs the watchdog and then starts the kubelet from the files on disk.
    pub fn boot(&mut self, now: Millis) {
        let is_armed = matches!(self.timer, RollbackTimer::Due(_));
        // An operator's pending change that no repair has touched yet is out of scope.
        if !is_armed && self.daemon == Daemon::Old && !self.drop_in.on_disk && !self.drop_in.loaded {
            return;
        }
        if matches!(self.repair, Repair::KubeletOverride | Repair::KubeletRestart) {
            self.is_restarted = true;
            self.restore_settings(now);
            self.drop_in.loaded = self.drop_in.on_disk;
            self.restart_kubelet(now);
        }
    }

    pub fn daemon_age(&self, now: Millis) -> Millis {
        self.daemon_since.map_or(Millis::MAX, |since| now - since)
    }

    pub fn kubelet_is_down(&self) -> bool {
        matches!(self.repair, Repair::KubeletOverride | Repair::KubeletRestart) && self.daemon == Daemon::Down
    }

    pub fn can_run_agent(&self) -> bool {
        self.powered && !(self.harm == Some(Harm::AgentDiesToo) && self.kubelet_is_down())
    }

    pub fn is_cut_off(&self, now: Millis) -> bool {
        matches!((self.harm, self.changed_at), (Some(Harm::CutsOffAfter(delay)), Some(at)) if now >= at + delay)
    }

    pub fn is_connected(&self, now: Millis) -> bool {
        self.powered && now >= self.partitioned_until && !self.is_cut_off(now)
    }

    /// Whether the repair has left it worse off.
    pub fn is_damaged(&self, now: Millis) -> bool {
        let killed = self.harm == Some(Harm::KillsNode) && self.changed_at.is_some();
        killed || self.is_cut_off(now) || self.daemon == Daemon::Down && self.daemon_exits()
    }

    pub fn is_repaired(&self) -> bool {
        self.changed_at.is_some() && self.harm != Some(Harm::NoEffect) && self.daemon != Daemon::Down
    }

    /// Whether the kubelet's files, systemd and the running process agree.
    pub fn is_whole(&self) -> bool {
        let DropIn { on_disk, loaded } = self.drop_in;
        let expected = if loaded { Daemon::New } else { Daemon::Old };
        self.repair != Repair::KubeletOverride || on_disk == loaded && self.daemon == expected
    }
}
