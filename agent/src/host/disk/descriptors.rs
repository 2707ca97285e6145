//! The regular files of one file system that processes have open, and whose those processes are.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, FileType};

use super::Scope;
use super::walk::{Stat, stat};
use crate::host::{Root, process};
use crate::model::FileUser;
use crate::parse::cgroup::{self, Membership};
use crate::parse::{mountinfo, path};

/// Users beyond this many of one file add nothing to a finding.
const MOST_USERS: usize = 5;

pub struct Descriptor<'a> {
    pub pid: u32,
    pub file: Stat,
    /// As the process sees it, or last saw it.
    pub path: &'a str,
    pub writes: bool,
    /// The directory that holds it, if it was opened through a container's root.
    pub upper_dir: Option<&'a str>,
}

impl Descriptor<'_> {
    pub fn user(&self, root: &Root) -> FileUser {
        FileUser {
            writes: self.writes,
            ..user(root, self.pid)
        }
    }

    /// Where it lies below the mount point, as far as the mount tables say.
    pub fn place(&self, scope: &Scope) -> String {
        if let Some(dir) = self.upper_dir {
            return format!("{}{}", scope.place(dir).unwrap_or_default(), self.path);
        }
        let mounts = mountinfo::parse(&scope.root.proc(&format!("{}/mountinfo", self.pid)).unwrap_or_default());
        scope
            .place_of_process(&mounts, self.path)
            .unwrap_or_else(|| self.path.into())
    }
}

pub fn user(root: &Root, pid: u32) -> FileUser {
    let mut user = FileUser {
        pid,
        program: process::name(root, pid).unwrap_or_default(),
        ..FileUser::default()
    };
    match cgroup::membership(&root.proc(&format!("{pid}/cgroup")).unwrap_or_default()) {
        Some(Membership::Unit(unit)) => user.unit = Some(unit.into()),
        Some(Membership::Pod { group, .. }) => user.pod_uid = Some(cgroup::pod_uid(group)),
        None => {}
    }
    user
}

/// Keeps one process for each unit or pod.
pub fn add_user(users: &mut Vec<FileUser>, new: FileUser) {
    if let Some(known) = users.iter_mut().find(|known| known.is_with(&new)) {
        known.writes |= new.writes;
    } else if users.len() < MOST_USERS {
        users.push(new);
    } else if new.writes {
        users[MOST_USERS - 1] = new;
    }
}

/// Whether it got through every process before the deadline.
pub fn each(scope: &Scope, deadline: Instant, mut visit: impl FnMut(&Descriptor)) -> bool {
    let Ok(top) = stat(CWD, scope.root.at(scope.mount_point), AtFlags::empty()) else {
        return false;
    };
    let overlays = overlays(scope);
    for pid in process::pids(scope.root) {
        let links = fs::read_dir(scope.root.at(&format!("/proc/{pid}/fd")));
        for link in links.into_iter().flatten().flatten() {
            if Instant::now() >= deadline {
                return false;
            }
            // Most descriptors are sockets and pipes, whose links are no paths.
            if let Ok(target) = fs::read_link(link.path())
                && target.is_absolute()
                && let Ok(file) = stat(CWD, link.path(), AtFlags::empty())
                && file.kind == FileType::RegularFile
                && (file.device == top.device || overlays.contains_key(&file.device))
            {
                let path = path::encode(target.as_os_str().as_bytes());
                visit(&Descriptor {
                    pid,
                    file,
                    path: path
                        .strip_suffix(" (deleted)")
                        .filter(|_| file.links == 0)
                        .unwrap_or(&path),
                    // The link's own mode says how the file was opened.
                    writes: link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0),
                    upper_dir: overlays.get(&file.device).copied(),
                });
            }
        }
    }
    true
}

/// The device of each overlay that writes to this file system, with the directory that it writes to.
fn overlays<'a>(scope: &Scope<'a>) -> HashMap<(u32, u32), &'a str> {
    let mut overlays = HashMap::new();
    for mount in scope.table.iter().filter(|mount| mount.fs_type == "overlay") {
        if let Some(upper) = mount.option("upperdir")
            && let Some((holding, own)) = mountinfo::holding(scope.table, upper).zip(scope.mount())
            && holding.device == own.device
            && mount.device != own.device
            && let Some((major, minor)) = mount.device.split_once(':')
            && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
        {
            overlays.insert((major, minor), upper);
        }
    }
    overlays
}
