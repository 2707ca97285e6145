//! From a plan to an open record: the fleet's Leases, the rights, a fresh inspection and the Node's permission.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};

use super::context::{Context, Flow};
use super::regression::capture_baseline;
use super::{Announcement, ApiFailure, ApiWrite, Attempt, Cluster, Effect, Event};
use crate::model::{Admitted, Baseline, FleetLease, LeaseState, Node, Pod, Record, Work, halt_lease};
use crate::policy::{Basis, Fleet, Needed, Situation, Withheld, Witness};
use crate::workloads::{PodAtRisk, format_pods_at_risk};

/// The kubelet writes to its Node too, so spending an approval can meet a newer version.
const CONFLICTS: u32 = 5;

type Exit = Result<Record, Withheld>;

#[derive(Debug, Clone)]
pub struct Admission {
    attempt: Attempt,
    stage: Stage,
    needed: Option<Needed>,
    /// The pods that the plan would evict at the cost of downtime.
    at_risk: Vec<PodAtRisk>,
    /// As the last reading of the node showed it.
    kubelet_down: bool,
    baseline: Baseline,
    /// Leases that are still to be written in this stage.
    writes: VecDeque<FleetLease>,
}

#[derive(Debug, Clone)]
enum Stage {
    Surveying,
    Claiming,
    Confirming {
        conflicts: u32,
    },
    Spending {
        record: Box<Record>,
        conflicts: u32,
    },
    Recording(Box<Record>),
    /// Writes what is left to write, as far as the API takes it, and ends.
    Leaving(Withheld),
}

impl Admission {
    pub fn start(attempt: Attempt) -> (Self, Effect) {
        let admission = Self {
            attempt,
            stage: Stage::Surveying,
            needed: None,
            at_risk: Vec::new(),
            kubelet_down: false,
            baseline: Baseline::default(),
            writes: VecDeque::new(),
        };
        (admission, Effect::ReadLeases)
    }

    pub fn on(&mut self, context: &mut Context, witness: &mut Witness, event: Event) -> Flow<Exit> {
        match (self.stage.clone(), event) {
            (Stage::Surveying, Event::LeasesRead(Ok(fleet))) => self.survey(context, witness, &fleet),
            (Stage::Surveying, Event::LeasesRead(Err(failure))) => {
                witness.lost_the_api();
                Break(Err(failure.to_string().into()))
            }
            (Stage::Surveying, Event::Rehearsed(review)) => {
                if let Some(blocker) = review.blockers.first() {
                    return Break(Err(blocker.into()));
                }
                self.at_risk = review.at_risk;
                if self.at_risk.is_empty() {
                    return self.start_claims(context);
                }
                // The approval is read before any Lease is claimed, since this attempt will probably be withheld.
                Continue(Effect::ReadNode)
            }
            (Stage::Surveying, Event::NodeRead(Ok(Some(node)))) => {
                let situation = self.build_situation(context, &node, &[]);
                match situation.require_downtime_approval(&self.attempt.plan, &self.at_risk) {
                    Ok(()) => self.start_claims(context),
                    Err(withheld) => Break(Err(withheld)),
                }
            }
            (Stage::Surveying, Event::NodeRead(_)) => Break(Err(format_pods_at_risk(&self.at_risk).into())),
            (Stage::Claiming, Event::Written(Ok(()))) => self.claim_next(context),
            (Stage::Claiming, Event::Written(Err(ApiFailure::Conflict))) => {
                self.give_up("another node took the repair slot first")
            }
            (Stage::Claiming, Event::Inspected(inspection)) => {
                if inspection.snapshot.shutting_down() {
                    return self.give_up("the node is shutting down");
                }
                self.kubelet_down = inspection.snapshot.kubelet_down();
                self.baseline = capture_baseline(&inspection);
                let Some(fresh) = inspection.report.plans().find(|fresh| fresh.id == self.attempt.plan.id) else {
                    return self.give_up("the node's state has changed since the plan was made");
                };
                self.attempt.plan = fresh.clone();
                self.confirm(0)
            }
            (Stage::Confirming { conflicts }, Event::ClusterRead(Ok(cluster))) => {
                match self.admit(context, witness, cluster, conflicts) {
                    Ok(effect) => Continue(effect),
                    Err(withheld) => self.give_up(withheld),
                }
            }
            (Stage::Spending { record, .. }, Event::Written(Ok(()))) => Continue(self.record(*record)),
            (Stage::Spending { conflicts, .. }, Event::Written(Err(ApiFailure::Conflict))) if conflicts < CONFLICTS => {
                self.confirm(conflicts + 1)
            }
            (Stage::Recording(record), Event::Saved(Ok(()))) => Break(Ok(*record)),
            (Stage::Leaving(withheld), event) => self.leave(context, withheld, event),
            (_, Event::Written(Err(failure)) | Event::ClusterRead(Err(failure))) => self.give_up(failure.to_string()),
            (_, Event::Saved(Err(why))) => self.give_up(why),
            (_, _) => self.give_up("the attempt was interrupted"),
        }
    }

    fn survey(&mut self, context: &mut Context, witness: &mut Witness, fleet: &Fleet) -> Flow<Exit> {
        witness.saw(fleet, context.now.uptime);
        let plan = &self.attempt.plan;
        let limits = &context.now.config.limits;
        let needed = self
            .fleet_allows(context, witness, fleet)
            .and_then(|()| fleet.needed(plan, context.node, self.attempt.control_plane, limits, context.now.wall));
        let needed = match needed {
            Ok(needed) => needed,
            Err(withheld) => {
                self.halt_for_the_silent(context, witness, fleet);
                self.stage = Stage::Leaving(withheld.clone());
                return self.write_next_or_end(withheld);
            }
        };
        let work = Work {
            plan: plan.id.clone(),
            checks: plan.checks.clone(),
            period: *context.timing().slot,
        };
        for name in &needed.leases {
            let claimed = LeaseState::Claimed(work.clone());
            self.writes
                .push_back(fleet.rewrite(name, context.node, plan.to_string(), claimed, context.now.wall));
        }
        self.needed = Some(needed);
        Continue(Effect::Rehearse(plan.clone()))
    }

