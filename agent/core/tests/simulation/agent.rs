//! An agent's process: what `agent/src/agent/repairs` does around the executor, in simulated time.

use std::time::Duration;

use nodetend_core::actions::{Change, Nature};
use nodetend_core::executor::{self, Announcement, ApiWrite, Attempt, Effect, Event, Executor, Inspection, Now};
use nodetend_core::executor::{Ending, Output, Task};
use nodetend_core::model::Record;
use nodetend_core::policy::Situation;

use crate::api::Request;
use crate::faults::Fault;
use crate::host::RollbackTimer;
use crate::machine;
use crate::scenario::{Millis, RETRY, SECOND, SLOT};
use crate::world::{Happening, World};

const MAX_BACK_OFF: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stopping {
    No,
    Asked,
    Told,
}

pub struct Agent {
    executor: Executor,
    born: Millis,
    /// Tells its present task or pause from earlier ones, whose wake-ups may still be queued.
    pub turn: u64,
    /// The effect under way, if there is a task.
    pub effect: Option<Effect>,
    pub stopping: Stopping,
    fruitless_rounds: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum Wake {
    Round,
    Effect,
    Heartbeat,
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().expect("a short wait")
}

impl World {
    pub fn start_agent(&mut self, node: usize) {
        let member = &mut self.members[node];
        if member.agent.is_some() || member.agent_is_gone || !member.host.powered {
            return;
        }
        if !member.host.can_run_agent() {
            return self.after(SLOT, Happening::AgentStarts(node));
        }
        member.agent = Some(Agent {
            executor: Executor::new(&member.name),
            born: self.now,
            turn: 0,
            effect: None,
            stopping: Stopping::No,
            fruitless_rounds: 0,
        });
        self.log(node, || "the agent starts".into());
        self.next_turn(node);
        self.wake_after(node, 0, Wake::Round);
    }

    /// Most agents are back at once, and some only after their slot has fallen silent.
    pub fn end_agent(&mut self, node: usize, why: &str) {
        if self.members[node].agent.take().is_none() {
            return;
        }
        self.log(node, || format!("the agent {why}"));
        let longest = if self.rng.u8(..5) == 0 { 3 * SLOT } else { 3 * SECOND };
        let pause = self.rng.u64(..longest);
        self.after(pause, Happening::AgentStarts(node));
    }

    fn agent(&mut self, node: usize) -> &mut Agent {
        self.members[node].agent.as_mut().expect("the agent runs")
    }

    fn next_turn(&mut self, node: usize) {
        self.agent(node).turn = self.next_number();
    }

    fn wake_after(&mut self, node: usize, delay: Millis, wake: Wake) {
        let turn = self.agent(node).turn;
        self.after(delay, Happening::Wake { node, turn, wake });
    }

    pub fn wake(&mut self, node: usize, wake: Wake) {
        match wake {
            Wake::Round => self.round(node),
            Wake::Effect => self.complete_effect(node),
            Wake::Heartbeat => self.heartbeat(node),
        }
    }

    /// Finishes what the journal has open, or else attempts the plan.
    pub fn round(&mut self, node: usize) {
        if self.agent(node).stopping != Stopping::No {
            return self.end_agent(node, "stops");
        }
        self.next_turn(node);
        let Some(task) = self.task(node) else {
            if node < self.scenario.faulty && !self.members[node].host.is_repaired() {
                self.wake_after(node, 2 * RETRY, Wake::Round);
            }
            return;
        };
        self.note_task(node, &task);
        self.wake_after(node, 0, Wake::Heartbeat);
        self.drive(node, |executor, now| executor.begin(now, task));
    }

