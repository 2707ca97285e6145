//! What one file gives the kubelet at its next start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Names only, since values can be secrets. `parse::kubelet_given` lists the few values that are kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Given {
    pub file: String,
    pub layer: Layer,
    /// Without their dashes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// The config's top-level fields that are not empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The feature gates on which this file has the last word within its layer.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gates: BTreeMap<String, bool>,
    /// Some settings on which it has the last word, by their names in the config.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// It is a config file without `apiVersion: kubelet.config.k8s.io/v1beta1`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_api_version: bool,
}

/// A later one overrides an earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// The file of `--config`.
    Config,
    /// A file in `--config-dir`.
    DropIn,
    #[default]
    Flags,
}
