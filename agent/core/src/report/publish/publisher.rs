//! Decides when the Node's status is written.

use std::time::Duration;

use super::allowance::Allowance;
use super::announcer::Announcer;
use super::conditions::{AreaCondition, conditions};
use super::flapping::Damper;
use super::outbox::Notice;
use super::summary::Summary;
use crate::model::config::Timing;
use crate::model::{Node, Report, Status};

/// The limit on writes that change only details, such as a finding's subject or whether a check can be made.
const DETAIL_BURST: u32 = 10;
const DETAIL_REFILL: Duration = Duration::from_secs(15);

/// One write to the Node's status.
#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    pub conditions: Vec<AreaCondition>,
    pub summary: Summary,
    node_uid: String,
    failing_checks: Vec<String>,
}

#[derive(Debug)]
pub struct Decision {
    /// To be written, and then handed to [`Publisher::written`]. If the write fails, the next decision has it again.
    pub update: Option<Update>,
    /// Given only once.
    pub notices: Vec<Notice>,
}

pub struct Publisher {
    damper: Damper,
    /// With the UID of its Node. A Node that has registered again is told everything anew.
    announcer: Option<(String, Announcer)>,
    last: Option<Update>,
    next_heartbeat: Duration,
    details: Allowance,
}

impl Default for Publisher {
    fn default() -> Self {
        Self {
            damper: Damper::default(),
            announcer: None,
            last: None,
            next_heartbeat: Duration::ZERO,
            details: Allowance::new(DETAIL_BURST, DETAIL_REFILL),
        }
    }
}

impl Publisher {
    pub fn decide(
        &mut self,
        node: &Node,
        report: &Report,
        config_error: Option<&str>,
        timing: &Timing,
        now: Duration,
    ) -> Decision {
        let mut report = report.clone();
        let flapping = self.damper.damp(&mut report, *timing.flap_period, now);
        let mut summary = Summary::of(&report, config_error, *timing.heartbeat);
        summary.flapping = flapping;
        let notices = self.announcer_for(node).announce(&report, &summary);

        let failing = report.checks.iter().filter(|check| check.status == Status::Fail);
        let update = Update {
            conditions: conditions(&report),
            summary,
            node_uid: node.uid.clone(),
            failing_checks: failing.map(|check| check.id.clone()).collect(),
        };
        if !self.is_due(&update, now) {
            return Decision { update: None, notices };
        }
        Decision {
            update: Some(update),
            notices,
        }
    }

    /// Notes a write that succeeded. Without a change, the next is due after `heartbeat`.
    pub fn written(&mut self, update: Update, heartbeat: Duration, now: Duration) {
        self.last = Some(update);
        self.next_heartbeat = now + heartbeat;
        self.details.spend(now);
    }

    pub fn until_heartbeat(&self, now: Duration) -> Duration {
        self.next_heartbeat.saturating_sub(now)
    }

    fn announcer_for(&mut self, node: &Node) -> &mut Announcer {
        self.announcer.take_if(|(uid, _)| *uid != node.uid);
        let resume = || {
            (
                node.uid.clone(),
                Announcer::resume(Summary::on(node).unwrap_or_default()),
            )
        };
        &mut self.announcer.get_or_insert_with(resume).1
    }

    fn is_due(&self, update: &Update, now: Duration) -> bool {
        let Some(last) = &self.last else { return true };
        if now >= self.next_heartbeat || update.node_uid != last.node_uid {
            return true;
        }
        // A check that begins or ceases to fail is told at once. The damper bounds how often that can be.
        if update.failing_checks != last.failing_checks || update.summary.flapping != last.summary.flapping {
            return true;
        }
        update.differs_in_detail(last) && self.details.has_room(now)
    }
}

impl Update {
    fn differs_in_detail(&self, other: &Self) -> bool {
        self.summary.without_figures() != other.summary.without_figures() || self.states() != other.states()
    }

    fn states(&self) -> Vec<(&str, &str, &str)> {
        let mut states = Vec::new();
        for condition in &self.conditions {
            states.push((condition.kind.as_str(), condition.status, condition.reason.as_str()));
        }
        states
    }
}
