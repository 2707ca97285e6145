//! What a seed decides before the run: the repair, what is wrong with it, and the weather.

use std::time::Duration;

use fastrand::Rng;
use nodetend_core::config::{Config, Wait};
use nodetend_core::model::Grade;

/// Simulated time, from the start of the run.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const FLEET: usize = 50;
/// The waits are shorter than the defaults, and in the same order.
pub const SLOT: Millis = 18 * SECOND;
pub const STAY_UP: Millis = 8 * SECOND;
pub const RETRY: Millis = 6 * SECOND;
/// No fault begins after this.
pub const CALM: Millis = 90 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Repair {
    Sysctl,
    Flannel,
    Cleanup,
    /// A drain and a drop-in, which can be undone.
    KubeletOverride,
    /// A drain and a restart into a replaced binary, which only the rollback checkpoint reverts.
    KubeletRestart,
}

impl Repair {
    const ALL: [Self; 5] = [
        Self::Sysctl,
        Self::Flannel,
        Self::Cleanup,
        Self::KubeletOverride,
        Self::KubeletRestart,
    ];

    pub fn check(self) -> &'static str {
        match self {
            Self::Sysctl => "network.forwarding",
            Self::Flannel => "network.vtep-mac",
            Self::Cleanup => "disk.pressure",
            Self::KubeletOverride => "kubelet.exec-start",
            Self::KubeletRestart => "kubelet.restart-pending",
        }
    }

    pub fn grade(self) -> Grade {
        match self {
            Self::Sysctl | Self::Flannel | Self::Cleanup => Grade::Safe,
            Self::KubeletOverride | Self::KubeletRestart => Grade::Disruptive,
        }
    }

    fn harms(self, late: Millis) -> Vec<Harm> {
        let mut harms = match self {
            Self::Cleanup => return vec![Harm::NoEffect],
            Self::Sysctl => vec![Harm::NoEffect],
            Self::Flannel => vec![Harm::NoEffect, Harm::DaemonExits, Harm::DaemonExits],
            Self::KubeletOverride => vec![Harm::DaemonExits, Harm::AgentDiesToo, Harm::UndoFails, Harm::UndoFails],
            Self::KubeletRestart => vec![Harm::DaemonExits, Harm::DaemonExits, Harm::AgentDiesToo],
        };
        harms.extend([Harm::KillsNode, Harm::CutsOffAfter(0), Harm::CutsOffAfter(late)]);
        harms
    }
}

/// What a bad repair does to its node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Harm {
    NoEffect,
    KillsNode,
    /// The node cannot reach the API for as long as the change stands.
    CutsOffAfter(Millis),
    /// The restarted flanneld or kubelet exits at once, each time.
    DaemonExits,
    /// So does the kubelet, and the agent is gone until a kubelet runs again.
    AgentDiesToo,
    /// So does the kubelet, and the drop-in cannot be removed.
    UndoFails,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Weather {
    Fair,
    /// The API is away for everybody, and nothing else goes wrong.
    Outage,
    Storm,
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub seed: u64,
    pub repair: Repair,
    pub harm: Option<Harm>,
    /// Otherwise every third node is harmed, so that a canary can succeed.
    pub harms_all: bool,
    pub weather: Weather,
    /// The first so many nodes have the fault. The other agents find nothing to do.
    pub faulty: usize,
    pub limit: u8,
    /// Whether some pods cannot move, until an operator removes the constraints after the last fault.
    pub has_constraints: bool,
    /// In a storm, one effect in so many meets a kill, one API call is lost, and one journal write fills the disk.
    pub kill_odds: u32,
    pub loss_odds: u32,
    pub full_disk_odds: u32,
}

impl Scenario {
    pub fn fair(repair: Repair, harm: Option<Harm>, faulty: usize) -> Self {
        Self {
            seed: 0,
            repair,
            harm,
            harms_all: true,
            weather: Weather::Fair,
            faulty,
            limit: 1,
            has_constraints: false,
            kill_odds: u32::MAX,
            loss_odds: u32::MAX,
            full_disk_odds: u32::MAX,
        }
    }

    pub fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let repair = Repair::ALL[rng.usize(..Repair::ALL.len())];
        let mut scenario = Self::fair(repair, None, rng.usize(2..=6));
        scenario.seed = seed;
        scenario.limit = rng.u8(1..=3);
        // Most mistakes show among a few nodes, and those runs are quick.
        if rng.u8(..50) == 0 {
            scenario.faulty = FLEET;
            scenario.limit = if repair.grade() == Grade::Safe { 10 } else { 3 };
        }
        scenario.weather = match rng.u8(..10) {
            0 => Weather::Fair,
            1 | 2 => Weather::Outage,
            _ => Weather::Storm,
        };
        if scenario.weather != Weather::Outage && rng.bool() {
            let harms = repair.harms(rng.u64(SECOND..STAY_UP - 2 * SECOND));
            scenario.harm = rng.choice(harms);
            scenario.harms_all = rng.u8(..4) > 0;
        }
        if scenario.weather == Weather::Storm {
            scenario.kill_odds = [25, 100, 1000][rng.usize(..3)];
            scenario.loss_odds = [6, 30, 1000][rng.usize(..3)];
            scenario.full_disk_odds = [10, 1000][rng.usize(..2)];
        }
        scenario.has_constraints = scenario.weather != Weather::Outage && rng.u8(..3) > 0;
        scenario
    }

    pub fn harm_on(&self, node: usize) -> Option<Harm> {
        if self.harms_all || node % 3 == 1 {
            self.harm
        } else {
            None
        }
    }

    pub fn config(&self) -> Config {
        let wait = |millis| Wait(Duration::from_millis(millis));
        let mut config = Config::default();
        match self.repair.grade() {
            Grade::Safe => config.limits.safe = self.limit,
            Grade::Disruptive => config.limits.disruptive = self.limit,
        }
        config.limits.cool_down = wait(10 * SECOND);
        config.limits.attempts = 100;
        config.timing.slot = wait(SLOT);
        config.timing.stay_up = wait(STAY_UP);
        config.timing.retry = wait(RETRY);
        config.timing.settle = wait(4 * SECOND);
        config.timing.verify = wait(20 * SECOND);
        config.timing.drain = wait(30 * SECOND);
        config.timing.outage = wait(120 * SECOND);
        config
    }
}