    fn task(&self, node: usize) -> Option<Task> {
        let member = &self.members[node];
        let unsettled = member.journal.iter().filter(|record| !record.settled());
        if let Some(record) = unsettled.min_by_key(|record| record.outcome.is_some()) {
            return Some(Task::Resume(record.clone()));
        }
        if node >= self.scenario.faulty {
            return None;
        }
        let sight = self.sight(node);
        let plan = sight.plan.as_ref()?;
        let situation = Situation {
            node: &self.node(node)?,
            pods: &[],
            config: &self.config,
            history: &member.journal,
            now: self.wall_clock(node),
        };
        // A stale watch shows a permission that is gone, so only the executor's own reading stands in the way.
        if self.now >= member.watch_is_stale_until && situation.decide(plan).is_err() {
            return None;
        }
        Some(Task::Attempt(Attempt {
            plan: plan.clone(),
            control_plane: member.control_plane,
            history: member.journal.clone(),
            dry_run: false,
        }))
    }

    fn drive(&mut self, node: usize, step: impl FnOnce(&mut Executor, Now) -> Output) {
        let wall = self.wall_clock(node);
        let agent = self.members[node].agent.as_mut().expect("the agent runs");
        let now = Now {
            wall,
            uptime: Duration::from_millis(self.now - agent.born),
            config: &self.config,
        };
        let output = step(&mut agent.executor, now);
        for announcement in output.announcements {
            match announcement {
                Announcement::Started(record) => self.log(node, || format!("starts {}", record.plan)),
                Announcement::Progress(line) | Announcement::Halted(line) => self.log(node, || line),
                Announcement::Ended(record) => self.judge_outcome(node, &record),
                Announcement::Settled(_) => self.log(node, || "settled".into()),
            }
        }
        let delay = match &output.effect {
            Effect::Finish(ending) => return self.finish(node, ending),
            Effect::Sleep(length) => millis(*length),
            _ if self.mishap(40) => self.rng.u64(..3 * SECOND),
            _ => self.rng.u64(1..60),
        };
        self.agent(node).effect = Some(output.effect);
        self.wake_after(node, delay, Wake::Effect);
    }

    fn finish(&mut self, node: usize, ending: &Ending) {
        self.next_turn(node);
        let agent = self.agent(node);
        if agent.stopping != Stopping::No {
            return self.end_agent(node, "stops");
        }
        agent.fruitless_rounds = match ending {
            Ending::Withheld(_) => agent.fruitless_rounds + 1,
            Ending::Ran(_) => 0,
        };
        let pause = RETRY * agent.fruitless_rounds.clamp(1, MAX_BACK_OFF);
        if let Ending::Withheld(withheld) = ending {
            self.log(node, || format!("waits: {}", withheld.reason));
        }
        let pause = self.rng.u64(pause / 2..pause);
        self.wake_after(node, pause, Wake::Round);
    }

    /// A kill can come before the effect takes hold, or after that and before the executor hears of it.
    fn complete_effect(&mut self, node: usize) {
        if self.mishap(self.scenario.kill_odds) {
            return self.end_agent(node, "is killed");
        }
        if self.mishap(self.scenario.kill_odds.saturating_mul(4)) {
            return self.inject(node, Fault::Reset);
        }
        if self.mishap(self.scenario.kill_odds.saturating_mul(4)) && self.agent(node).stopping == Stopping::No {
            self.log(node, || "SIGTERM".into());
            self.agent(node).stopping = Stopping::Asked;
        }
        let effect = self.agent(node).effect.take().expect("an effect is under way");
        let event = self.perform(node, effect);
        if !self.members[node].host.can_run_agent() {
            return self.end_agent(node, "dies of its repair");
        }
        if self.mishap(self.scenario.kill_odds) {
            return self.end_agent(node, "is killed before it learns the result");
        }
        self.drive(node, |executor, now| executor.advance(now, event));
    }

    fn running_plan(&mut self, node: usize) -> Option<String> {
        self.agent(node).executor.running_plan().map(Into::into)
    }

