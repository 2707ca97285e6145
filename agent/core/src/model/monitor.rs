//! One of node-problem-detector's monitors, as its JSON file describes it.

use std::time::Duration;

use serde::Serialize;

use super::rules::LineRules;

/// The kubelet and the network's controllers own these.
const OTHERS_CONDITIONS: [&str; 5] = [
    "Ready",
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
];

/// Whether a monitor may have a condition of this type.
pub fn is_free_condition(kind: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    !kind.is_empty()
        && kind.chars().all(is_plain)
        && !OTHERS_CONDITIONS.contains(&kind)
        && !kind.starts_with("Nodetend")
}

/// The types in the annotation by which an agent remembers its monitors' conditions.
pub fn conditions_in(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split(',').filter(|kind| is_free_condition(kind))
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Monitor {
    /// The component of its Events.
    pub source: String,
    pub conditions: Vec<HealthyCondition>,
    /// In the order of the patterns or the plugins.
    pub rules: Vec<Rule>,
    pub has_metrics: bool,
    pub input: Input,
    /// What the file asks for and nodetend does not do.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HealthyCondition {
    pub kind: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rule {
    /// `None` for a temporary rule, which gives only Events.
    pub condition: Option<String>,
    pub reason: String,
    /// Added to the matched lines.
    pub suffix: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Input {
    Lines(LineRules),
    Plugins(Plugins),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plugins {
    pub each: Vec<Plugin>,
    pub longest_message: usize,
    pub at_once: usize,
    /// A true condition also changes when only its message does.
    pub follows_message: bool,
    /// The conditions are not written before the first answer.
    pub starts_silent: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plugin {
    pub task: Task,
    pub every: Duration,
    pub timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Task {
    Program(Vec<String>),
    /// What `log-counter` does.
    Count(Counting),
    /// What `health-checker` does, apart from its repair.
    Health(HealthCheck),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Counting {
    /// A line adds one if it matches the first pattern, and takes one off if it matches the second.
    pub lines: LineRules,
    pub threshold: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HealthCheck {
    pub component: Component,
    pub service: String,
    pub timeout: Duration,
    /// Each counts in the service's journal since its start, or over its lookback if that is set and shorter.
    pub log_limits: Vec<Counting>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Component {
    Kubelet,
    KubeProxy,
    Docker,
    Cri { socket: String },
}

impl Component {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Docker => "docker",
            Self::Cri { .. } => "cri",
        }
    }
}
