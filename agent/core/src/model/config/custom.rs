//! A check of the operator's own: a program, or a pattern in a log. `docs/custom-checks.md` describes every key.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::values::{Wait, seconds};
use crate::model::Severity;
use crate::model::rules::{JournalFilter, LineRules, Log};
use crate::text::shorten;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomCheck {
    #[serde(serialize_with = "without_arguments", skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<String>,
    pub every: Wait,
    pub timeout: Wait,
    /// How many runs in a row have to fail.
    pub failures: u64,
    /// `kernel`, `journal`, or a file's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub count: u64,
    pub within: Wait,
    #[serde(deserialize_with = "severity")]
    pub severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(deserialize_with = "lines", skip_serializing_if = "Vec::is_empty")]
    pub fix: Vec<String>,
    /// Publishes the program's output or the whole matched line, redacted.
    pub include_text: bool,
}

impl Default for CustomCheck {
    fn default() -> Self {
        Self {
            run: Vec::new(),
            every: seconds(60),
            timeout: seconds(10),
            failures: 1,
            log: None,
            unit: None,
            pattern: None,
            count: 1,
            within: seconds(600),
            severity: Severity::Warning,
            summary: None,
            fix: Vec::new(),
            include_text: false,
        }
    }
}

impl CustomCheck {
    pub const AREA: &str = "custom";
    pub const FIELDS: &[&str] = &[
        "run",
        "every",
        "timeout",
        "failures",
        "log",
        "unit",
        "pattern",
        "count",
        "within",
        "severity",
        "summary",
        "fix",
        "include_text",
    ];

    pub fn id(name: &str) -> String {
        format!("{}.{}", Self::AREA, name.to_lowercase())
    }

    /// The id has to fit a taint's value and an annotation's name.
    pub fn is_name(name: &str) -> bool {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self::id(name).len() <= 63 && name.split('-').all(is_word)
    }

    /// `None` for a program.
    pub fn line_rules(&self) -> Option<LineRules> {
        let name = self.log.as_deref()?.trim();
        let log = match name.to_lowercase().as_str() {
            "kernel" => Log::Kernel,
            "journal" => Log::Journal(JournalFilter {
                unit: self.unit.clone(),
                ..JournalFilter::default()
            }),
            _ => Log::File(name.into()),
        };
        // A YAML block ends with a line break, and no line of a log has one.
        let pattern = self.pattern.as_ref()?.trim_end_matches(['\n', '\r']);
        Some(LineRules {
            lookback: *self.within,
            ..LineRules::new(log, vec![pattern.into()])
        })
    }
}

/// The config is part of a snapshot, and an argument can be a secret.
fn without_arguments<S: Serializer>(command: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(command.first())
}

fn lines<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn severity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Severity, D::Error> {
    let typed = String::deserialize(deserializer)?;
    let is_meant = |severity: &Severity| severity.name().eq_ignore_ascii_case(typed.trim());
    let found = Severity::ALL.into_iter().find(is_meant);
    found.ok_or_else(|| de::Error::custom(format!("`{}` is none of info, warning, critical", shorten(&typed, 80))))
}
