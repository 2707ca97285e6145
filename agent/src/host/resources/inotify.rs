//! Counts inotify instances and watches. The kernel does that for each user, and shows neither count.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use procfs::process::{Stat, StatFlags};

use super::tally::Tally;
use crate::host::Root;
use crate::host::machine::sysctl_path;
use crate::model::{Holder, INOTIFY_WATCHES, UserShare};
use crate::parse::resources;
use crate::sort;

const KEPT_USERS: usize = 4;
/// The kernel words all watches of an instance at once, in about 130 bytes each, and charges that to the reader.
/// This many fit into 64 MiB, which is half of the agent's limit.
const MOST_WATCHES: u64 = 450_000;

pub fn is_instance(descriptor: &Path) -> bool {
    fs::read_link(descriptor).is_ok_and(|target| target.as_os_str() == "anon_inode:inotify")
}

pub struct Count {
    instances: BTreeMap<u32, Tally>,
    watches: Option<BTreeMap<u32, Tally>>,
}

impl Count {
    pub fn new(root: &Root) -> Self {
        let file = |path: &str| root.proc(path).unwrap_or_default();
        // An instance has one watch at most for an inode, and keeps that inode in use.
        let bounds = [
            file(&sysctl_path(INOTIFY_WATCHES)).trim().parse().ok(),
            resources::in_use(&file("sys/fs/inode-nr")),
        ];
        let is_bounded = bounds.into_iter().flatten().any(|bound| bound <= MOST_WATCHES);
        Self {
            instances: BTreeMap::new(),
            watches: is_bounded.then(BTreeMap::new),
        }
    }

    pub fn add(&mut self, root: &Root, stat: &Stat, process: &Holder, descriptors: &[String]) {
        if descriptors.is_empty() {
            return;
        }
        let Some(uid) = effective_uid(root, process.pid) else {
            return;
        };
        let (mut instances, mut watches) = (0, 0);
        for descriptor in descriptors.iter().filter(|number| !is_inherited(root, stat, number)) {
            instances += 1;
            if self.watches.is_some() {
                watches += count_watches(&root.at(&format!("/proc/{}/fdinfo/{descriptor}", process.pid)));
            }
        }
        self.instances.entry(uid).or_default().add(process, instances);
        if let Some(users) = &mut self.watches {
            users.entry(uid).or_default().add(process, watches);
        }
    }

    /// The instances and the watches of the heaviest users.
    pub fn shares(self) -> (Vec<UserShare>, Option<Vec<UserShare>>) {
        (shares(self.instances), self.watches.map(shares))
    }
}

fn effective_uid(root: &Root, pid: u32) -> Option<u32> {
    let status = root.proc(&format!("{pid}/status")).ok()?;
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().nth(1)?.parse().ok()
}

/// A worker that was forked shows its parent's instance under the same number.
fn is_inherited(root: &Root, stat: &Stat, descriptor: &str) -> bool {
    stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
        && is_instance(&root.at(&format!("/proc/{}/fd/{descriptor}", stat.ppid)))
}

fn count_watches(fdinfo: &Path) -> u64 {
    let Ok(file) = File::open(fdinfo) else { return 0 };
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    lines.filter(|line| line.starts_with(b"inotify wd:")).count() as u64
}

fn shares(users: BTreeMap<u32, Tally>) -> Vec<UserShare> {
    let share = |(uid, tally): (u32, Tally)| UserShare {
        uid,
        used: tally.total,
        holders: tally.largest(),
    };
    let mut shares: Vec<_> = users.into_iter().map(share).collect();
    sort::by_key(&mut shares, |share| std::cmp::Reverse(share.used));
    // Root's share is the kubelet's and the runtime's, so it always stays.
    let mut rank = 0..;
    shares.retain(|share| rank.next() < Some(KEPT_USERS) || share.uid == 0);
    shares
}
