//! Tells the API how a plan ended: halts first, then the cordon, and the slots last.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};

use super::context::{Context, Flow, Job, POLL};
use super::{ApiWrite, Cluster, Effect, Event};
use crate::actions::{self, Change, Nature};
use crate::model::{FleetLease, LeaseState, Outcome, Work, canary_lease, halt_lease, keys};
use crate::policy::{Fleet, other_tools};
use crate::sort;

/// After this many errors the journal's lock is let go, and the agent comes back later.
const ERRORS: u32 = 5;

pub enum Exit {
    Settled,
    Later(String),
}

#[derive(Debug, Clone, Default)]
pub struct Settlement {
    /// Done in order. After an error the rest is worked out afresh, so no slot is freed before its halt stands.
    owed: VecDeque<Effect>,
    errors: u32,
}

fn write(lease: FleetLease) -> Effect {
    Effect::Write(ApiWrite::Lease(lease))
}

impl Settlement {
    /// Nothing else would tell an operator that the plan's last step did not happen.
    fn note_a_cordon_left(&self, context: &mut Context, job: &mut Job) {
        let hands_over = |effect: &Effect| matches!(effect, Effect::Write(ApiWrite::HandOverCordon));
        if !self.owed.iter().any(hands_over) || job.record.outcome.is_some_and(Outcome::keeps_cordon) {
            return;
        }
        let command = format!("kubectl uncordon {}", context.node);
        let note = format!("the Node stays cordoned, since someone else is at work on it; afterwards run `{command}`");
        if !job.record.notes.contains(&note) {
            job.note(context, &note);
        }
    }

    pub fn on(&mut self, context: &mut Context, job: &mut Job, event: Event) -> Flow<Exit> {
        let error = match event {
            Event::ClusterRead(Ok(cluster)) => {
                self.owed = owed(context, job, &cluster);
                self.note_a_cordon_left(context, job);
                return self.owed.pop_front().map_or(Break(Exit::Settled), Continue);
            }
            Event::Written(Ok(())) | Event::Performed(Ok(_)) => {
                return Continue(self.owed.pop_front().unwrap_or(Effect::ReadCluster));
            }
            Event::ClusterRead(Err(failure)) | Event::Written(Err(failure)) => failure.to_string(),
            Event::Performed(Err(error)) => error.to_string(),
            _ => return Continue(Effect::ReadCluster),
        };
        self.errors += 1;
        if self.errors >= ERRORS {
            return Break(Exit::Later(error));
        }
        Continue(Effect::Sleep(POLL))
    }
}

fn owed(context: &Context, job: &Job, cluster: &Cluster) -> VecDeque<Effect> {
    let mut effects = VecDeque::new();
    if job.record.outcome.is_some_and(Outcome::halts_fleet) {
        effects.extend(halts(context, job, &cluster.fleet));
    }
    effects.extend(cordon(job, cluster));
    effects.extend(releases(context, job, &cluster.fleet));
    effects
}

/// Creates the check's halt. The write fails if there is one.
pub fn halt(context: &Context, job: &Job, check: &str) -> Effect {
    write(FleetLease {
        name: halt_lease(check),
        holder: context.node.into(),
        renewed_at: context.now.wall,
        note: job.record.notes.join("; "),
        state: LeaseState::Halt {
            node: context.node.into(),
        },
        ..FleetLease::default()
    })
}

fn halts(context: &Context, job: &Job, fleet: &Fleet) -> Vec<Effect> {
    let plan = &job.record.plan;
    let mut effects = Vec::new();
    for check in &plan.checks {
        if fleet.lease(&halt_lease(check)).is_none() {
            effects.push(halt(context, job, check));
        }
        // Once the halt is lifted, the next repair is a canary again. An agent may free only what it holds.
        let name = canary_lease(check);
        if fleet
            .lease(&name)
            .is_some_and(|lease| matches!(lease.state, LeaseState::Verified { .. }))
        {
            let work = Work {
                plan: plan.id.clone(),
                checks: plan.checks.clone(),
                period: *context.timing().slot,
            };
            let claimed = LeaseState::Claimed(work);
            effects.push(write(fleet.rewrite(
                &name,
                context.node,
                plan.to_string(),
                claimed,
                context.now.wall,
            )));
        }
    }
    effects
}

fn cordon(job: &Job, cluster: &Cluster) -> Option<Effect> {
    let node = cluster.node.as_ref()?;
    if node.annotations.get(keys::CORDONED) != Some(&job.record.plan.id) {
        return None;
    }
    let mut undo = actions::steps(&job.record.undo).into_iter();
    let uncordon = undo.find(|action| action.nature() == Nature::Uncordons)?;
    // A tool that has begun to drain the node meanwhile relies on the cordon that it found.
    let relied_on = other_tools::at_work(node, &cluster.pods).is_some();
    // Someone may have lifted our cordon and set their own, which leaves our mark in place.
    let replaced = node.cordoned_by.as_ref().is_some_and(|program| program != "nodetend");
    if relied_on || replaced || job.record.outcome.is_some_and(Outcome::keeps_cordon) {
        return Some(Effect::Write(ApiWrite::HandOverCordon));
    }
    Some(Effect::Perform(uncordon))
}

fn releases(context: &Context, job: &Job, fleet: &Fleet) -> Vec<Effect> {
    let plan = &job.record.plan;
    let repaired = job.record.outcome == Some(Outcome::Repaired);
    // A node without a kubelet cannot show that a repair leaves a Node Ready.
    let had_kubelet = job
        .record
        .admitted
        .as_ref()
        .is_none_or(|admitted| !admitted.kubelet_down);
    let proved = repaired && had_kubelet && job.unbroken && fleet.not_halted(plan).is_ok();
    let mut held: Vec<_> = fleet.held_for(context.node, &plan.id).collect();
    // The slot is what shows a silent node to the others, so it goes last.
    sort::by_key(&mut held, |lease| lease.slot_of().is_some());
    let mut effects = Vec::new();
    for lease in held {
        let mut freed = fleet.rewrite(&lease.name, "", String::new(), LeaseState::Free, context.now.wall);
        if proved && lease.canary_of().is_some() {
            freed.note = format!("{plan} was verified on {}", context.node);
            freed.state = LeaseState::Verified {
                grade: plan.grade,
                kubelet: actions::kubelet_version(plan),
            };
        }
        effects.push(write(freed));
    }
    effects
}
