//! A monitor's conditions and counters, which change as they do in node-problem-detector.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::matcher::Match;
use super::{quote, without_secrets};
use crate::model::monitor::{HealthyCondition, Input, Monitor};
use crate::model::rules::{Answer, Health};

/// A condition, in the form of node-problem-detector's `/conditions`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub transition: Timestamp,
    pub reason: String,
    pub message: String,
}

impl Standing {
    fn healthy(condition: &HealthyCondition, now: Timestamp) -> Self {
        Self {
            kind: condition.kind.clone(),
            status: "False".into(),
            transition: now,
            reason: condition.reason.clone(),
            message: condition.message.clone(),
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    fn change(&mut self, status: &str, reason: &str, message: &str, at: Timestamp) -> Happening {
        self.status = status.into();
        self.reason = reason.into();
        self.message = quote(message);
        self.transition = at;
        Happening {
            is_warning: self.is_true(),
            reason: reason.into(),
            message: format!(
                "Node condition {} is now: {status}, reason: {reason}, message: {:?}",
                self.kind,
                without_secrets(message)
            ),
            at,
        }
    }
}

/// What an Event would say. The message has yet to go through `quote`.
#[derive(Debug, Clone, PartialEq)]
pub struct Happening {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

impl Happening {
    pub fn warning(reason: &str, message: String, at: Timestamp) -> Self {
        Self {
            is_warning: true,
            reason: reason.into(),
            message,
            at,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Board {
    pub conditions: Vec<Standing>,
    /// `problem_counter`, by reason.
    pub counts: BTreeMap<String, u64>,
}

impl Board {
    pub fn new(monitor: &Monitor, now: Timestamp) -> Self {
        let conditions = monitor.conditions.iter();
        Self {
            conditions: conditions.map(|condition| Standing::healthy(condition, now)).collect(),
            counts: monitor.rules.iter().map(|rule| (rule.reason.clone(), 0)).collect(),
        }
    }

    /// For a stored board, whose messages an earlier release may have redacted less thoroughly.
    pub fn redact_messages(&mut self) {
        for condition in self.conditions.iter_mut().filter(|it| it.status != "False") {
            condition.message = quote(&condition.message);
        }
    }

    fn standing(&mut self, kind: &str) -> Option<&mut Standing> {
        self.conditions.iter_mut().find(|standing| standing.kind == kind)
    }

    fn counted(&mut self, happening: Happening) -> Happening {
        if happening.is_warning
            && let Some(count) = self.counts.get_mut(&happening.reason)
        {
            *count += 1;
        }
        happening
    }

    pub fn matched(&mut self, monitor: &Monitor, found: &Match) -> Option<Happening> {
        let rule = monitor.rules.get(found.rule)?;
        let message = match rule.suffix.as_str() {
            "" => found.lines.to_owned(),
            suffix => format!("{}; {suffix}", found.lines),
        };
        let happening = match &rule.condition {
            None => Happening::warning(&rule.reason, message, found.at),
            Some(kind) => {
                let standing = self.standing(kind)?;
                if standing.is_true() && standing.reason == rule.reason {
                    return None;
                }
                standing.change("True", &rule.reason, &message, found.at)
            }
        };
        Some(self.counted(happening))
    }

    /// `rule` is the position of the plugin that has given the answer.
    pub fn answered(&mut self, monitor: &Monitor, rule: usize, answer: &Answer, now: Timestamp) -> Option<Happening> {
        let rule = monitor.rules.get(rule)?;
        let Input::Plugins(plugins) = &monitor.input else {
            return None;
        };
        let message = match answer.health {
            Health::Well | Health::Faulty => {
                // The cut could take away what shows a word to be a secret.
                let mut message = without_secrets(&answer.message);
                message.truncate(message.floor_char_boundary(plugins.longest_message));
                message
            }
            Health::Unclear | Health::NotRun => answer.message.clone(),
        };
        let Some(kind) = &rule.condition else {
            return match answer.health {
                Health::Well => None,
                Health::NotRun => Some(Happening::warning(
                    "CannotCheck",
                    format!("{}: {message}", rule.reason),
                    now,
                )),
                Health::Faulty | Health::Unclear => Some(self.counted(Happening::warning(&rule.reason, message, now))),
            };
        };
        let healthy = monitor.conditions.iter().find(|condition| condition.kind == *kind)?;
        let (status, reason, message) = match answer.health {
            Health::Well => ("False", &healthy.reason, &healthy.message),
            Health::Faulty => ("True", &rule.reason, &message),
            Health::Unclear | Health::NotRun => ("Unknown", &healthy.reason, &message),
        };
        let standing = self.standing(kind)?;
        let has_new_words = plugins.follows_message && standing.is_true() && standing.message != quote(message);
        if standing.status == status && standing.reason == *reason && !has_new_words {
            return None;
        }
        let happening = standing.change(status, reason, message, now);
        Some(self.counted(happening))
    }

    /// `problem_gauge`: each type and reason, and whether the condition is true for that reason.
    pub fn gauges<'a>(&self, monitor: &'a Monitor) -> Vec<(&'a str, &'a str, bool)> {
        let rules = monitor.rules.iter();
        let mut series: Vec<_> = rules
            .filter_map(|rule| Some((rule.condition.as_ref()?, &rule.reason)))
            .collect();
        if matches!(monitor.input, Input::Plugins(_)) {
            series.extend(
                monitor
                    .conditions
                    .iter()
                    .map(|healthy| (&healthy.kind, &healthy.reason)),
            );
        }
        let is_true = |kind: &String, reason: &String| {
            let mut conditions = self.conditions.iter();
            conditions.any(|standing| standing.is_true() && standing.kind == *kind && standing.reason == *reason)
        };
        let valued = |(kind, reason): (&'a String, &'a String)| (kind.as_str(), reason.as_str(), is_true(kind, reason));
        series.into_iter().map(valued).collect()
    }
}
