//! Judges each node's outlook, and groups the nodes by cause. This is also the JSON that `nodetend preflight` prints.

use serde::Serialize;

use super::concern::{Concern, Effect};
use super::outlook::{OUTLOOK_SCHEMA, Outlook};
use super::table::{CONFIRMED, KNOWN};
use super::target::Target;
use super::{demands, names, skew};
use crate::model::Version;

const PREFLIGHT_SCHEMA: u32 = 1;

#[derive(Debug, Clone, Serialize)]
pub struct Preflight {
    schema: u32,
    pub(super) to: Option<Target>,
    /// Where the knowledge of the target comes from.
    pub(super) table: Option<Basis>,
    api_version: String,
    pub(super) nodes: Vec<NodeVerdict>,
    /// The worst first.
    pub(super) causes: Vec<Cause>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Basis {
    RealKubelet,
    Source,
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct NodeVerdict {
    pub name: String,
    pub status: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Pass,
    Fail,
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Cause {
    pub effect: Effect,
    #[serde(rename = "cause")]
    pub name: String,
    pub cases: Vec<Case>,
}

/// The nodes on which a cause looks the same.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Case {
    pub nodes: Vec<String>,
    pub detail: String,
    pub fix: Vec<String>,
}

impl Preflight {
    pub fn new(to: Option<Target>, api_version: &str) -> Self {
        let basis = |to: &Target| match to.minor {
            minor if CONFIRMED.contains(&minor) => Basis::RealKubelet,
            minor if KNOWN.contains(&minor) => Basis::Source,
            _ => Basis::Unknown,
        };
        Self {
            schema: PREFLIGHT_SCHEMA,
            table: to.as_ref().map(basis),
            to,
            api_version: api_version.into(),
            nodes: Vec::new(),
            causes: Vec::new(),
        }
    }

    pub fn add(&mut self, node: &str, outlook: &Outlook) {
        match outlook.schema {
            0 => self.add_unseen(node, "its agent is too old to say; upgrade the agent"),
            OUTLOOK_SCHEMA => {
                let mut concerns = outlook.concerns.clone();
                if let Some(to) = &self.to {
                    concerns.extend(of_upgrade(outlook, to, Version::parse(&self.api_version)));
                } else {
                    for concern in concerns
                        .iter_mut()
                        .filter(|concern| concern.effect == Effect::FailsUpgrade)
                    {
                        concern.effect = Effect::Note;
                    }
                }
                self.record(node, concerns);
            }
            _ => self.add_unseen(
                node,
                "its agent is newer than this nodetend, which cannot read what it says",
            ),
        }
    }

    pub fn add_unseen(&mut self, node: &str, why: &str) {
        self.record(node, vec![Concern::unknown("the node was not seen", why)]);
    }

    pub fn has_problems(&self) -> bool {
        self.first_failing_node().is_some()
    }

    /// False too if there was no node at all.
    pub fn saw_everything(&self) -> bool {
        !self.nodes.is_empty() && self.causes.iter().all(|cause| cause.effect != Effect::Unknown)
    }

    /// The first node of the worst cause.
    pub fn first_failing_node(&self) -> Option<&str> {
        let cause = self.causes.first().filter(|cause| cause.effect.is_problem())?;
        cause.cases.first()?.nodes.first().map(String::as_str)
    }

    fn record(&mut self, node: &str, concerns: Vec<Concern>) {
        let status = if concerns.iter().any(|concern| concern.effect.is_problem()) {
            Outcome::Fail
        } else if concerns.iter().any(|concern| concern.effect == Effect::Unknown) {
            Outcome::Unknown
        } else {
            Outcome::Pass
        };
        self.nodes.push(NodeVerdict {
            name: node.into(),
            status,
        });
        for concern in concerns {
            let cases = self.cases_of(concern.effect, concern.cause);
            let is_alike = |case: &&mut Case| case.detail == concern.detail && case.fix == concern.fix;
            match cases.iter_mut().find(is_alike) {
                Some(case) if case.nodes.last().is_some_and(|last| last == node) => {}
                Some(case) => case.nodes.push(node.into()),
                None => cases.push(Case {
                    nodes: vec![node.into()],
                    detail: concern.detail,
                    fix: concern.fix,
                }),
            }
        }
    }

    fn cases_of(&mut self, effect: Effect, name: String) -> &mut Vec<Case> {
        let rank = |effect| (effect == Effect::Note, effect);
        let compare = |cause: &Cause| (rank(cause.effect), &cause.name).cmp(&(rank(effect), &name));
        let at = self.causes.binary_search_by(compare).unwrap_or_else(|at| {
            let cases = Vec::new();
            self.causes.insert(at, Cause { effect, name, cases });
            at
        });
        &mut self.causes[at].cases
    }
}

/// What has been removed stays removed, so the table still finds faults for a version that is newer than it.
fn of_upgrade(outlook: &Outlook, to: &Target, api: Option<Version>) -> Vec<Concern> {
    let mut all = skew::concerns(outlook.kubelet_version(), to, api);
    if to.minor >= *KNOWN.start() {
        all.extend(names::concerns(outlook, to.minor));
        all.extend(demands::concerns(outlook, to.minor));
    }
    if !KNOWN.contains(&to.minor) {
        let (first, last) = (KNOWN.start(), KNOWN.end());
        let detail =
            format!("this nodetend knows the kubelets 1.{first} to 1.{last}, so not all that {to} drops or demands");
        all.push(Concern::unknown(&format!("kubelet {to}"), &detail));
    }
    all
}