    fn perform(&mut self, node: usize, effect: Effect) -> Event {
        let can_be_left = match &effect {
            Effect::Sleep(_) => true,
            Effect::Perform(action) => matches!(action.nature(), Nature::Evicts | Nature::Deletes),
            _ => false,
        };
        if can_be_left && self.agent(node).stopping == Stopping::Asked {
            self.agent(node).stopping = Stopping::Told;
            return Event::Stop;
        }
        match effect {
            Effect::Inspect => {
                let sight = self.sight(node);
                Event::Inspected(Inspection {
                    snapshot: sight.snapshot.clone(),
                    report: sight.report.clone(),
                    rolled_back: self.members[node].host.timer == RollbackTimer::Fired,
                })
            }
            Effect::ReadNode => Event::NodeRead(self.call(node).map(|()| self.node(node))),
            Effect::ReadLeases => Event::LeasesRead(self.call(node).map(|()| self.api.fleet.clone())),
            Effect::ReadCluster => Event::ClusterRead(self.read_cluster(node)),
            Effect::Rehearse(plan) => Event::Rehearsed(machine::review_plan(self, node, &plan)),
            Effect::Write(write) => self.write(node, write),
            Effect::Save(record) => Event::Saved(self.save(node, record)),
            Effect::Perform(action) => {
                let record = self.agent(node).executor.running_record().cloned();
                self.log(node, || format!("performs: {}", action.words()));
                let result = machine::perform(self, node, record.as_ref(), &action);
                self.members[node].truth.clearance = Err("it has not read the API since its last step");
                Event::Performed(result)
            }
            Effect::ArmRollback(_) => {
                self.members[node].host.arm_rollback(self.now);
                Event::RollbackArmed(Ok(()))
            }
            Effect::DisarmRollback => {
                let timer = &mut self.members[node].host.timer;
                let fired = *timer == RollbackTimer::Fired;
                if !fired {
                    *timer = RollbackTimer::Off;
                }
                Event::RollbackDisarmed { fired }
            }
            Effect::Sleep(_) => Event::Woke,
            Effect::Finish(_) => unreachable!("`drive` has ended the task"),
        }
    }

    fn write(&mut self, node: usize, write: ApiWrite) -> Event {
        let written = match write {
            ApiWrite::Lease(lease) => {
                self.log(node, || format!("writes {}: {:?}", lease.name, lease.state));
                self.send(node, Request::Lease(lease))
            }
            ApiWrite::SpendApproval { version, .. } => {
                let version = version.parse().expect("a version that the API gave out");
                self.send(node, Request::SpendApproval { version })
            }
            ApiWrite::HandOverCordon => {
                let plan = self.running_plan(node).unwrap_or_default();
                machine::release_cordon(self, node, &plan, false)
            }
        };
        if let Err(failure) = &written {
            self.log(node, || format!("the write fails: {failure}"));
        }
        Event::Written(written)
    }

    fn save(&mut self, node: usize, record: Record) -> Result<(), String> {
        if self.mishap(self.scenario.full_disk_odds) {
            let length = self.rng.u64(..2 * SLOT);
            self.inject(node, Fault::DiskFull(length));
        }
        if self.now < self.members[node].host.disk_full_until {
            self.log(node, || "cannot write its journal".into());
            return Err("no space left on device".into());
        }
        let timer = &mut self.members[node].host.timer;
        if record.outcome.is_some() && *timer == RollbackTimer::Fired {
            *timer = RollbackTimer::Off;
        }
        let journal = &mut self.members[node].journal;
        let same_run = |known: &&mut Record| known.started_at == record.started_at && known.plan.id == record.plan.id;
        match journal.iter_mut().rfind(same_run) {
            Some(known) => *known = record,
            None => journal.push(record),
        }
        Ok(())
    }

    fn heartbeat(&mut self, node: usize) {
        self.wake_after(node, millis(executor::heartbeat(&self.config)), Wake::Heartbeat);
        let Some(plan) = self.running_plan(node) else {
            return;
        };
        if let RollbackTimer::Due(due) = &mut self.members[node].host.timer {
            *due = self.now + SLOT;
        }
        if self.call(node).is_err() {
            return;
        }
        let name = &self.members[node].name;
        for lease in self.api.fleet.renewals(name, &plan, self.wall_clock(node)) {
            let _next_time = self.send(node, Request::Lease(lease));
        }
    }
}
