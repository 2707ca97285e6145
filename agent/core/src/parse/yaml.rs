//! YAML that another program owns: the kubelet's config, a kubeconfig, k3s's config.

use serde::de::DeserializeOwned;
use serde_saphyr::Error;

use super::yaml_error;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum YamlFault {
    /// Its owner refuses it too.
    #[error("{0}")]
    Invalid(String),
    /// It is beyond our limits, which says nothing of what its owner makes of it.
    #[error("its aliases or its nesting are more than nodetend will expand")]
    TooComplex,
}

/// Reads as Kubernetes does: the first document alone, and the last of two equal keys. `None` if there is no document.
///
/// A few lines of nested aliases can stand for gigabytes, so the limits are far below the library's own.
pub fn first_document<T: DeserializeOwned>(text: &str) -> Result<Option<T>, YamlFault> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: 10_000,
            max_total_scalar_bytes: 2 << 20,
            max_recorded_anchor_events: 10_000,
            max_recorded_anchor_bytes: 2 << 20,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 2_000 },
    };
    let mut bytes = text.as_bytes();
    let first = serde_saphyr::read_with_options(&mut bytes, options).next();
    first.transpose().map_err(|error| classify(&error))
}

fn classify(error: &Error) -> YamlFault {
    match error.without_snippet() {
        Error::Budget { .. }
        | Error::AliasError { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => YamlFault::TooComplex,
        _ => YamlFault::Invalid(yaml_error(error)),
    }
}
