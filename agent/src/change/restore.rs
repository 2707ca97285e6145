//! Restores files to an earlier state, and keeps a copy of each version that it replaces.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::files;
use crate::host::Root;
use crate::host::root::{file_name, parent};
use crate::host::working_settings::{FileAccess, FileState};

/// Dirty pages count against the agent's memory limit, so a large file is synced after each chunk.
const CHUNK_BYTES: u64 = 8 << 20;

/// Atomically replaces `path` with the content of `source`.
pub fn write_file(path: &Path, mut source: impl Read, access: FileAccess) -> io::Result<()> {
    files::replace_with(path, 0o600, |file| {
        while io::copy(&mut source.by_ref().take(CHUNK_BYTES), file)? > 0 {
            file.sync_data()?;
        }
        fchown(&*file, Some(access.uid), Some(access.gid))?;
        file.set_permissions(Permissions::from_mode(access.mode))
    })
}

/// Atomically replaces `path` with a copy of `source` that has the same owner and mode.
pub fn copy_file(source: &Path, path: &Path) -> io::Result<()> {
    let source = File::open(source)?;
    let access = FileAccess::from(&source.metadata()?);
    write_file(path, source, access)
}

/// Hard-links the entry at `path` to a new name beside it, and returns that path; `None` if there is no such entry.
///
/// The name is hidden and ends in `suffix`, so neither systemd's wildcards nor the kubelet's `--config-dir` match it.
pub fn keep_current(root: &Root, path: &str, suffix: &str) -> io::Result<Option<String>> {
    if FileState::read(root, path).is_ok_and(|state| state == FileState::Absent) {
        return Ok(None);
    }
    let location = files::locate_entry(root, path)?;
    let inode = location.symlink_metadata()?.ino();
    let mut kept_path = format!("{}/.{}.{suffix}", parent(path), file_name(path));
    loop {
        let kept_location = files::locate_entry(root, &kept_path)?;
        match kept_location.symlink_metadata() {
            // A previous attempt was interrupted.
            Ok(existing) if existing.ino() == inode => break,
            Ok(_) => kept_path.push('~'),
            Err(_) => {
                fs::hard_link(&location, &kept_location)?;
                files::sync_parent(&kept_location)?;
                break;
            }
        }
    }
    Ok(Some(kept_path))
}

/// Atomically gives the entry at `path` this `state`.
pub fn set_state(root: &Root, path: &str, state: &FileState) -> io::Result<()> {
    let location = files::ensure_dir(root, parent(path))?.join(file_name(path));
    match state {
        FileState::Absent => files::remove(&location),
        FileState::File { base64, access } => {
            let content = BASE64_STANDARD.decode(base64).map_err(io::Error::other)?;
            write_file(&location, content.as_slice(), *access)
        }
        FileState::Symlink { target } => {
            let draft = location.with_extension("nodetend-draft");
            files::remove(&draft)?;
            symlink(target, &draft)?;
            fs::rename(draft, &location)?;
            files::sync_parent(&location)
        }
    }
}
