//! The two databases that containerd has to open. Only their headers are read, and no lock is taken.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use super::config::Config;
use crate::host::root::{missing, parent};
use crate::host::{Root, start_faults};
use crate::model::{BadFile, RuntimeStart};
use crate::parse::bolt;
use crate::parse::mountinfo::MountEntry;

/// The second header starts one page in, and the first may be too damaged to say how large a page is.
const PAGE_SIZES: [u64; 4] = [4096, 8192, 16384, 65536];

fn paths(config: &Config) -> [String; 2] {
    [
        format!("{}/io.containerd.metadata.v1.bolt/meta.db", config.root),
        format!(
            "{}/io.containerd.snapshotter.v1.{}/metadata.db",
            config.root, config.snapshotter
        ),
    ]
}

pub fn judge(root: &Root, table: &[MountEntry], config: &Config, start: &mut RuntimeStart) {
    for path in paths(config) {
        let place = start_faults::not_a_directory(root, parent(&path), "containerd");
        start
            .bad_files
            .extend(place.or_else(|| start_faults::unwritable(root, table, &path, "containerd")));
        match damage(root, &path) {
            Ok(None) => {}
            Ok(Some(problem)) => {
                let fix = format!(
                    "# drain the node, stop containerd, move {} aside and keep it: images are pulled again, but imported ones and \
                     those of Docker or other namespaces do not come back",
                    config.root
                );
                start.bad_files.push(BadFile::new(path, problem, "containerd").fix(fix));
            }
            Err(error) if missing(&error) => {}
            Err(error) => start.unseen = Some(format!("cannot read {path}: {error}")),
        }
    }
}

fn damage(root: &Root, path: &str) -> io::Result<Option<&'static str>> {
    let mut options = File::options();
    let file = options
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(root.locate(path)?)?;
    if !file.metadata()?.is_file() {
        return Ok(Some("it is not a regular file"));
    }
    let mut headers = Vec::new();
    for offset in [0].into_iter().chain(PAGE_SIZES) {
        let mut page = [0; bolt::HEADER_BYTES];
        let length = file.read_at(&mut page, offset)?;
        headers.extend(bolt::header(&page[..length]));
    }
    // The file grows before its header says so, and is therefore measured last.
    let length = file.metadata()?.len();
    Ok(match headers.iter().max_by_key(|header| header.transaction) {
        // containerd starts an empty one afresh.
        None if length == 0 => None,
        None => Some("both headers of this database are damaged"),
        Some(header) if header.bytes > length => Some("this database is cut short"),
        Some(_) => None,
    })
}

/// Databases that a process has open, and that are no longer the ones on disk.
pub fn removed_under(root: &Root, pid: u32) -> Vec<String> {
    let maps = root.proc(&format!("{pid}/maps")).unwrap_or_default();
    let mut removed = Vec::new();
    for line in maps.lines() {
        let Some(path) = line.find('/').map(|start| &line[start..]) else {
            continue;
        };
        let name = path.trim_end_matches(" (deleted)");
        let is_database = name.ends_with("/meta.db") || name.ends_with("/metadata.db");
        // A file that was moved away is still mapped, under its new name.
        if is_database && (name != path || root.metadata(name).is_ok_and(|file| file.len() == 0)) {
            removed.push(name.to_owned());
        }
    }
    removed.dedup();
    removed
}

/// For a process that runs with this very config, and so has made these when it started.
pub fn lost(root: &Root, pid: u32, config: &Config) -> Vec<String> {
    let [metadata, _] = paths(config);
    let made = [&config.state, &config.root, &metadata];
    match made.into_iter().find(|path| !root.exists(path)) {
        Some(path)
            if root
                .proc(&format!("{pid}/maps"))
                .is_ok_and(|maps| maps.contains("meta.db")) =>
        {
            vec![path.clone()]
        }
        _ => removed_under(root, pid),
    }
}
