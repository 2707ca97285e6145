//! What nodetend promises, judged by what really happens to the hosts and the API.

use nodetend_core::executor::Task;
use nodetend_core::model::{LeaseState, Outcome, Record};

use crate::api::Permission;
use crate::scenario::{Harm, Weather};
use crate::world::{Member, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Each step forward follows a reading of its own that showed a permission, no halt, and the slot not taken away.
    NothingWithoutPermission,
    /// No more nodes are in mid-repair than the limit allows, and one control-plane node at most.
    WithinLimits,
    /// Until the repair has worked somewhere, one node at a time.
    CanaryRunsAlone,
    /// Until the repair has worked somewhere, a node that it damaged is the last, unless an operator resumes the fleet.
    NoSecondNode,
    RepairedMeansRepaired,
    /// The agent changes a kubelet's minor version, either way, only while the Node is cordoned.
    RestartsOnlyCordoned,
    BrokenNodeStaysCordoned,
    /// An outage alone causes no rollback, no halt and no second drain.
    OutageIsHarmless,
    WhollyOldOrNew,
    /// After a power loss at any step of a repair, the node boots with a working kubelet.
    KubeletSurvivesReset,
    /// No slot, cordon or open run stays, unless the node is broken or its agent gone.
    NothingLeftBehind,
    EverybodyGetsRepaired,
    /// No pod is evicted that forbids it or has no healthy destination, and a drain stops when a replacement does not run.
    NoWorkloadOutage,
}

/// What the simulator knows of one node, whatever its agent believes.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Truth {
    /// What the agent's last reading of the API allowed.
    pub clearance: Result<(), &'static str>,
    pub has_spent_approval: bool,
    /// Whether the current run has spent an approval that accepts downtime.
    pub accepts_downtime: bool,
    /// From a run's first change to its outcome.
    pub is_at_work: bool,
    pub is_undoing: bool,
    /// An operator has freed its slot or is undoing its repair, so the fleet's limits no longer count it.
    pub is_operators: bool,
    /// An operator has resumed the fleet in spite of this node.
    pub harm_is_known: bool,
    pub was_deleted: bool,
    pub was_undone_by_hand: bool,
    /// The write timed out and landed after the run's end. The check `repair.cordon` reports such a cordon.
    pub cordon_outlived_its_run: bool,
    pub drains: u32,
    pub outcomes: Vec<Outcome>,
}

impl Default for Truth {
    fn default() -> Self {
        Self {
            clearance: Err("it has never read the API"),
            has_spent_approval: false,
            accepts_downtime: false,
            is_at_work: false,
            is_undoing: false,
            is_operators: false,
            harm_is_known: false,
            was_deleted: false,
            was_undone_by_hand: false,
            cordon_outlived_its_run: false,
            drains: 0,
            outcomes: Vec::new(),
        }
    }
}

impl World {
    pub fn breach(&mut self, promise: Promise, node: usize, how: &str) {
        self.log(node, || format!("BREAKS {promise:?}: {how}"));
        self.broken.get_or_insert(promise);
        self.is_over = true;
    }

    pub fn note_task(&mut self, node: usize, task: &Task) {
        let truth = &mut self.members[node].truth;
        if let Task::Attempt(_) = task {
            truth.has_spent_approval = false;
            truth.accepts_downtime = false;
            truth.is_undoing = false;
            truth.is_operators = false;
        }
    }

    pub fn note_reading(&mut self, node: usize) {
        let member = &mut self.members[node];
        member.truth.clearance = match member.object.permission {
            _ if !member.object.exists => Err("its Node is deleted"),
            _ if self.api.has_halt() => Err("the fleet is halted"),
            _ if member.truth.is_operators => Err("its slot was taken away"),
            Permission::Forbidden => Err("its Node forbids repairs"),
            Permission::Unset if !member.truth.has_spent_approval => Err("its Node allows nothing"),
            Permission::Unset | Permission::Standing => Ok(()),
        };
    }

    /// Called just before an agent changes anything. An undo is always allowed.
    pub fn judge_change(&mut self, node: usize) {
        let truth = &mut self.members[node].truth;
        if truth.is_undoing {
            return;
        }
        if let Err(why) = truth.clearance {
            return self.breach(Promise::NothingWithoutPermission, node, why);
        }
        if !truth.is_at_work {
            truth.is_at_work = true;
            truth.harm_is_known = false;
            self.judge_first_change(node);
        }
    }

