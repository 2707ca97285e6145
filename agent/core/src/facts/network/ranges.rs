//! The ranges that pods here ought to have their addresses from.

use std::net::IpAddr;

use ipnet::IpNet;

use super::cni;
use crate::model::{CniKind, NoVerdict, Range, Snapshot, same_family, unknown};

pub struct PodRanges {
    pub ranges: Vec<Range>,
    /// Completes "cni0 has 10.244.0.1/24, but … 10.244.2.0/24".
    pub source: &'static str,
}

impl PodRanges {
    pub fn of(snapshot: &Snapshot) -> Result<Self, NoVerdict> {
        let config = cni::active(snapshot)?;
        if !config.ranges.is_empty() {
            return Ok(Self {
                ranges: config.ranges.clone(),
                source: "the CNI config's range is",
            });
        }
        let state = snapshot.cni.need()?;
        if config.kind == CniKind::Flannel && state.flannel_uses_etcd() {
            return Ok(Self::whole(&state.subnet_env.need()?.subnets, "flannel's lease is"));
        }
        let mut cidrs = snapshot.node.need()?.pod_cidrs.clone();
        if cidrs.is_empty() {
            return unknown("this Node has no podCIDR");
        }
        // flannel may serve only one family of a dual-stack cluster.
        if config.kind == CniKind::Flannel
            && let Some(env) = state.subnet_env.seen()
        {
            cidrs.retain(|cidr| env.subnets.iter().any(|subnet| same_family(*subnet, *cidr)));
        }
        Ok(Self::whole(&cidrs, "this Node's podCIDR is"))
    }

    fn whole(subnets: &[IpNet], source: &'static str) -> Self {
        Self {
            ranges: subnets.iter().copied().map(Range::from).collect(),
            source,
        }
    }

    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        self.ranges.iter().map(|range| range.subnet)
    }

    /// The first subnet of the same address family as `net`.
    pub fn in_family_of(&self, net: IpNet) -> Option<IpNet> {
        self.subnets().find(|subnet| same_family(*subnet, net))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.subnets().any(|subnet| subnet.contains(&address))
    }
}
