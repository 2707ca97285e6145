//! What stops any service at its start: its unit, its programs and its directories.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::Root;
use super::programs::Loader;
use super::root::{missing, parent};
use super::unit_files::{self, OnDisk};
use crate::model::{BadFile, FlawKind, Program};
use crate::parse::mountinfo::{self, MountEntry};
use crate::parse::unit;
use crate::text::shell;

/// The service in which a process runs.
pub fn service_of(root: &Root, pid: u32) -> Option<String> {
    unit::service_of(&root.proc(&format!("{pid}/cgroup")).ok()?).map(Into::into)
}

/// Why a unit's files give no command, for a service that is running all the same.
pub fn without_command(root: &Root, unit: &str) -> BadFile {
    let Some(fragment) = unit_files::paths(root, unit).into_iter().next() else {
        let problem = "its unit file is gone from /etc/systemd/system and /usr/lib/systemd/system";
        return BadFile::new(unit, problem, "systemd").fix("# install its package again");
    };
    unit_files::unloadable(root, &fragment, unit).unwrap_or_else(|| BadFile::new(fragment, "it has no ExecStart", unit))
}

/// The unit's own programs that would not start. `runs` says of a path whether the service runs from that very file.
pub fn bad_programs(root: &Root, disk: &OnDisk, runs: impl Fn(&str) -> bool) -> Vec<BadFile> {
    let library_path = disk.environment.get("LD_LIBRARY_PATH").map_or("", |path| &path.value);
    let library_dirs = library_path.split(':').filter(|dir| dir.starts_with('/'));
    let mut loader = Loader::new(root, library_dirs.map(Into::into).collect());
    let main = disk.wrapper.iter().chain([disk.program()]);
    let mut wanted: Vec<_> = main
        .map(|word| (word.value.clone(), format!("ExecStart in {}", word.file)))
        .collect();
    // "-" makes systemd ignore a failure. An earlier command may be what installs a later one.
    let first = disk
        .service
        .hooks
        .iter()
        .find(|(directive, _)| directive == "ExecStartPre");
    if let Some((_, line)) = first.filter(|(_, line)| !line.value.starts_with('-') && disk.wrapper.is_none()) {
        wanted.push((unit::program(&line.value), format!("ExecStartPre in {}", line.file)));
    }
    let mut bad = Vec::new();
    for (path, wanted_by) in wanted {
        if !path.starts_with('/') || unit::has_specifier(&path) {
            continue;
        }
        let Program::Broken { flaw, .. } = loader.at(&path) else {
            continue;
        };
        if flaw.file != path {
            bad.push(BadFile::new(
                flaw.file,
                format!("it {}, and {path} needs it", flaw.kind),
                wanted_by,
            ));
        } else if flaw.kind == FlawKind::NotExecutable {
            let fix = format!("chmod +x {}", shell(&path));
            bad.push(BadFile::new(path, format!("it {}", flaw.kind), wanted_by).fix(fix));
        } else if flaw.kind == FlawKind::Missing || !runs(&path) {
            bad.push(BadFile::new(path, format!("it {}", flaw.kind), wanted_by));
        }
    }
    bad
}

/// A service creates a directory that is missing, in the nearest one that is not.
pub fn nearest_existing(root: &Root, mut path: &str) -> String {
    loop {
        match root.resolve(path) {
            Ok(real) => return real,
            Err(error) if missing(&error) && path != "/" => path = parent(path),
            Err(_) => return path.to_owned(),
        }
    }
}

/// Why `user` could not have a directory at `path`.
pub fn not_a_directory(root: &Root, path: &str, user: &str) -> Option<BadFile> {
    let real = nearest_existing(root, path);
    let is_other = !root.metadata(&real).ok()?.is_dir();
    let fix = format!("mv {0} {0}.old", shell(&real));
    is_other.then(|| BadFile::new(&real, "it is not a directory", user).fix(fix))
}

/// Why `user` could not write to this directory or file. Nothing is written to find out.
pub fn unwritable(root: &Root, table: &[MountEntry], path: &str, user: &str) -> Option<BadFile> {
    let real = nearest_existing(root, path);
    // The node's own table decides. This process may see a mount as read-only that the service can write to.
    let mount = mountinfo::holding(table, &real)?;
    if mount.read_only || mount.turned_read_only() {
        let problem = format!("{path}, where {user} writes when it starts, is read-only");
        let fix = if mount.read_only {
            format!(
                "mount -o remount,bind,rw {}  # unless dmesg shows disk errors",
                shell(&mount.path)
            )
        } else {
            "dmesg | grep -i error  # then check the disk before mounting it again".into()
        };
        return Some(BadFile::new(&mount.path, problem, user).fix(fix));
    }
    let is_immutable = access(&root.locate(&real).ok()?, AccessFlags::W_OK) == Err(Errno::EPERM);
    let problem = format!("it is immutable, and {user} writes there when it starts");
    is_immutable.then(|| BadFile::new(&real, problem, user).fix(format!("chattr -i {}", shell(&real))))
}

/// One mount spoils several directories.
pub fn one_per_path(bad: &mut Vec<BadFile>) {
    let mut seen = std::collections::HashSet::new();
    bad.retain(|bad| seen.insert(bad.path.clone()));
}
