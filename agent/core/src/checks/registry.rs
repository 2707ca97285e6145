//! The list of checks, built at run time. Reports, metrics, conditions, scopes and `explain` all derive from it.

use std::borrow::Cow;
use std::sync::Arc;

use super::built_in::BUILT_IN;
use super::check::{Check, Verdict};
use super::custom;
use crate::actions::{self, Change, Nature};
use crate::facts::occurrences;
use crate::model::config::{Config, CustomCheck, Scope};
use crate::model::{CheckResult, Finding, NoVerdict, REPORT_SCHEMA, Report, Severity, Snapshot, Status, skipped};
use crate::text;

/// Borrowed for a built-in check, so that building a registry copies no text.
pub type Text = Cow<'static, str>;

/// A check in the registry. The fields mean what those of [`Check`] do, but can be made at run time.
#[derive(Clone)]
pub struct Entry {
    pub id: Text,
    pub title: Text,
    pub symptom: Text,
    pub cause: Text,
    pub fix: Text,
    pub repair: Option<Text>,
    pub explained_by: Vec<Text>,
    pub run: Arc<dyn Fn(&Snapshot) -> Verdict + Send + Sync>,
}

impl From<&Check> for Entry {
    fn from(check: &Check) -> Self {
        Self {
            id: check.id.into(),
            title: check.title.into(),
            symptom: check.symptom.into(),
            cause: check.cause.into(),
            fix: check.fix.into(),
            repair: check.repair.map(Text::from),
            explained_by: check.explained_by.iter().copied().map(Text::from).collect(),
            run: Arc::new(check.run),
        }
    }
}

impl Entry {
    fn custom(name: &str, check: &CustomCheck) -> Self {
        let [title, symptom, cause, fix] = custom::words(check).map(Text::from);
        Self {
            id: CustomCheck::id(name).into(),
            title,
            symptom,
            cause,
            fix,
            repair: None,
            explained_by: Vec::new(),
            run: custom::judge(name),
        }
    }

    pub fn evaluate(&self, snapshot: &Snapshot) -> CheckResult {
        let verdict = (self.run)(snapshot);
        let status = match &verdict {
            Ok(findings) if findings.iter().any(Finding::is_problem) => Status::Fail,
            Ok(_) => Status::Pass,
            Err(NoVerdict::Unknown(_)) => Status::Unknown,
            Err(NoVerdict::Skipped(_)) => Status::Skipped,
        };
        CheckResult {
            id: self.id.to_string(),
            status,
            reason: verdict.as_ref().err().map(|none| text::clean(none.reason())),
            findings: verdict.into_iter().flatten().map(drop_unjustified_plan).collect(),
            repairable: self.repair.is_some(),
        }
    }
}

/// An `Info` finding reports no harm, so it never justifies a step that deletes or evicts.
fn drop_unjustified_plan(mut finding: Finding) -> Finding {
    if finding.severity == Severity::Info {
        finding.plan.take_if(|plan| {
            let steps = actions::steps(&plan.steps);
            steps
                .iter()
                .any(|step| matches!(step.nature(), Nature::Deletes | Nature::Evicts))
        });
    }
    finding
}

#[derive(Clone)]
pub struct Registry {
    entries: Vec<Entry>,
    disabled: Vec<Scope>,
}

impl Registry {
    /// The checks of a node with this config. A disabled check stays listed, and is always skipped.
    pub fn new(config: &Config) -> Self {
        let mut registry = Self {
            entries: Vec::new(),
            disabled: config.checks.disabled.clone(),
        };
        for check in BUILT_IN {
            registry.push(Entry::from(*check));
        }
        for (name, check) in &config.custom {
            // Only a snapshot that was edited can have a name that is refused.
            let _left_out = registry.register(Entry::custom(name, check));
        }
        registry
    }

    /// The checks that exist without any config.
    pub fn built_in() -> Self {
        Self::new(&Config::default())
    }

    /// Adds a check. Its id becomes a metric label, a condition and an Event's reason, so it has to be a plain one.
    pub fn register(&mut self, entry: Entry) -> Result<(), String> {
        let id = text::clean(&entry.id);
        let well_formed = id
            .split_once('.')
            .is_some_and(|(area, name)| is_area(area) && is_name(name));
        if !well_formed {
            return Err(format!(
                "`{id}` is not a check's id; write an area, a dot and a name in lower case, like `custom.raid`"
            ));
        }
        if self.get(&id).is_some() {
            return Err(format!("there is already a check `{id}`"));
        }
        self.push(entry);
        Ok(())
    }

    fn push(&mut self, mut entry: Entry) {
        if self.disabled.iter().any(|scope| scope.covers(&entry.id)) {
            entry.run = Arc::new(|_| skipped("disabled in the config"));
        }
        self.entries.push(entry);
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    pub fn ids(&self) -> Vec<&str> {
        self.entries.iter().map(|entry| entry.id.as_ref()).collect()
    }

    /// Reads `all`, an area or a check's id. The error continues a sentence that starts with the text.
    pub fn scope(&self, text: &str) -> Result<Scope, String> {
        Scope::among(text, &self.ids())
    }

    /// Runs every check. The findings carry plans; `policy::assess` adds whether those may run.
    pub fn run(&self, snapshot: &Snapshot) -> Report {
        let mut results = Vec::new();
        let mut failed = Vec::new();
        for entry in &self.entries {
            let result = entry.evaluate(snapshot);
            if result.status == Status::Fail {
                failed.push(&entry.id);
            }
            results.push(result);
        }
        for (entry, result) in self.entries.iter().zip(&mut results) {
            let Some(cause) = entry.explained_by.iter().find(|cause| failed.contains(cause)) else {
                continue;
            };
            for finding in &mut result.findings {
                // Treating the effect while its cause stands would not help.
                finding.caused_by = Some(cause.to_string());
                finding.plan = None;
            }
        }
        Report {
            schema: REPORT_SCHEMA,
            node: snapshot.node_name.clone(),
            checks: results,
            permission_errors: Vec::new(),
            occurrences: occurrences::recent(snapshot),
            last_repair: None,
        }
    }
}

/// `all` and `none` are taken: they have a meaning of their own in a permission.
fn is_area(word: &str) -> bool {
    !["", "all", "none"].contains(&word) && word.bytes().all(|byte| byte.is_ascii_lowercase())
}

fn is_name(word: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !word.is_empty() && word.bytes().all(allowed)
}
