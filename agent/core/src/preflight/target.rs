//! The version that the kubelets are to get.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::model::Version;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub(super) minor: u32,
    pub(super) patch: Option<u32>,
}

impl Target {
    pub(super) fn version(&self) -> Version {
        Version {
            major: 1,
            minor: self.minor,
            patch: self.patch.unwrap_or(0),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    /// A suffix such as "-eks-5d4a308" or "+k3s1" may follow a patch version, and is ignored.
    fn from_str(text: &str) -> Result<Self, String> {
        let (version, has_patch) = match Version::parse(text) {
            Some(version) => (Some(version), true),
            None if text.contains(['-', '+']) => (None, false),
            None => (Version::parse(&format!("{}.0", text.trim())), false),
        };
        match version {
            Some(Version { major: 1, minor, patch }) if minor < 1000 => Ok(Self {
                minor,
                patch: has_patch.then_some(patch),
            }),
            _ => Err("write a Kubernetes version like 1.35 or v1.35.2".into()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
