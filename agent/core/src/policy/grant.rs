//! What a Node's annotations and policy label allow.

use crate::checks::Registry;
use crate::config::{Config, CustomCheck, Policy, Scope, area_of};
use crate::model::{Node, Plan, keys};
use crate::text::{clean, shorten, suggestion};

const MAX_VALUE_BYTES: usize = 4096;
/// Ends each error that the agents' config could resolve.
pub(super) const MISSING_CONFIG_HINT: &str = "was the right file given with --config?";

#[derive(Debug, Default)]
pub struct Grant<'a> {
    pub forbids_all: bool,
    pub scopes: Vec<Scope>,
    pub disruption: bool,
    pub approved: Option<String>,
    /// Whether the approval allows the evictions that cause downtime.
    pub accepts_downtime: bool,
    /// The policy in force for repairs. A `repair` annotation replaces it whole.
    pub policy: Option<(&'a str, &'a Policy)>,
    /// Those of the policy that the label names. A `repair` annotation says nothing about taints, unless it is `none`.
    pub taint: &'a [Scope],
}

/// What the annotations say, before a policy is applied.
#[derive(Default)]
struct Annotations {
    forbids_all: bool,
    /// `None` without a `repair` annotation.
    scopes: Option<Vec<Scope>>,
    disruption: Option<bool>,
    approved: Option<String>,
    accepts_downtime: bool,
}

/// The words of a value as people type it: any case, quotes, brackets and separators, and `#` comments.
fn words(value: &str) -> Vec<String> {
    let lines = value.lines().map(|line| line.split('#').next().unwrap_or_default());
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || ",;\"'[]\u{feff}".contains(c)));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

impl Annotations {
    fn read(&mut self, key: &str, value: &str, config: &Config) -> Result<(), String> {
        let key = key.to_lowercase();
        if key == keys::REPORT || key == keys::CORDONED {
            return Ok(());
        }
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("longer than {MAX_VALUE_BYTES} bytes"));
        }
        let words = words(value);
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let shown = || shorten(value.trim(), 60);
        match (key.as_str(), words.as_slice()) {
            (keys::REPAIR, words) => self.read_scopes(words, &Registry::new(config))?,
            // The key can be there twice, in different letter case, and then a refusal wins.
            (keys::ALLOW_DISRUPTION, ["true" | "yes"]) => self.disruption = self.disruption.or(Some(true)),
            (keys::ALLOW_DISRUPTION, ["false" | "no"] | []) => self.disruption = Some(false),
            (keys::ALLOW_DISRUPTION, _) => return Err(format!("`{}` is neither true nor false", shown())),
            (keys::APPROVE, []) => {}
            (keys::APPROVE, [id] | [id, keys::ACCEPT_DOWNTIME])
                if id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                self.approved = Some((*id).into());
                self.accepts_downtime = words.len() > 1;
            }
            (keys::APPROVE, _) => {
                return Err(format!(
                    "`{}` is not a plan's id, which has eight hexadecimal digits",
                    shown()
                ));
            }
            (keys::POLICY, _) => return Err("this has to be a label, not an annotation".into()),
            _ if key.contains("silenc") => return Err("not known; `nodetend silence` silences a finding".into()),
            _ if key.contains("taint") => return Err("not known; only a policy in the config can taint".into()),
            _ => {
                let hint = suggestion(&key, [keys::REPAIR, keys::ALLOW_DISRUPTION, keys::APPROVE]);
                return Err(format!("not known{hint}"));
            }
        }
        Ok(())
    }

    fn read_scopes(&mut self, words: &[&str], registry: &Registry) -> Result<(), String> {
        let scopes = self.scopes.get_or_insert_default();
        for word in words {
            if *word == "none" {
                self.forbids_all = true;
                continue;
            }
            if area_of(word) == CustomCheck::AREA && registry.scope(CustomCheck::AREA).is_err() {
                return Err(format!("the config has no custom check; {MISSING_CONFIG_HINT}"));
            }
            scopes.push(
                registry
                    .scope(word)
                    .map_err(|problem| format!("`{}` {problem}", shorten(word, 60)))?,
            );
        }
        Ok(())
    }
}

/// The policy that a label names; `None` for an empty label.
fn read_label<'a>(key: &str, name: &str, config: &'a Config) -> Result<Option<&'a Policy>, String> {
    if !key.eq_ignore_ascii_case(keys::POLICY) {
        return Err(format!(
            "nodetend reads only the label {}; the rest are annotations",
            keys::POLICY
        ));
    }
    if name.is_empty() {
        return Ok(None);
    }
    if let Some(policy) = config.policy(name) {
        return Ok(Some(policy));
    }
    if config.policies.is_empty() {
        return Err(format!(
            "the config has no policy `{name}`, nor any other; {MISSING_CONFIG_HINT}"
        ));
    }
    let hint = suggestion(name, config.policies.keys().map(String::as_str));
    Err(format!("the config has no policy `{name}`{hint}"))
}

impl<'a> Grant<'a> {
    /// Any mistake allows nothing at all: the mistyped word may have been `none`.
    pub fn read(node: &'a Node, config: &'a Config) -> Result<Self, Vec<String>> {
        let mut errors = Vec::new();
        let mut annotations = Annotations::default();
        for (key, value) in &node.annotations {
            if keys::is_mistyped(key) {
                errors.push(format!("annotation {key}: the prefix has to be {}", keys::PREFIX));
            } else if keys::is_ours(key)
                && let Err(problem) = annotations.read(key, value, config)
            {
                errors.push(format!("annotation {key}: {problem}"));
            }
        }
        let mut labelled = None;
        for (key, name) in &node.labels {
            if !keys::is_ours(key) && !keys::is_mistyped(key) {
                continue;
            }
            match read_label(key, name, config) {
                Ok(None) => {}
                Ok(Some(_)) if labelled.is_some() => errors.push(format!("label {key}: given twice")),
                Ok(Some(policy)) => labelled = Some((name.as_str(), policy)),
                Err(problem) => errors.push(format!("label {key}: {problem}")),
            }
        }
        if !errors.is_empty() {
            return Err(errors.iter().map(|error| clean(error)).collect());
        }
        let (scopes, policy) = match (annotations.scopes, labelled) {
            (Some(scopes), _) => (scopes, None),
            (None, Some((_, policy))) => (policy.repair.clone(), labelled),
            (None, None) => (Vec::new(), None),
        };
        let policy_disrupts = policy.is_some_and(|(_, policy)| policy.allow_disruption);
        Ok(Self {
            forbids_all: annotations.forbids_all,
            scopes,
            disruption: annotations.disruption.unwrap_or(policy_disrupts),
            approved: annotations.approved,
            accepts_downtime: annotations.accepts_downtime,
            policy,
            taint: match labelled {
                Some((_, policy)) if !annotations.forbids_all => &policy.taint,
                _ => &[],
            },
        })
    }

    pub fn accepts_downtime_for(&self, plan: &Plan) -> bool {
        self.accepts_downtime && self.approved.as_ref() == Some(&plan.id)
    }

    pub fn covers(&self, plan: &Plan) -> bool {
        plan.checks
            .iter()
            .all(|check| self.scopes.iter().any(|scope| scope.covers(check)))
    }
}
