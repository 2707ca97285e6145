//! What a node says about its next start.

use serde::{Deserialize, Serialize};

use super::concern::Concern;
use super::survival;
use crate::facts::kubelet::{joined, reported_version};
use crate::model::{Binary, Given, Layer, NoVerdict, Observed, Report, RuntimeFaultKind, Snapshot, Version, unknown};
use crate::text::shorten;

/// Rises only when an older release could misread an outlook. New fields have defaults instead.
pub(super) const OUTLOOK_SCHEMA: u32 = 1;

const LONGEST_WORD: usize = 100;

/// It is stored in the API, so it is small and holds no secret. The default says nothing, and is no all-clear.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    pub schema: u32,
    /// What stands in the way of a restart or a reboot, and what could not be seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concerns: Vec<Concern>,
    pub distribution: String,
    /// The kubelet's version.
    pub kubelet: Option<String>,
    /// 1 or 2.
    pub cgroup_version: Option<u8>,
    pub runtime: Option<RuntimeFacts>,
    /// What each file gives the next start.
    pub given: Observed<Vec<Given>>,
    /// The node's own kubelet accepts all of that.
    pub accepted: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeFacts {
    /// Empty, like the version, for a runtime that lacks CRI v1.
    pub name: String,
    pub version: String,
    pub lacks_cri_v1: bool,
    /// Whether it tells the kubelet its cgroup driver.
    pub announces_driver: bool,
}

impl Outlook {
    /// `report` is the whole report on `snapshot`.
    pub fn of(snapshot: &Snapshot, report: &Report) -> Self {
        let host = snapshot.host.seen();
        let binary = next_binary(snapshot);
        let version = reported_version(snapshot).or(binary.and_then(Binary::parsed_version));
        Self {
            schema: OUTLOOK_SCHEMA,
            concerns: survival::concerns(snapshot, report),
            distribution: host.map_or_default(|host| host.distribution.clone()),
            kubelet: version.map(|version| version.to_string()),
            cgroup_version: host.map(|host| if host.cgroup_v1 { 1 } else { 2 }),
            runtime: runtime(snapshot),
            given: given(snapshot).into(),
            accepted: binary.is_some_and(|binary| binary.rejects.seen().is_some_and(Vec::is_empty)),
        }
    }

    pub(super) fn kubelet_version(&self) -> Option<Version> {
        Version::parse(self.kubelet.as_ref()?)
    }

    pub(super) fn files(&self) -> &[Given] {
        self.given.seen().map_or(&[], Vec::as_slice)
    }

    /// A setting's value, and the file that gives it.
    pub(super) fn value(&self, setting: &str) -> Option<(&str, &str)> {
        let mut files = self.files().iter();
        files.find_map(|given| Some((given.values.get(setting)?.as_str(), given.file.as_str())))
    }

    /// The same for a feature gate, as it is in the end.
    pub(super) fn gate(&self, name: &str) -> Option<(bool, &str)> {
        self.gate_after(&[Layer::Config, Layer::DropIn, Layer::Flags], name)
    }

    /// The same with only these layers, in this order.
    pub(super) fn gate_after(&self, layers: &[Layer], name: &str) -> Option<(bool, &str)> {
        let of_layer = |layer| self.files().iter().filter(move |given| given.layer == layer);
        let mut files = layers.iter().rev().copied().flat_map(of_layer);
        files.find_map(|given| Some((*given.gates.get(name)?, given.file.as_str())))
    }
}

fn next_binary(snapshot: &Snapshot) -> Option<&Binary> {
    let kubelet = snapshot.kubelet.seen()?;
    kubelet.binary(&kubelet.next.seen()?.program)
}

fn runtime(snapshot: &Snapshot) -> Option<RuntimeFacts> {
    if let Some(fault) = &snapshot.runtime_fault {
        let lacks_cri_v1 = fault.kind == RuntimeFaultKind::NoCri { disabled_in: None };
        return lacks_cri_v1.then(|| RuntimeFacts {
            lacks_cri_v1,
            ..RuntimeFacts::default()
        });
    }
    snapshot.runtime.seen().map(|runtime| RuntimeFacts {
        name: shorten(&runtime.name, LONGEST_WORD),
        version: shorten(&runtime.version, LONGEST_WORD),
        lacks_cri_v1: false,
        announces_driver: runtime.announces_driver,
    })
}

fn given(snapshot: &Snapshot) -> Result<Vec<Given>, NoVerdict> {
    let next = joined(snapshot)?.next.need()?;
    if next.settings.is_none() {
        return unknown("the kubelet's config cannot be read");
    }
    if next_binary(snapshot).is_none() || (next.is_script && next.wrapper.is_none()) {
        return unknown(format!("{} may give the kubelet other arguments", next.program));
    }
    next.given.need().cloned()
}
