//! The finding for a limit of the kernel that is nearly reached.

use super::holders;
use super::limits::{self, Gauge};
use crate::model::{FILE_MAX, Finding, INOTIFY_INSTANCES, PID_MAX, Resources, Snapshot, THREADS_MAX};

pub fn finding(snapshot: &Snapshot, resources: &Resources, gauge: &Gauge) -> Option<Finding> {
    let severity = gauge.severity()?;
    let Gauge { key, limit, used, .. } = *gauge;
    let (subject, user) = match gauge.uid {
        None => (key.to_owned(), "the node".to_owned()),
        Some(0) => (key.to_owned(), "root".to_owned()),
        Some(uid) => (format!("{key} of user {uid}"), format!("user {uid}")),
    };
    let things = match key {
        PID_MAX => "PIDs",
        THREADS_MAX => "threads",
        FILE_MAX => "file handles",
        INOTIFY_INSTANCES => "inotify instances",
        _ => "inotify watches",
    };
    let largest = holders::largest(snapshot, gauge.holders, holders::plain);
    let summary = format!("{user} uses {used} of {limit} {things} ({key}){largest}");
    let safe = limits::safe_limit(snapshot, resources, gauge);
    let at_boot = snapshot.host.seen().and_then(|host| host.boot_sysctls.get(key));
    let lasting = match at_boot {
        Some(setting) => format!("# at boot, {} sets {key} to {}", setting.file, setting.value),
        None => format!("# a lasting limit is {key} in a file of /etc/sysctl.d"),
    };
    let finding = Finding::new(severity, subject, summary)
        .with("holders", holders::listed(snapshot, gauge.holders, holders::plain))
        .fixes(safe.map(|to| format!("sysctl -w {key}={to}")))
        .fix(lasting);
    Some(finding)
}
