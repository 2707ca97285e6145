//! Adds up what processes have, by their pod or unit.

use std::collections::BTreeMap;

use crate::host::Root;
use crate::model::Holder;
use crate::parse::cgroup::{self, Membership};
use crate::sort;

const KEPT: usize = 3;
/// Processes can take any number of names.
const MOST_HOLDERS: usize = 4096;

/// One process, with no amount yet.
pub fn holder(root: &Root, pid: u32, process: String) -> Holder {
    let groups = root.proc(&format!("{pid}/cgroup")).unwrap_or_default();
    let (pod_uid, unit) = match cgroup::membership(&groups) {
        Some(Membership::Pod { group, .. }) => (Some(cgroup::pod_uid(group)), None),
        Some(Membership::Unit(unit)) => (None, Some(unit.to_owned())),
        None => (None, None),
    };
    Holder {
        pod_uid,
        unit,
        amount: 0,
        process,
        pid,
    }
}

/// Each holder, with the amount of its largest process.
#[derive(Default)]
pub struct Tally {
    holders: BTreeMap<String, (Holder, u64)>,
    pub total: u64,
}

impl Tally {
    pub fn add(&mut self, process: &Holder, amount: u64) {
        self.total = self.total.saturating_add(amount);
        let group = process.pod_uid.as_ref().or(process.unit.as_ref());
        let key = group.unwrap_or(&process.process);
        if amount == 0 || (self.holders.len() >= MOST_HOLDERS && !self.holders.contains_key(key)) {
            return;
        }
        let (holder, largest) = self.holders.entry(key.clone()).or_default();
        let sum = holder.amount.saturating_add(amount);
        if amount > *largest {
            (*holder, *largest) = (process.clone(), amount);
        }
        holder.amount = sum;
    }

    pub fn largest(self) -> Vec<Holder> {
        let mut holders: Vec<_> = self.holders.into_values().map(|(holder, _)| holder).collect();
        sort::by_key(&mut holders, |holder| std::cmp::Reverse(holder.amount));
        holders.truncate(KEPT);
        holders.shrink_to_fit();
        holders
    }
}
