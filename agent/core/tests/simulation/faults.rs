//! What befalls the cluster at set times. Kills and lost calls are drawn at each effect instead.

use nodetend_core::executor::{UndoRequest, undo_record};
use nodetend_core::model::Observed;

use crate::api::{NodeObject, Permission};
use crate::promises::Promise;
use crate::scenario::{CALM, Harm, Millis, SECOND, SLOT, Weather};
use crate::world::{Happening, World};

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Outage(Millis),
    Partition(Millis),
    DiskFull(Millis),
    BudgetSpent(Millis),
    ClockSteps(i64),
    PowerFails,
    /// A power loss, after which the node boots again.
    Reset,
    AgentRemoved,
    NodeDeleted,
    NodeRegisters,
    Permit(Permission),
    Approve,
    ApproveWithDowntime,
    /// An operator lifts the halts, and frees the slots of nodes that look silent.
    Resume,
    UndoByHand,
}

impl World {
    pub fn plan_faults(&mut self) {
        match self.scenario.weather {
            Weather::Fair => {}
            Weather::Outage => {
                // Half of them hit the first steps, which take only moments.
                let latest = if self.rng.bool() { 3 * SECOND } else { 30 * SECOND };
                let start = self.rng.u64(..latest);
                let length = self.rng.u64(SECOND..60 * SECOND);
                self.after(start, Happening::Fault(0, Fault::Outage(length)));
            }
            Weather::Storm => {
                for node in 0..self.scenario.faulty {
                    self.vary(node);
                }
                for _ in 0..self.rng.usize(..8 + self.scenario.faulty) {
                    self.plan_fault();
                }
            }
        }
    }

    fn some_skew(&mut self) -> i64 {
        let most = (3 * SLOT).cast_signed();
        self.rng.i64(-most..most)
    }

    fn vary(&mut self, node: usize) {
        if self.rng.u8(..4) == 0 {
            self.members[node].host.clock_skew = self.some_skew();
        }
        match self.rng.u8(..10) {
            0 => self.inject(node, Fault::Permit(Permission::Forbidden)),
            1 => self.inject(node, Fault::Permit(Permission::Unset)),
            2 => {
                self.inject(node, Fault::Permit(Permission::Unset));
                self.inject(node, Fault::Approve);
            }
            3 => self.inject(node, Fault::ApproveWithDowntime),
            _ => {}
        }
    }

    fn plan_fault(&mut self) {
        let node = self.rng.usize(..self.scenario.faulty);
        let latest = if self.rng.bool() { 15 * SECOND } else { CALM };
        let start = self.rng.u64(..latest);
        let length = self.rng.u64(..3 * SLOT);
        let fault = match self.rng.u8(..20) {
            0 | 1 => Fault::Outage(length),
            2 | 3 => Fault::Partition(length),
            4..=6 => Fault::DiskFull(length),
            7 => Fault::BudgetSpent(length),
            8 | 9 => Fault::ClockSteps(self.some_skew()),
            10 => Fault::PowerFails,
            11 => Fault::AgentRemoved,
            12 => {
                self.after((start + length).min(CALM), Happening::Fault(node, Fault::NodeRegisters));
                Fault::NodeDeleted
            }
            13 => Fault::Permit(Permission::Forbidden),
            14 => Fault::Permit(Permission::Unset),
            15 | 16 => Fault::Resume,
            _ => {
                // There is seldom anything to undo early on.
                self.after(CALM, Happening::Fault(node, Fault::UndoByHand));
                Fault::UndoByHand
            }
        };
        self.after(start, Happening::Fault(node, fault));
    }

    pub fn inject(&mut self, node: usize, fault: Fault) {
        self.log(node, || format!("*** {fault:?}"));
        self.catch_up(node);
        let now = self.now;
        let member = &mut self.members[node];
        match fault {
            Fault::Outage(length) => self.api.down_until = now + length,
            Fault::Partition(length) => member.host.partitioned_until = now + length,
            Fault::DiskFull(length) => member.host.disk_full_until = now + length,
            Fault::BudgetSpent(length) => member.object.budget_spent_until = now + length,
            Fault::ClockSteps(skew) => member.host.clock_skew = skew,
            Fault::PowerFails => {
                member.host.powered = false;
                member.agent = None;
            }
            Fault::Reset => self.reset_node(node),
            Fault::AgentRemoved => {
                member.agent_is_gone = true;
                member.agent = None;
            }
            Fault::NodeDeleted => {
                member.object.exists = false;
                member.truth.was_deleted = true;
            }
            Fault::NodeRegisters => {
                if !member.object.exists && !member.host.kubelet_is_down() {
                    member.object = NodeObject::new(self.api.next_revision(), member.object.permission);
                }
            }
            Fault::Permit(permission) => {
                member.object.permission = permission;
                member.watch_is_stale_until = now + SLOT;
                self.touch_node(node);
            }
            Fault::Approve | Fault::ApproveWithDowntime => {
                let suffix = if matches!(fault, Fault::Approve) {
                    ""
                } else {
                    ",accept-downtime"
                };
                let plan = self.sight(node).plan.as_ref().map(|plan| plan.id.clone() + suffix);
                self.members[node].object.approval = plan;
                self.touch_node(node);
            }
            Fault::Resume => self.resume_fleet(true),
            Fault::UndoByHand => self.undo_by_hand(node),
        }
    }

    fn reset_node(&mut self, node: usize) {
        let member = &mut self.members[node];
        if !member.host.powered {
            return;
        }
        member.host.boot(self.now);
        let is_excused = member.host.harm == Some(Harm::UndoFails) || member.truth.was_deleted;
        if member.host.kubelet_is_down() && !is_excused {
            self.breach(Promise::KubeletSurvivesReset, node, "its kubelet does not start");
        }
        self.end_agent(node, "loses power");
    }

    /// The command needs the journal's lock, so it runs only while the agent is idle.
    fn undo_by_hand(&mut self, node: usize) {
        let now = self.wall_clock(node);
        let pods = self.list_own_pods(node);
        let member = &mut self.members[node];
        let idle = member.agent.as_ref().is_some_and(|agent| agent.effect.is_none());
        let Some(last) = member.journal.last() else {
            return;
        };
        let request = UndoRequest {
            plan: &last.plan.id,
            node: &member.name,
            pods: &Observed::Seen(pods.into()),
            without_drain: true,
            by: None,
        };
        if idle && let Ok(record) = undo_record(&member.journal, &request, now) {
            member.journal.push(record);
            member.truth.was_undone_by_hand = true;
            member.truth.is_operators = true;
            self.round(node);
        }
    }
}
