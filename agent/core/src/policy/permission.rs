//! Whether the Node allows a plan now.

use std::fmt;

use jiff::Timestamp;

use super::{Grant, Silences, Withheld, history, other_tools, suggestion, window};
use crate::config::Config;
use crate::model::{Grade, Node, Plan, Pod, Record, age, keys};
use crate::text::duration;
use crate::workloads::{PodAtRisk, format_pods_at_risk};

/// Everything that a decision depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub node: &'a Node,
    pub pods: &'a [Pod],
    pub config: &'a Config,
    pub history: &'a [Record],
    pub now: Timestamp,
}

/// What allows a plan.
#[derive(Debug, Clone, PartialEq)]
pub enum Basis {
    Annotation,
    Policy(String),
    /// Has to be spent before the plan starts.
    Approval,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotation => f.write_str(keys::REPAIR),
            Self::Policy(name) => write!(f, "policy {name}"),
            Self::Approval => f.write_str(keys::APPROVE),
        }
    }
}

impl Basis {
    /// The journal keeps the basis as the annotation or policy that an operator would look for.
    pub fn was_approval(record: &Record) -> bool {
        record.allowed_by == keys::APPROVE
    }
}

/// Whether the Node's approval has waited too long to still say what the operator wants.
pub fn approval_expired(node: &Node, config: &Config, now: Timestamp) -> bool {
    node.approved_at
        .is_some_and(|written| age(now, written) > *config.timing.approval)
}

impl<'a> Situation<'a> {
    /// The Node's grant, unless something forbids every repair.
    fn grant(&self) -> Result<Grant<'a>, Withheld> {
        let grant = Grant::read(self.node, self.config).map_err(|errors| errors.join("; "))?;
        if grant.forbids_all {
            return Err(format!("the Node has {}=none", keys::REPAIR).into());
        }
        match other_tools::at_work(self.node, self.pods) {
            Some(tool) => Err(tool.into()),
            None => Ok(grant),
        }
    }

    /// What holds this plan back, whatever the permission.
    fn objections_to(&self, plan: &Plan) -> Vec<Withheld> {
        let silences = Silences::read(self.node, self.config, self.now);
        let mut objections: Vec<_> = silences.mistakes.iter().map(Withheld::from).collect();
        if let Some(silenced) = silences.against(plan) {
            objections.push(format!("{} is {silenced}", silenced.check).into());
        }
        objections.extend(plan.blocked.iter().map(Withheld::from));
        objections
    }

    pub(super) fn obstacles_to_approval(&self, plan: &Plan) -> Vec<Withheld> {
        let mut obstacles: Vec<_> = self.grant().err().into_iter().collect();
        let tool = other_tools::at_work(self.node, self.pods).map(Withheld::from);
        obstacles.extend(tool.filter(|tool| !obstacles.contains(tool)));
        obstacles.extend(self.objections_to(plan));
        let open = self.history.iter().find(|record| record.outcome.is_none());
        obstacles.extend(open.map(|open| format!("plan {} is still running", open.plan.id).into()));
        obstacles
    }

    pub fn decide(&self, plan: &Plan) -> Result<Basis, Withheld> {
        let grant = self.grant()?;
        if let Some(withheld) = self.objections_to(plan).into_iter().next() {
            return Err(withheld);
        }
        let approved = grant.approved.as_ref() == Some(&plan.id);
        if approved && !approval_expired(self.node, self.config, self.now) {
            return Ok(Basis::Approval);
        }
        let standing = self.standing(plan, &grant).and_then(|basis| {
            let policy = grant.policy.map(|(_, policy)| policy);
            match history::objection(plan, policy, &self.config.limits, self.history, self.now) {
                Some(reason) => Err(self.needs_approval(plan, reason)),
                None => Ok(basis),
            }
        });
        standing.map_err(|mut withheld| {
            if approved {
                let limit = duration(*self.config.timing.approval);
                withheld.reason = format!("its approval expired after {limit}, and {}", withheld.reason);
            }
            withheld
        })
    }

    /// An eviction that causes downtime needs an approval that accepts it.
    pub fn require_downtime_approval(&self, plan: &Plan, at_risk: &[PodAtRisk]) -> Result<(), Withheld> {
        let is_current = !approval_expired(self.node, self.config, self.now);
        if at_risk.is_empty() || is_current && self.grant()?.accepts_downtime_for(plan) {
            return Ok(());
        }
        Err(Withheld {
            reason: format_pods_at_risk(at_risk),
            allow: vec![suggestion::format_downtime_approval(self.node, plan)],
        })
    }

    /// Whether a plan that has begun may make its next change. An approval is spent by then, and counts until a `none`.
    pub fn may_continue(&self, record: &Record) -> Result<(), String> {
        let allowed = self.grant().and_then(|grant| {
            if Basis::was_approval(record) {
                return Ok(());
            }
            self.standing(&record.plan, &grant).map(drop)
        });
        allowed.map_err(|withheld| format!("the Node no longer allows repairs: {}", withheld.reason))
    }

    fn standing(&self, plan: &Plan, grant: &Grant) -> Result<Basis, Withheld> {
        if !grant.covers(plan) {
            return Err(self.not_allowed(plan, grant, suggestion::area(plan.check())));
        }
        if plan.grade == Grade::Disruptive && !grant.disruption {
            return Err(self.not_allowed(plan, grant, "disruptive"));
        }
        let Some((name, policy)) = grant.policy else {
            return Ok(Basis::Annotation);
        };
        match window::closed(&policy.windows, self.now) {
            Some(when) => Err(self.needs_approval(plan, format!("policy {name} allows repairs only {when}"))),
            None => Ok(Basis::Policy(name.into())),
        }
    }

    fn not_allowed(&self, plan: &Plan, grant: &Grant, kind: &str) -> Withheld {
        let mut withheld = self.needs_approval(plan, format!("the Node does not allow {kind} repairs"));
        if let Some(command) = suggestion::allow_area(self.node, plan, grant) {
            withheld.allow.insert(0, command);
        }
        withheld
    }

    fn needs_approval(&self, plan: &Plan, reason: String) -> Withheld {
        Withheld {
            reason,
            allow: vec![suggestion::approve(self.node, plan)],
        }
    }
}
