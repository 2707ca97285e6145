//! `/proc/PID/cgroup`: the unit or the pod that a process belongs to.

use super::cni::container_id;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership<'a> {
    Unit(&'a str),
    /// The systemd driver writes the UID with underscores; see `pod_uid`.
    Pod {
        group: &'a str,
        container: Option<&'a str>,
    },
}

/// In another cgroup namespace a path starts with `/../..`, so only its later parts are read.
pub fn membership(text: &str) -> Option<Membership<'_>> {
    let mut unit = None;
    for line in text.lines() {
        let Some(path) = line.splitn(3, ':').nth(2) else {
            continue;
        };
        if let Some(group) = path.rsplit('/').find_map(pod_group) {
            let container = container_id(path.rsplit_once(group)?.1);
            return Some(Membership::Pod { group, container });
        }
        // The first, since `user@1000.service` has units of its own below it.
        let is_unit = |part: &&str| matches!(part.rsplit_once('.'), Some((_, "service" | "scope")));
        unit = unit.or(path.split('/').find(is_unit));
    }
    unit.map(Membership::Unit)
}

/// The UID in `podUID` or `kubepods-burstable-podUID.slice`. A static pod's has no dashes.
fn pod_group(part: &str) -> Option<&str> {
    let uid = part.trim_end_matches(".slice").rsplit_once("pod")?.1;
    let is_uid = uid
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    (is_uid && [32, 36].contains(&uid.len())).then_some(uid)
}

pub fn pod_uid(group: &str) -> String {
    group.replace('_', "-")
}
