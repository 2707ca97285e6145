//! Fleet limits: whether a plan may start, given the Leases that exist, and which of them it has to hold.

use std::collections::HashSet;

use jiff::Timestamp;

use super::Withheld;
use crate::actions;
use crate::config::Limits;
use crate::model::{CONTROL_PLANE_LEASE, FleetLease, Grade, LeaseState, Plan, Work, age, canary_lease, halt_lease};
use crate::text::{list, shell};

/// The fleet's Leases, as read at one moment.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub namespace: String,
    pub leases: Vec<FleetLease>,
}

/// A repair that has begun, and whose node no longer renews its slot.
pub struct Silent<'a> {
    pub lease: &'a FleetLease,
    pub work: &'a Work,
}

/// The Leases that a plan has to hold, in the order in which to take them.
#[derive(Debug, Clone, PartialEq)]
pub struct Needed {
    pub leases: Vec<String>,
    pub canary: bool,
}

fn overdue(lease: &FleetLease, work: &Work, now: Timestamp) -> bool {
    age(now, lease.renewed_at) > work.period
}

/// Whether someone has to wait for this Lease. A claim lapses, and a repair that has begun never does.
fn taken(lease: &FleetLease, node: &str, now: Timestamp) -> bool {
    match &lease.state {
        LeaseState::Running(_) => true,
        LeaseState::Claimed(work) => lease.holder != node && !overdue(lease, work, now),
        LeaseState::Free | LeaseState::Verified { .. } | LeaseState::Halt { .. } => false,
    }
}

impl Silent<'_> {
    pub fn concerns(&self, check: &str) -> bool {
        self.work.checks.is_empty() || self.work.checks.iter().any(|own| own == check)
    }

    /// "n1 fell silent during safe plan 7cb44e6c for network.bridge-address".
    pub fn words(&self) -> String {
        let repair = if self.lease.note.is_empty() {
            "a repair"
        } else {
            &self.lease.note
        };
        format!("{} fell silent during {repair}", self.lease.holder)
    }
}

impl Fleet {
    pub fn lease(&self, name: &str) -> Option<&FleetLease> {
        self.leases.iter().find(|lease| lease.name == name)
    }

    /// Every repair that has begun and is not finished, by its slot.
    pub fn running(&self) -> impl Iterator<Item = (&FleetLease, &Work)> {
        self.leases.iter().filter_map(|lease| match &lease.state {
            LeaseState::Running(work) if lease.slot_of().is_some() => Some((lease, work)),
            _ => None,
        })
    }

