//! One mutation on one node: the truth, the verdict, and whether they agree.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;

use super::rig::Subject;
use super::truth::{self, Truth};
use super::verdict::{self, Said};
use super::{Mutation, Rig};

/// Longer than the kubelet's Lease and than nodetend's grace.
const DWELL: Duration = Duration::from_secs(10);

/// What it took to show that the node is broken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    AtOnce,
    NewPod,
    Restart,
    Reboot,
}

pub struct Trial {
    pub mutation: Mutation,
    /// `None` for a node that works.
    pub broken: Option<(Stage, String)>,
    /// Of a broken node, the last verdict before any restart. Of a working one, every verdict.
    pub findings: Vec<Said>,
    /// Whether there was a finding before a new pod was tried.
    pub foreseen: bool,
    names: Vec<String>,
}

impl Trial {
    pub(super) fn run(rig: &Rig, node_number: u8, mutation: Mutation) -> Self {
        let subject = mutated(rig, node_number, &mutation);
        let mut trial = Self {
            names: mutation.names.iter().map(|name| subject.fill_in(name)).collect(),
            mutation,
            broken: None,
            findings: Vec::new(),
            foreseen: false,
        };
        trial.broken = trial.measure(&subject).err();
        drop(subject);
        // A new pod can undo the fault: the kubelet then writes its checkpoints anew.
        if trial.broken.is_none() && trial.findings.iter().any(|finding| finding.critical) {
            let subject = mutated(rig, node_number, &trial.mutation);
            trial.restart_before_any_pod(&subject);
        }
        trial
    }

    fn restart_before_any_pod(&mut self, subject: &Subject) {
        let findings = verdict::ask(subject);
        let restarted = Timestamp::now();
        truth::restart_services(subject);
        if let Err(what) = comes_back(subject, restarted, "first") {
            self.broken = Some((Stage::Restart, what));
            self.findings = findings;
        }
    }

    fn measure(&mut self, subject: &Subject) -> Result<(), (Stage, String)> {
        let at_once = truth::keeps_running(subject, Timestamp::MIN).and_then(|()| truth::reaches_the_api(subject));
        let first = verdict::ask(subject);
        self.foreseen = !first.is_empty();
        self.findings.clone_from(&first);
        at_once.map_err(|what| (Stage::AtOnce, what))?;

        let new_pod = truth::starts_pod(subject, "first");
        self.findings = verdict::ask(subject);
        new_pod.map_err(|what| (Stage::NewPod, what))?;

        let restarted = Timestamp::now();
        truth::restart_services(subject);
        comes_back(subject, restarted, "second").map_err(|what| (Stage::Restart, what))?;

        if self.mutation.lasts {
            reboot(subject).map_err(|what| (Stage::Reboot, what))?;
        }
        self.findings.extend(first);
        // flanneld's stand-in masquerades with the node's iptables, which the real one does not need.
        if truth::reaches_the_api(subject).is_ok() {
            self.findings.extend(verdict::ask(subject));
        }
        Ok(())
    }

    pub fn is_false_all_clear(&self) -> bool {
        self.broken.is_some() && self.findings.is_empty()
    }

    pub fn is_false_alarm(&self) -> bool {
        let is_control = self.mutation.kind == "control";
        self.broken.is_none() && self.findings.iter().any(|finding| finding.critical || is_control)
    }

    /// For each finding on a broken node that is given as a cause, whether it names the thing.
    pub fn causes_named(&self) -> Vec<bool> {
        if self.broken.is_none() {
            return Vec::new();
        }
        let causes = self.findings.iter().filter(|finding| !finding.is_effect);
        causes.map(|finding| self.is_named_in(finding)).collect()
    }

    fn is_named_in(&self, finding: &Said) -> bool {
        self.names.iter().any(|name| finding.text.contains(name))
    }
}

fn mutated<'a>(rig: &'a Rig, node_number: u8, mutation: &Mutation) -> Subject<'a> {
    let subject = rig.fresh_subject(node_number);
    let script = subject.fill_in(&mutation.script);
    if mutation.is_for_the_switch {
        subject.node.lab.drop_on_the_switch(&script);
    } else {
        subject.node.sh(&script);
    }
    sleep(DWELL);
    subject
}

fn comes_back(subject: &Subject, since: Timestamp, pod: &str) -> Truth {
    truth::starts_pod(subject, pod)?;
    truth::keeps_running(subject, since)
}

fn reboot(subject: &Subject) -> Truth {
    let rebooted = Timestamp::now();
    let number = subject.node.number.to_string();
    let reset = subject.node.lab.output(&["reset", &number], b"");
    if !reset.status.success() {
        let error = String::from_utf8_lossy(&reset.stderr);
        return Err(format!("the node does not boot: {error}"));
    }
    truth::network_returns(subject)?;
    comes_back(subject, rebooted, "third")
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let grade = if self.is_false_all_clear() {
            "FALSE ALL-CLEAR"
        } else if self.is_false_alarm() {
            "FALSE ALARM"
        } else if self.causes_named().contains(&false) {
            "not named"
        } else {
            "ok"
        };
        write!(out, "{grade}: {}: ", self.mutation.label())?;
        match &self.broken {
            Some((stage, what)) => {
                let early = if self.foreseen {
                    ", found before a pod was tried"
                } else {
                    ""
                };
                write!(out, "broken ({stage:?}{early}): {}", nodetend::text::clean(what))?;
            }
            None => write!(out, "works")?,
        }
        for finding in &self.findings {
            let severity = if finding.critical { "critical" } else { "warning" };
            let role = if finding.is_effect {
                ", an effect"
            } else if self.broken.is_some() && !self.is_named_in(finding) {
                ", not naming it"
            } else {
                ""
            };
            write!(out, "\n    {} ({severity}{role}): {}", finding.check, finding.text)?;
        }
        Ok(())
    }
}
