//! A name for some of the checks.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::text::suggestion;

/// `network` for `network.mtu`.
pub fn area_of(check: &str) -> &str {
    check.split('.').next().unwrap_or_default()
}

/// `all`, an area, or a check's id.
///
/// Deserializing takes any name, since a snapshot may come from a release with other checks. Text from a person goes
/// through [`Scope::among`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Scope(pub String);

impl From<String> for Scope {
    fn from(text: String) -> Self {
        Self(text.trim().to_lowercase())
    }
}

impl Deref for Scope {
    type Target = String;

    fn deref(&self) -> &String {
        &self.0
    }
}

impl Scope {
    /// Reads a scope that covers at least one of `ids`. The error continues a sentence that starts with the text.
    pub fn among(text: &str, ids: &[&str]) -> Result<Self, String> {
        let scope = Self::from(text.to_owned());
        if ids.iter().any(|id| scope.covers(id)) {
            return Ok(scope);
        }
        let mut names = vec!["all", "none"];
        names.extend(ids.iter().map(|id| area_of(id)));
        names.extend(ids);
        names.retain(|name| *name != scope.0);
        Err(format!("is neither an area nor a check{}", suggestion(&scope, names)))
    }

    pub fn covers(&self, check: &str) -> bool {
        self.0 == "all" || self.0 == check || self.0 == area_of(check)
    }
}
