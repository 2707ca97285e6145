//! A source's answer, which may be that it has none.

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observed<T> {
    Seen(T),
    /// This machine has no such thing. Checks that need it are skipped.
    Absent(String),
    /// It could not be read. Checks that need it are unknown.
    Failed(String),
}

/// Why a check says neither pass nor fail.
#[derive(Debug, Clone, PartialEq)]
pub enum NoVerdict {
    Skipped(String),
    Unknown(String),
}

impl NoVerdict {
    pub fn reason(&self) -> &str {
        let (Self::Skipped(reason) | Self::Unknown(reason)) = self;
        reason
    }
}

pub fn skipped<T>(reason: impl Into<String>) -> Result<T, NoVerdict> {
    Err(NoVerdict::Skipped(reason.into()))
}

pub fn unknown<T>(reason: impl Into<String>) -> Result<T, NoVerdict> {
    Err(NoVerdict::Unknown(reason.into()))
}

impl<T> Observed<T> {
    /// For a part that a snapshot lacks because the release that took it did not read that.
    pub fn not_recorded() -> Self {
        Self::Absent("this snapshot is from an earlier release".into())
    }

    pub fn need(&self) -> Result<&T, NoVerdict> {
        match self {
            Self::Seen(value) => Ok(value),
            Self::Absent(reason) => skipped(reason),
            Self::Failed(reason) => unknown(reason),
        }
    }

    pub fn seen(&self) -> Option<&T> {
        if let Self::Seen(value) = self {
            Some(value)
        } else {
            None
        }
    }

    pub fn seen_mut(&mut self) -> Option<&mut T> {
        if let Self::Seen(value) = self {
            Some(value)
        } else {
            None
        }
    }

    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

impl<T> Default for Observed<T> {
    fn default() -> Self {
        Self::Failed("not observed".into())
    }
}

impl<T> From<Result<T, NoVerdict>> for Observed<T> {
    fn from(result: Result<T, NoVerdict>) -> Self {
        match result {
            Ok(value) => Self::Seen(value),
            Err(NoVerdict::Skipped(reason)) => Self::Absent(reason),
            Err(NoVerdict::Unknown(reason)) => Self::Failed(reason),
        }
    }
}

impl From<anyhow::Error> for NoVerdict {
    fn from(error: anyhow::Error) -> Self {
        Self::Unknown(text::error_chain(error.as_ref()))
    }
}