    fn fleet_allows(&self, context: &Context, witness: &Witness, fleet: &Fleet) -> Result<(), Withheld> {
        fleet.nobody_silent(&self.attempt.plan, &fleet.silent(context.now.wall, &witness.stalled()))?;
        fleet.not_halted(&self.attempt.plan)
    }

    /// A silent node cannot write its own halt. Written down, it also outlasts that node's return.
    fn halt_for_the_silent(&mut self, context: &mut Context, witness: &Witness, fleet: &Fleet) {
        if self.attempt.dry_run {
            return;
        }
        for repair in fleet.silent(context.now.wall, &witness.stalled()) {
            if !witness.confirms(&repair.lease.version) {
                continue;
            }
            for check in &repair.work.checks {
                let name = halt_lease(check);
                if fleet.lease(&name).is_some() || self.writes.iter().any(|write| write.name == name) {
                    continue;
                }
                let halt = LeaseState::Halt {
                    node: repair.lease.holder.clone(),
                };
                self.writes
                    .push_back(fleet.rewrite(&name, context.node, repair.words(), halt, context.now.wall));
                context.announcements.push(Announcement::Halted(format!(
                    "{check} repairs are halted: {}",
                    repair.words()
                )));
            }
        }
    }

    fn build_situation<'a>(&'a self, context: &Context<'a>, node: &'a Node, pods: &'a [Pod]) -> Situation<'a> {
        Situation {
            node,
            pods,
            config: context.now.config,
            history: &self.attempt.history,
            now: context.now.wall,
        }
    }

    fn start_claims(&mut self, context: &Context) -> Flow<Exit> {
        if self.attempt.dry_run {
            return Break(Err("this is a dry run; otherwise it would start now".into()));
        }
        self.claim_next(context)
    }

    fn claim_next(&mut self, context: &Context) -> Flow<Exit> {
        self.stage = Stage::Claiming;
        let Some(claim) = self.writes.pop_front() else {
            return Continue(Effect::Inspect);
        };
        // The rehearsal may have taken a while.
        let claim = FleetLease {
            renewed_at: context.now.wall,
            ..claim
        };
        Continue(Effect::Write(ApiWrite::Lease(claim)))
    }

    fn confirm(&mut self, conflicts: u32) -> Flow<Exit> {
        self.stage = Stage::Confirming { conflicts };
        Continue(Effect::ReadCluster)
    }

    /// A node writes its halt before it frees its slot, so this second reading cannot miss one.
    fn admit(
        &mut self,
        context: &Context,
        witness: &Witness,
        cluster: Cluster,
        conflicts: u32,
    ) -> Result<Effect, Withheld> {
        self.fleet_allows(context, witness, &cluster.fleet)?;
        let node = cluster.node.ok_or("the Node has been deleted")?;
        let situation = self.build_situation(context, &node, &cluster.pods);
        let basis = situation.decide(&self.attempt.plan)?;
        situation.require_downtime_approval(&self.attempt.plan, &self.at_risk)?;
        let needed = self.needed.clone().ok_or("no slot was taken")?;
        let mut record = Record::new(self.attempt.plan.clone(), basis.to_string(), context.now.wall);
        record.admitted = Some(Admitted {
            node_uid: node.uid.clone(),
            node_ready: node.is("Ready"),
            kubelet_down: self.kubelet_down,
            leases: needed.leases,
            canary: needed.canary,
            accepts_downtime: basis == Basis::Approval && !self.at_risk.is_empty(),
            baseline: Box::new(self.baseline.clone()),
        });
        if basis != Basis::Approval {
            return Ok(self.record(record));
        }
        record.by.clone_from(&node.approved_by);
        self.stage = Stage::Spending {
            record: Box::new(record),
            conflicts,
        };
        Ok(Effect::Write(ApiWrite::SpendApproval {
            node: Box::new(node),
            version: cluster.node_version,
        }))
    }

    fn record(&mut self, record: Record) -> Effect {
        self.stage = Stage::Recording(Box::new(record.clone()));
        Effect::Save(record)
    }

    /// Frees what was claimed. A claim that cannot be freed lapses.
    fn give_up(&mut self, withheld: impl Into<Withheld>) -> Flow<Exit> {
        self.writes.clear();
        self.stage = Stage::Leaving(withheld.into());
        Continue(Effect::ReadLeases)
    }

    fn leave(&mut self, context: &Context, withheld: Withheld, event: Event) -> Flow<Exit> {
        if let Event::LeasesRead(Ok(fleet)) = event {
            for lease in fleet.held_for(context.node, &self.attempt.plan.id) {
                if matches!(lease.state, LeaseState::Claimed(_)) {
                    let free = fleet.rewrite(&lease.name, "", String::new(), LeaseState::Free, context.now.wall);
                    self.writes.push_back(free);
                }
            }
        }
        self.write_next_or_end(withheld)
    }

    fn write_next_or_end(&mut self, withheld: Withheld) -> Flow<Exit> {
        match self.writes.pop_front() {
            Some(lease) => Continue(Effect::Write(ApiWrite::Lease(lease))),
            None => Break(Err(withheld)),
        }
    }
}
