//! Whether the last boot ended in a crash, from what pstore or kdump saved of its log.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use jiff::Timestamp;

use super::Root;
use super::root::{file_name, modified_at};
use crate::model::age;
use crate::parse::kernel_faults;

/// These keep old crashes too. One from longer before this boot did not lead to it.
const BEFORE_BOOT: Duration = Duration::from_hours(1);
/// Allows for records whose time has a resolution of seconds.
const MIN_REBOOT_TIME: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 128 * 1024;
const MOST_FILES: usize = 1000;
const KDUMP: &str = "/var/crash";

/// The reason, and where the log is. `active_at` is a time at which the node is known to have been running.
pub fn find(root: &Root, booted_at: Timestamp, active_at: Option<Timestamp>) -> Option<String> {
    for (dir, is_moved) in [
        ("/sys/fs/pstore", false),
        ("/var/lib/systemd/pstore", true),
        (KDUMP, false),
    ] {
        for (path, entry) in logs(root, dir) {
            let written = modified_at(&entry);
            let is_of_last_boot = if is_moved {
                // systemd moves the records out of pstore early in the next boot, and may keep their time of writing.
                entry.ctime() >= booted_at.as_second()
            } else {
                let has_later_boot = active_at.is_some_and(|at| at < booted_at && age(at, written) > MIN_REBOOT_TIME);
                written < booted_at && age(booted_at, written) < BEFORE_BOOT && !has_later_boot
            };
            if !is_of_last_boot {
                continue;
            }
            let reason = tail(root, &path).and_then(|log| kernel_faults::panic_reason(&log));
            // pstore also saves an oops that the kernel survives. kdump takes over before an oops becomes a panic.
            if let Some(reason) = reason.or_else(|| (dir == KDUMP).then(|| "kdump saved a dump".into())) {
                return Some(format!("{reason}; see {path}"));
            }
        }
    }
    None
}

/// The files with `dmesg` in their names, down to two directories below.
fn logs(root: &Root, dir: &str) -> Vec<(String, Metadata)> {
    let mut found = Vec::new();
    let mut pending = vec![(dir.to_owned(), 0)];
    for _ in 0..MOST_FILES {
        let Some((path, depth)) = pending.pop() else { break };
        match root.metadata(&path) {
            Ok(entry) if entry.is_dir() && depth < 3 => pending.extend(root.children(&path).map(|it| (it, depth + 1))),
            Ok(entry) if entry.is_file() && file_name(&path).contains("dmesg") => found.push((path, entry)),
            _ => {}
        }
    }
    found
}

fn tail(root: &Root, path: &str) -> Option<String> {
    let path = root.locate(path).ok()?;
    let start = fs::metadata(&path).ok()?.len().saturating_sub(TAIL_BYTES);
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(start)).ok()?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
