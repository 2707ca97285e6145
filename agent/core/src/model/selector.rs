//! Label selectors and node selectors, as the API server and the scheduler evaluate them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn new(key: &str, operator: &str, value: &str) -> Self {
        Self {
            key: key.into(),
            operator: operator.into(),
            values: vec![value.into()],
        }
    }

    /// An unknown operator matches nothing.
    fn matches_value(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            operator => value
                .zip(self.values.first())
                .is_some_and(|(value, bound)| compare_integers(operator, value, bound)),
        }
    }

    fn matches(&self, labels: &Labels) -> bool {
        self.matches_value(labels.get(&self.key).map(String::as_str))
    }

    /// `None` for an operator that the `labelSelector` query parameter does not have.
    fn format_query(&self) -> Option<String> {
        let Self { key, operator, values } = self;
        match operator.as_str() {
            "In" => Some(format!("{key} in ({})", values.join(","))),
            "NotIn" => Some(format!("{key} notin ({})", values.join(","))),
            "Exists" => Some(key.clone()),
            "DoesNotExist" => Some(format!("!{key}")),
            _ => None,
        }
    }
}

/// Evaluates `value > bound` for the operator `Gt` and `value < bound` for `Lt`. Anything else is false.
pub fn compare_integers(operator: &str, value: &str, bound: &str) -> bool {
    match (operator, value.parse::<i64>(), bound.parse::<i64>()) {
        ("Gt", Ok(value), Ok(bound)) => value > bound,
        ("Lt", Ok(value), Ok(bound)) => value < bound,
        _ => false,
    }
}

/// An empty selector matches every object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }
}

/// The value of the `labelSelector` query parameter. It selects a superset if an operator is `Gt` or `Lt`.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().filter_map(Requirement::format_query);
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

/// Matches a Node that satisfies any one of its terms.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    match_expressions: Vec<Requirement>,
    /// The only supported field is `metadata.name`.
    match_fields: Vec<Requirement>,
}

impl NodeSelector {
    pub fn matches(&self, node_name: &str, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|term| {
            let is_empty = term.match_expressions.is_empty() && term.match_fields.is_empty();
            !is_empty
                && term
                    .match_expressions
                    .iter()
                    .all(|requirement| requirement.matches(labels))
                && term
                    .match_fields
                    .iter()
                    .all(|field| field.matches_value(Some(node_name)))
        })
    }

    /// The label requirements that every matching Node satisfies.
    pub fn list_common_requirements(&self) -> &[Requirement] {
        match self.node_selector_terms.as_slice() {
            [term] => &term.match_expressions,
            _ => &[],
        }
    }
}

/// What a pod requires of its Node's labels. The kubelet checks it again for each running pod when it restarts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRequirements {
    pub node_selector: Labels,
    pub affinity: Option<NodeSelector>,
}

impl NodeRequirements {
    /// `None` for a pod that requires no label.
    pub fn new(node_selector: Labels, affinity: Option<NodeSelector>) -> Option<Self> {
        let mut terms = affinity.iter().flat_map(|affinity| &affinity.node_selector_terms);
        let requires_label = !node_selector.is_empty() || terms.any(|term| !term.match_expressions.is_empty());
        requires_label.then_some(Self {
            node_selector,
            affinity,
        })
    }
}

/// Why a Node does not satisfy a pod's `node_selector` or its required `affinity`, as a predicate of the Node.
pub fn find_label_mismatch(
    node_selector: &Labels,
    affinity: Option<&NodeSelector>,
    node_name: &str,
    labels: &Labels,
) -> Option<String> {
    if let Some((key, value)) = node_selector
        .iter()
        .find(|(key, value)| labels.get(*key) != Some(value))
    {
        return Some(format!("does not match the nodeSelector {key}={value}"));
    }
    let is_mismatch = affinity.is_some_and(|affinity| !affinity.matches(node_name, labels));
    is_mismatch.then(|| "does not match the required node affinity".into())
}
