//! What a plan waits for.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::facts;
use crate::model::{
    AddressLease, Finding, NoVerdict, Node, PodId, Report, Resource, Snapshot, SpaceGoal, Status, unknown,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Each of these checks passes. With none, only the steps' own results count.
    Pass(Vec<String>),
    /// Nothing on the bridge depends on the address.
    Unused {
        device: String,
        address: IpNet,
    },
    LeasesFreed(Vec<AddressLease>),
    /// This binary runs. With a version, the Node is also Ready and reports it.
    KubeletRuns {
        binary: String,
        version: Option<String>,
    },
    Space(SpaceGoal),
    /// The kubelet is about to evict pods for this resource, and exactly `pods` are the cause.
    DiskEvictionImminent {
        mount_point: String,
        resource: Resource,
        pods: Vec<PodId>,
    },
}

impl Goal {
    /// `Err` says what is still missing. `node` is the API's fresh answer: a watch can be out of date.
    pub fn met(&self, snapshot: &Snapshot, report: Option<&Report>, node: Option<&Node>) -> Result<(), NoVerdict> {
        match self {
            Self::Pass(checks) => checks.iter().try_for_each(|check| passes(check, report)),
            Self::Unused { device, address } => unused(snapshot, device, *address),
            Self::LeasesFreed(leases) => freed(snapshot, leases),
            Self::KubeletRuns { binary, version } => {
                kubelet_runs(snapshot, binary)?;
                version.as_ref().map_or(Ok(()), |version| node_reports(node, version))
            }
            Self::Space(goal) => has_space(snapshot, goal),
            Self::DiskEvictionImminent {
                mount_point,
                resource,
                pods,
            } => facts::disk::require_culprits(snapshot, mount_point, *resource, pods),
        }
    }
}

fn passes(check: &str, report: Option<&Report>) -> Result<(), NoVerdict> {
    let Some(result) = report.and_then(|report| report.check(check)) else {
        return unknown(format!("there is no result of {check}"));
    };
    let reason = result.reason.as_deref().unwrap_or_default();
    match result.status {
        Status::Pass => Ok(()),
        Status::Fail | Status::Silenced => {
            let problem = result.findings.iter().find(|finding| Finding::is_problem(finding));
            unknown(problem.map_or("", |finding| &finding.summary))
        }
        // A skipped check proves nothing: the daemon that it needs may be the one that was just stopped.
        Status::Skipped | Status::Unknown => unknown(format!("{check} is {}: {reason}", result.status.name())),
    }
}

fn unused(snapshot: &Snapshot, device: &str, address: IpNet) -> Result<(), NoVerdict> {
    match facts::network::bridge::users(snapshot, device, address)?.first() {
        None => Ok(()),
        Some(sandbox) => unknown(format!("{} now uses {address}", sandbox.pod)),
    }
}

fn freed(snapshot: &Snapshot, leases: &[AddressLease]) -> Result<(), NoVerdict> {
    match facts::network::leases::leaked(snapshot)?
        .into_iter()
        .find(|lease| leases.contains(lease))
    {
        None => Ok(()),
        Some(lease) => unknown(format!("{} is still leased", lease.address)),
    }
}

pub(super) fn kubelet_runs(snapshot: &Snapshot, binary: &str) -> Result<(), NoVerdict> {
    let kubelet = snapshot.kubelet.need()?;
    if let Some(process) = &kubelet.process
        && !process.exe_replaced
        && let Some(exe) = &process.exe
        && kubelet.binary(binary).is_some_and(|file| file.paths.contains(exe))
    {
        return Ok(());
    }
    unknown(format!("{binary} is not running"))
}

fn node_reports(node: Option<&Node>, version: &str) -> Result<(), NoVerdict> {
    let Some(node) = node else {
        return unknown("the Node cannot be read");
    };
    if node.kubelet_version != version {
        return unknown(format!("the Node reports {}", node.kubelet_version));
    }
    if !node.is("Ready") {
        return unknown("the Node is not Ready");
    }
    Ok(())
}

fn has_space(snapshot: &Snapshot, goal: &SpaceGoal) -> Result<(), NoVerdict> {
    let filesystems = &snapshot.disks.need()?.filesystems;
    let filesystem = filesystems.iter().find(|fs| fs.mount_point == goal.mount_point);
    let free = filesystem.map_or(0, |fs| fs.available.get(goal.resource));
    if free >= goal.available {
        return Ok(());
    }
    let missing = goal.resource.show(goal.available - free);
    unknown(format!("{missing} more must be freed on {}", goal.mount_point))
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass(checks) => match checks.as_slice() {
                [] => write!(f, "the changes hold"),
                [check] => write!(f, "{check} passes"),
                _ => write!(f, "{} pass", checks.join(", ")),
            },
            Self::Unused { device, address } => write!(f, "nothing on {device} uses {address}"),
            Self::LeasesFreed(_) => write!(f, "those leases are gone"),
            Self::KubeletRuns { binary, version } => match version {
                None => write!(f, "{binary} stays up"),
                Some(version) => write!(f, "{binary} stays up and the Node is Ready with {version}"),
            },
            Self::Space(goal) => goal.fmt(f),
            Self::DiskEvictionImminent { mount_point, pods, .. } => {
                write!(
                    f,
                    "the kubelet is about to evict pods, and {mount_point} is filled by {}",
                    crate::text::list(pods)
                )
            }
        }
    }
}
