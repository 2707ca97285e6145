//! The daemons that a repair may restart.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{NoVerdict, Snapshot, unknown};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Kubelet,
    Flanneld,
    Runtime,
}

impl Service {
    /// How long its present process has run.
    pub fn uptime(self, snapshot: &Snapshot) -> Result<Duration, NoVerdict> {
        let started_at = match self {
            Self::Kubelet => snapshot
                .kubelet
                .need()?
                .process
                .as_ref()
                .map(|process| process.started_at),
            Self::Runtime => snapshot.runtime.need().and(Ok(snapshot.daemons.runtime.up_since))?,
            Self::Flanneld => snapshot.cni.need()?.flanneld.as_ref().map(|process| process.started_at),
        };
        match started_at {
            Some(started_at) => Ok(snapshot.age(started_at)),
            None => unknown(format!("{self} is not running")),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubelet => "the kubelet",
            Self::Flanneld => "flanneld",
            Self::Runtime => "the runtime",
        })
    }
}