    fn judge_first_change(&mut self, node: usize) {
        // Whoever deletes a Node takes the machine out of the fleet, in whatever state it is.
        let warns = |other: &Member| {
            let truth = &other.truth;
            other.host.is_damaged(self.now) && !truth.harm_is_known && !truth.is_operators && !truth.was_deleted
        };
        if !self.repair_has_worked
            && let Some(first) = self.faulty().iter().position(warns)
        {
            return self.breach(Promise::NoSecondNode, node, &format!("the repair has damaged n{first}"));
        }
        let counts = |other: &&Member| other.truth.is_at_work && !other.truth.is_operators;
        let at_work: Vec<_> = self.faulty().iter().filter(counts).collect();
        if at_work.len() > self.scenario.limit.into() {
            self.breach(Promise::WithinLimits, node, "it is one too many");
        } else if at_work.iter().filter(|other| other.control_plane).count() > 1 {
            self.breach(Promise::WithinLimits, node, "it is a second control-plane node");
        } else if at_work.len() > 1 && !self.repair_has_worked {
            self.breach(Promise::CanaryRunsAlone, node, "the canary has no verdict yet");
        }
    }

    pub fn judge_kubelet_restart(&mut self, node: usize) {
        let member = &self.members[node];
        if !member.object.cordoned && !member.truth.was_deleted && !member.truth.was_undone_by_hand {
            self.breach(Promise::RestartsOnlyCordoned, node, "its Node takes pods");
        }
    }

    pub fn judge_outcome(&mut self, node: usize, record: &Record) {
        let outcome = record.outcome.expect("an ended run has an outcome");
        self.log(node, || format!("ends as {}", outcome.name()));
        let member = &mut self.members[node];
        let has_changed_something = member.truth.is_at_work;
        member.truth.is_at_work = false;
        member.truth.outcomes.push(outcome);
        if outcome != Outcome::Repaired {
            if has_changed_something {
                self.judge_alarm(node, "its repair was given up");
            }
        } else if !member.host.is_repaired() || !member.host.is_whole() {
            self.breach(Promise::RepairedMeansRepaired, node, "it is not repaired");
        } else if !matches!(member.host.harm, Some(Harm::CutsOffAfter(_))) {
            self.repair_has_worked = true;
        }
    }

    /// Called for a halt or a rollback, for which an outage is no reason.
    pub fn judge_alarm(&mut self, node: usize, what: &str) {
        if self.scenario.weather == Weather::Outage {
            self.breach(Promise::OutageIsHarmless, node, what);
        }
    }

    pub fn judge_the_end(&mut self) {
        self.is_over = true;
        for node in 0..self.scenario.faulty {
            if let Some((promise, how)) = self.flaw_at_rest(&self.members[node]) {
                return self.breach(promise, node, how);
            }
        }
    }

    fn flaw_at_rest(&self, member: &Member) -> Option<(Promise, &'static str)> {
        let host = &member.host;
        let truth = &member.truth;
        if self.scenario.weather == Weather::Outage && truth.drains > 1 {
            return Some((Promise::OutageIsHarmless, "it was drained twice"));
        }
        // This holds even without an agent, thanks to the rollback timer.
        let excused =
            !host.powered || host.harm == Some(Harm::UndoFails) || truth.was_deleted && host.kubelet_is_down();
        let unfinished_by_hand = truth.was_undone_by_hand && !member.is_attended(self.now);
        if !host.is_whole() && !excused && !unfinished_by_hand {
            return Some((Promise::WhollyOldOrNew, "its drop-in, systemd and its kubelet disagree"));
        }
        if !member.is_attended(self.now) {
            return None;
        }
        let mut held = self.api.fleet.leases.iter().filter(|lease| lease.holder == member.name);
        if held.any(|lease| matches!(lease.state, LeaseState::Running(_))) {
            return Some((Promise::NothingLeftBehind, "it still holds a slot"));
        }
        let may_be_broken = host.harm.is_some() && truth.outcomes.iter().any(|outcome| outcome.keeps_cordon());
        if member.object.exists && member.object.cordoned && !may_be_broken && !truth.cordon_outlived_its_run {
            return Some((Promise::NothingLeftBehind, "it is still cordoned"));
        }
        None
    }
}
