//! The cluster, its clock and the queue of what happens next.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use jiff::Timestamp;
use nodetend_core::config::Config;
use nodetend_core::model::Record;

use crate::agent::{Agent, Wake};
use crate::api::{Api, NodeObject, Permission, Request};
use crate::faults::Fault;
use crate::host::Host;
use crate::promises::{Promise, Truth};
use crate::scenario::{CALM, FLEET, Millis, SECOND, SLOT, Scenario, Weather};
use crate::snapshots::{self, Sight};
use crate::workloads::Workloads;

const CONTROL_PLANE_NODES: usize = 3;
/// The wall clock at the start of a run.
const EPOCH: i64 = 1_800_000_000_000;

pub struct Member {
    pub name: String,
    pub control_plane: bool,
    pub host: Host,
    pub object: NodeObject,
    pub journal: Vec<Record>,
    pub agent: Option<Agent>,
    pub agent_is_gone: bool,
    pub watch_is_stale_until: Millis,
    pub truth: Truth,
}

pub enum Happening {
    AgentStarts(usize),
    Wake { node: usize, turn: u64, wake: Wake },
    LateWrite(usize, Box<Request>),
    Fault(usize, Fault),
    OperatorLooks,
}

pub struct World {
    pub scenario: Scenario,
    pub config: Config,
    pub rng: Rng,
    pub now: Millis,
    pub api: Api,
    pub members: Vec<Member>,
    pub workloads: Workloads,
    /// Whether any node has been seen through a repair that worked.
    pub repair_has_worked: bool,
    pub broken: Option<Promise>,
    pub is_over: bool,
    queue: BTreeMap<(Millis, u64), Happening>,
    counter: u64,
    trace: Option<Vec<String>>,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let member = |node| Member {
            name: format!("n{node}"),
            control_plane: node < CONTROL_PLANE_NODES,
            host: Host::faulty(scenario.repair, scenario.harm_on(node)),
            object: NodeObject::new(0, Permission::Standing),
            journal: Vec::new(),
            agent: None,
            agent_is_gone: false,
            watch_is_stale_until: 0,
            truth: Truth::default(),
        };
        let mut world = Self {
            members: (0..FLEET).map(member).collect(),
            workloads: Workloads::generate(&scenario),
            config: scenario.config(),
            rng: Rng::with_seed(scenario.seed),
            scenario,
            now: 0,
            api: Api::default(),
            repair_has_worked: false,
            broken: None,
            is_over: false,
            queue: BTreeMap::new(),
            counter: 0,
            trace: None,
        };
        world.plan_faults();
        for node in 0..FLEET {
            let start = world.rng.u64(..SECOND / 2);
            world.after(start, Happening::AgentStarts(node));
        }
        world.after(SLOT, Happening::OperatorLooks);
        world
    }

    pub fn traced(scenario: Scenario) -> Self {
        let mut world = Self::new(scenario);
        world.trace = Some(Vec::new());
        world
    }

    pub fn trace(&self) -> String {
        self.trace.as_deref().unwrap_or_default().join("\n")
    }

    pub fn log(&mut self, node: usize, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!(
                "{:4}.{:03} n{node:<2} {}",
                self.now / SECOND,
                self.now % SECOND,
                line()
            ));
        }
    }

    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn after(&mut self, delay: Millis, happening: Happening) {
        let order = self.next_number();
        self.queue.insert((self.now + delay, order), happening);
    }

    /// True once in `odds` times, while a storm lasts.
    pub fn mishap(&mut self, odds: u32) -> bool {
        self.scenario.weather == Weather::Storm && self.now < CALM && self.rng.u32(..odds) == 0
    }

    pub fn wall_clock(&self, node: usize) -> Timestamp {
        let millis = EPOCH + self.now.cast_signed() + self.members[node].host.clock_skew;
        Timestamp::from_millisecond(millis).expect("a time in this century")
    }

    pub fn sight(&self, node: usize) -> Rc<Sight> {
        snapshots::sight(&self.members[node].host, self.now, self.reaches_api(node))
    }

    pub fn faulty(&self) -> &[Member] {
        &self.members[..self.scenario.faulty]
    }

    /// Until everything has come to rest, or a promise is broken.
    pub fn run(&mut self) {
        self.run_until(|_| false);
    }

    pub fn run_until(&mut self, reached: impl Fn(&Self) -> bool) {
        while !self.is_over && !reached(self) {
            let ((time, _), happening) = self.queue.pop_first().expect("the operator always comes back");
            self.now = time;
            self.run_scheduler();
            self.happen(happening);
        }
    }

    pub fn catch_up(&mut self, node: usize) {
        self.members[node]
            .host
            .catch_up(self.now, self.now >= self.api.down_until);
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::AgentStarts(node) => {
                self.catch_up(node);
                self.start_agent(node);
            }
            Happening::Wake { node, turn, wake } => {
                if self.members[node]
                    .agent
                    .as_ref()
                    .is_some_and(|agent| agent.turn == turn)
                {
                    self.catch_up(node);
                    self.wake(node, wake);
                }
            }
            Happening::LateWrite(node, request) => {
                self.log(node, || format!("a write arrives late: {request:?}"));
                let _nobody_listens = self.land(node, *request);
            }
            Happening::Fault(node, fault) => self.inject(node, fault),
            Happening::OperatorLooks => self.operator_looks(),
        }
    }
}
