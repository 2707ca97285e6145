//! The operator, who gets a good repair going again once the storm is over, and sees when all has come to rest.

use std::collections::HashSet;

use nodetend_core::model::{LeaseState, Outcome, Record};

use crate::api::Permission;
use crate::faults::Fault;
use crate::host::RollbackTimer;
use crate::promises::Promise;
use crate::scenario::{CALM, Millis, SECOND, SLOT, Weather};
use crate::world::{Happening, Member, World};

/// By then every outage, partition and late write of a storm is over.
const CLEAR: Millis = CALM + 3 * SLOT;

impl Member {
    /// Whether its agent runs and can reach the API, or will once the weather clears.
    pub fn is_attended(&self, now: Millis) -> bool {
        !self.agent_is_gone && self.host.can_run_agent() && !self.host.is_cut_off(now)
    }

    fn is_busy(&self, now: Millis) -> bool {
        let timer_runs = self.host.powered && matches!(self.host.timer, RollbackTimer::Due(_));
        if !self.is_attended(now) {
            return timer_runs && self.agent.is_none();
        }
        timer_runs || self.agent.is_none() || !self.journal.iter().all(Record::settled)
    }

    fn awaits_repair(&self, now: Millis) -> bool {
        let allowed = self.object.exists && self.object.permission == Permission::Standing;
        allowed && self.is_attended(now) && !self.truth.was_undone_by_hand && !self.host.is_repaired()
    }
}

impl World {
    pub fn operator_looks(&mut self) {
        self.after(SLOT, Happening::OperatorLooks);
        for node in 0..self.scenario.faulty {
            self.catch_up(node);
        }
        let now = self.now;
        let stormy = self.scenario.weather == Weather::Storm;
        let repair_is_good = self.scenario.harm.is_none();
        if now < CLEAR && (stormy || !repair_is_good) {
            return;
        }
        if now >= CLEAR {
            self.workloads.remove_constraints();
        }
        if now >= CLEAR && (stormy || self.scenario.has_constraints) && repair_is_good {
            self.resume_fleet(false);
            self.approve_second_tries();
        }
        let busy = self.faulty().iter().position(|member| member.is_busy(now));
        let waiting = self.faulty().iter().position(|member| member.awaits_repair(now));
        let overdue = now > CLEAR + (10 + self.scenario.faulty as u64) * 60 * SECOND;
        match (busy, waiting) {
            (Some(node), _) if overdue => self.breach(Promise::NothingLeftBehind, node, "its run never ends"),
            (Some(_), _) => {}
            (None, Some(node)) if repair_is_good => {
                if overdue {
                    self.breach(Promise::EverybodyGetsRepaired, node, "it still has the fault");
                }
            }
            (None, _) => self.judge_the_end(),
        }
    }

    /// Runs the commands that nodetend suggests. A `hasty` operator does not wait to see whether a silent node returns.
    pub fn resume_fleet(&mut self, hasty: bool) {
        for node in 0..self.scenario.faulty {
            let member = &self.members[node];
            let fleet = &self.api.fleet;
            let silent = fleet.silent(self.wall_clock(node), &HashSet::new());
            let mut silent = silent.iter().find(|repair| repair.lease.holder == member.name);
            if !hasty && member.is_attended(self.now) {
                silent = None;
            }
            let frees_slot = silent.is_some();
            let blames_it = |state: &LeaseState| matches!(state, LeaseState::Halt { node } if *node == member.name);
            if !frees_slot && !fleet.leases.iter().any(|lease| blames_it(&lease.state)) {
                continue;
            }
            let command = fleet.resume_command(&member.name, silent);
            let deleted: Vec<_> = command.split(' ').collect();
            self.api
                .fleet
                .leases
                .retain(|lease| !deleted.contains(&lease.name.as_str()));
            self.log(node, || format!("the operator runs: {command}"));
            let truth = &mut self.members[node].truth;
            truth.harm_is_known = true;
            truth.is_operators |= frees_slot;
        }
    }

    /// A plan that was rolled back on a node runs there again only with an approval.
    fn approve_second_tries(&mut self) {
        for node in 0..self.scenario.faulty {
            let member = &self.members[node];
            let last = member.journal.last().and_then(|record| record.outcome);
            if last.is_some_and(Outcome::halts_fleet) && member.awaits_repair(self.now) {
                self.inject(node, Fault::Approve);
            }
        }
    }
}