    /// `stalled` has the versions of Leases that were seen not to change, which needs no agreement between clocks.
    pub fn silent(&self, now: Timestamp, stalled: &HashSet<String>) -> Vec<Silent<'_>> {
        let silent = self
            .running()
            .filter(|(lease, work)| overdue(lease, work, now) || stalled.contains(&lease.version));
        silent.map(|(lease, work)| Silent { lease, work }).collect()
    }

    /// The Leases that `node` holds for the plan with this id.
    pub fn held_for<'a>(&'a self, node: &'a str, plan: &'a str) -> impl Iterator<Item = &'a FleetLease> {
        self.leases
            .iter()
            .filter(move |lease| lease.holder == node && lease.work().is_some_and(|work| work.plan == plan))
    }

    /// The Leases to delete, to lift every halt that is owed to `node` and to free what it holds if it is `silent`.
    ///
    /// After a silence the canaries go too, so that the next repair runs alone again.
    pub fn owed_to(&self, node: &str, silent: Option<&Silent>) -> Vec<&FleetLease> {
        let mut owed = Vec::new();
        for lease in &self.leases {
            let goes = match (&lease.state, silent) {
                (LeaseState::Halt { node: blamed }, _) => blamed == node,
                (LeaseState::Claimed(_) | LeaseState::Running(_), Some(_)) => lease.holder == node,
                (LeaseState::Verified { .. }, Some(silent)) => {
                    lease.canary_of().is_some_and(|check| silent.concerns(check))
                }
                _ => false,
            };
            if goes {
                owed.push(lease);
            }
        }
        owed
    }

    pub fn resume_command(&self, node: &str, silent: Option<&Silent>) -> String {
        let names: Vec<_> = self
            .owed_to(node, silent)
            .iter()
            .map(|lease| shell(&lease.name))
            .collect();
        format!("kubectl -n {} delete lease {}", shell(&self.namespace), names.join(" "))
    }

    pub fn not_halted(&self, plan: &Plan) -> Result<(), Withheld> {
        for check in &plan.checks {
            if let Some(halt) = self.lease(&halt_lease(check))
                && let LeaseState::Halt { node } = &halt.state
            {
                // Only for a silent node does a peer write the halt.
                let cause = if halt.holder == *node {
                    format!("one failed on {node}")
                } else {
                    halt.note.clone()
                };
                return Err(Withheld {
                    reason: format!("{check} repairs are halted on all nodes since {cause}"),
                    allow: vec![self.resume_command(node, None)],
                });
            }
        }
        Ok(())
    }

    /// Silence is not success: the repair may have killed its node, its network or its agent.
    pub fn nobody_silent(&self, plan: &Plan, silent: &[Silent]) -> Result<(), Withheld> {
        for repair in silent {
            if let Some(check) = plan.checks.iter().find(|check| repair.concerns(check)) {
                return Err(Withheld {
                    reason: format!("{check} repairs are halted on all nodes since {}", repair.words()),
                    allow: vec![self.resume_command(&repair.lease.holder, Some(repair))],
                });
            }
        }
        Ok(())
    }

    pub fn needed(
        &self,
        plan: &Plan,
        node: &str,
        control_plane: bool,
        limits: &Limits,
        now: Timestamp,
    ) -> Result<Needed, Withheld> {
        // Concurrent restarts, or one beside a drain, could leave a workload without a ready replica.
        let resets_readiness = actions::steps(&plan.steps)
            .iter()
            .any(actions::Action::resets_readiness);
        let slot_grade = if resets_readiness {
            Grade::Disruptive
        } else {
            plan.grade
        };
        let slot = self.free_slot(slot_grade, node, limits, now)?;
        let mut leases = self.canaries(plan, node, limits, now)?;
        let canary = !leases.is_empty();
        if control_plane {
            if let Some(lease) = self.lease(CONTROL_PLANE_LEASE)
                && taken(lease, node, now)
            {
                return Err(format!("the control-plane node {} is being repaired", lease.holder).into());
            }
            leases.push(CONTROL_PLANE_LEASE.into());
        }
        leases.push(slot);
        Ok(Needed { leases, canary })
    }

    /// The canary Leases of those of the plan's checks whose repair has not proved itself lately.
    fn canaries(&self, plan: &Plan, node: &str, limits: &Limits, now: Timestamp) -> Result<Vec<String>, Withheld> {
        let mut names = Vec::new();
        for check in &plan.checks {
            let name = canary_lease(check);
            if let Some(lease) = self.lease(&name) {
                if taken(lease, node, now) {
                    let holder = &lease.holder;
                    return Err(
                        format!("the first {check} repair runs on {holder}, and has to be verified first").into(),
                    );
                }
                if let LeaseState::Verified { grade, kubelet } = &lease.state
                    && *grade >= plan.grade
                    && *kubelet == actions::kubelet_version(plan)
                    && age(now, lease.renewed_at) < *limits.canary_period
                {
                    continue;
                }
            }
            names.push(name);
        }
        Ok(names)
    }

    fn free_slot(&self, grade: Grade, node: &str, limits: &Limits, now: Timestamp) -> Result<String, Withheld> {
        let limit = limits.of(grade);
        // Counting every holder keeps a lowered limit in force while slots above it are still held.
        let busy: Vec<_> = self
            .leases
            .iter()
            .filter(|lease| lease.slot_of() == Some(grade) && taken(lease, node, now))
            .collect();
        if busy.len() < limit.into() {
            let mut names = (0..limit).map(|index| format!("{grade}-{index}"));
            if let Some(name) = names.find(|name| busy.iter().all(|lease| lease.name != *name)) {
                return Ok(name);
            }
        }
        let holders = list(busy.iter().map(|lease| &lease.holder));
        Err(format!("the fleet allows {limit} {grade} at once, held by: {holders}").into())
    }

    /// The write that gives the Lease `name` a new holder and state.
    pub fn rewrite(&self, name: &str, holder: &str, note: String, state: LeaseState, now: Timestamp) -> FleetLease {
        let known = self.lease(name);
        FleetLease {
            name: name.into(),
            uid: known.map_or_default(|lease| lease.uid.clone()),
            version: known.map_or_default(|lease| lease.version.clone()),
            holder: holder.into(),
            renewed_at: now,
            note,
            state,
        }
    }

    /// The writes by which `node` shows that it is still at work on the plan with this id.
    pub fn renewals(&self, node: &str, plan: &str, now: Timestamp) -> Vec<FleetLease> {
        let running = self
            .held_for(node, plan)
            .filter(|lease| matches!(lease.state, LeaseState::Running(_)));
        running
            .map(|lease| FleetLease {
                renewed_at: now,
                ..lease.clone()
            })
            .collect()
    }
}
