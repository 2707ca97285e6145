//! The node's processes, from its /proc.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use procfs::process::Stat;
use procfs::{FromRead, Uptime};

use super::Root;
use crate::model::Process;

/// USER_HZ, which is 100 on every architecture that Kubernetes runs on.
const TICK_MILLIS: u64 = 10;
/// What the kernel adds to the link of a program whose file was removed or replaced.
const DELETED: &str = " (deleted)";

#[derive(Debug, Clone)]
pub struct Running {
    pub process: Process,
    /// With the PID, this identifies the process for good.
    pub start_ticks: u64,
    pub arguments: Vec<String>,
    /// It has none for a moment as it starts and as it ends.
    has_command_line: bool,
}

/// procfs refuses some files over one byte that is not UTF-8, and any process can put such a byte into its name.
fn parse<T: FromRead>(root: &Root, path: &str) -> Option<T> {
    T::from_read(root.proc(path).ok()?.as_bytes()).ok()
}

pub fn pids(root: &Root) -> Vec<u32> {
    let entries = fs::read_dir(root.at("/proc")).into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn name(root: &Root, pid: u32) -> Option<String> {
    Some(root.proc(&format!("{pid}/comm")).ok()?.trim_end().to_owned())
}

/// `None` if the process has ended.
pub fn read(root: &Root, pid: u32) -> Option<Running> {
    let stat: Stat = parse(root, &format!("{pid}/stat"))?;
    if stat.state == 'Z' {
        return None;
    }
    let mut process = Process {
        pid,
        started_at: started_at(root, stat.starttime)?,
        exe: None,
        exe_replaced: false,
    };
    if let Ok(link) = fs::read_link(root.at(&format!("/proc/{pid}/exe"))) {
        let link = link.to_string_lossy();
        process.exe_replaced = link.ends_with(DELETED);
        process.exe = Some(link.trim_end_matches(DELETED).to_owned());
    }
    // procfs's `cmdline` leaves out empty arguments, so a flag with an empty value would take the next word.
    let command_line = root.proc(&format!("{pid}/cmdline")).ok()?;
    Some(Running {
        process,
        start_ticks: stat.starttime,
        arguments: command_line.split_terminator('\0').skip(1).map(Into::into).collect(),
        has_command_line: !command_line.is_empty(),
    })
}

/// The end of the tick in which the process started. The boot time in /proc/stat has only whole seconds.
fn started_at(root: &Root, start_ticks: u64) -> Option<Timestamp> {
    let uptime = parse::<Uptime>(root, "uptime")?.uptime_duration();
    let after_boot = Duration::from_millis(start_ticks.saturating_add(1).saturating_mul(TICK_MILLIS));
    Timestamp::now().checked_sub(uptime.saturating_sub(after_boot)).ok()
}

/// Whether a process is on the node's network, unlike those of a cluster that runs in containers here.
pub fn on_host_network(root: &Root, pid: impl Display) -> bool {
    // Some sandboxes hide PID 1 even from root.
    let host = namespace(root, 1, "net").or_else(|| namespace(root, "self", "net"));
    match (host, namespace(root, pid, "net")) {
        (Some(host), Some(own)) => host == own,
        _ => true,
    }
}

/// The same for two processes that share their namespace of this kind.
pub fn namespace(root: &Root, pid: impl Display, kind: &str) -> Option<PathBuf> {
    fs::read_link(root.at(&format!("/proc/{pid}/ns/{kind}"))).ok()
}

/// procfs's `Status` needs some twenty other lines too. A kernel that lacks one would make the kubelet seem to be down.
fn run_by_root(root: &Root, pid: u32) -> bool {
    let status = root.proc(&format!("{pid}/status")).unwrap_or_default();
    status.contains("\nUid:\t0\t")
}

/// The oldest root process on the node's network with such a name. Trying `hint` first saves the scan.
pub fn find(root: &Root, hint: Option<u32>, wanted: impl Fn(&str) -> bool) -> Option<Running> {
    let candidate = |pid: u32| {
        if !wanted(&name(root, pid)?) || !run_by_root(root, pid) || !on_host_network(root, pid) {
            return None;
        }
        read(root, pid).filter(|found| found.has_command_line)
    };
    if let Some(found) = hint.and_then(candidate) {
        return Some(found);
    }
    let candidates = pids(root).into_iter().filter_map(candidate);
    candidates.min_by_key(|found| (found.start_ticks, found.process.pid))
}

/// Whether a process has a socket that it made at this path. The kernel keeps the path when the file is removed.
pub fn is_bound(root: &Root, path: &str) -> bool {
    // /var/run is a link to /run.
    let name = path.strip_prefix("/var").unwrap_or(path);
    let mut is_listed = false;
    let result = root.visit_proc_lines("1/net/unix", |line| {
        let bound = line.rsplit(' ').next().unwrap_or_default();
        is_listed |= bound.strip_prefix("/var").unwrap_or(bound) == name;
    });
    result.is_ok() && is_listed
}
