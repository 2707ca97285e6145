//! One step of a plan as it is stored. `actions` gives it its meaning.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Release 0.1.0 stored some kinds of step as JSON behind this prefix, inside a `require` step.
const WRAPPED_STEP_PREFIX: &str = "a newer nodetend's step: ";

/// `"kind"` or `{"kind": arguments}`. It is kept as JSON, so that a kind from a newer release survives a rewrite.
#[derive(Debug, Clone, PartialEq)]
pub struct Step(Arc<Value>);

fn kind_and_arguments(json: &Value) -> (&str, &Value) {
    match json {
        Value::String(kind) => (kind, &Value::Null),
        Value::Object(fields) => match fields.iter().next() {
            Some((kind, arguments)) => (kind, arguments),
            None => ("", &Value::Null),
        },
        _ => ("", &Value::Null),
    }
}

impl Step {
    pub fn new(json: Value) -> Self {
        match kind_and_arguments(&json) {
            (kind, Value::Null) => Self(Arc::new(kind.into())),
            _ => Self(Arc::new(json)),
        }
    }

    pub fn kind(&self) -> &str {
        kind_and_arguments(&self.0).0
    }

    /// `null` for a kind that has none.
    pub fn arguments(&self) -> &Value {
        kind_and_arguments(&self.0).1
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Value::deserialize(deserializer)?;
        let text = stored["require"]["pass"][0].as_str().unwrap_or_default();
        match text.strip_prefix(WRAPPED_STEP_PREFIX) {
            Some(inner) => serde_json::from_str(inner)
                .map(Self::new)
                .map_err(serde::de::Error::custom),
            None => Ok(Self::new(stored)),
        }
    }
}
