//! Writing and renaming files on the node.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::host::Root;
use crate::host::root::{file_name, missing, parent};

pub const RUN_DIR: &str = "/run/nodetend";

/// Where the node's path lies for this process, without following a link in its last part.
pub fn locate_entry(root: &Root, path: &str) -> io::Result<PathBuf> {
    Ok(root.locate(parent(path))?.join(file_name(path)))
}

pub fn ensure_dir(root: &Root, dir: &str) -> io::Result<PathBuf> {
    match root.locate(dir) {
        Err(error) if missing(&error) => {
            let place = ensure_dir(root, parent(dir))?.join(file_name(dir));
            fs::DirBuilder::new().recursive(true).mode(0o755).create(&place)?;
            sync_parent(&place).map(|()| place)
        }
        place => place,
    }
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

/// After a crash, the path holds the old content or the new.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    replace_with(path, mode, |file| file.write_all(content))
}

/// Like `replace`, with the content that `write` puts into the new file.
pub(super) fn replace_with(path: &Path, mode: u32, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_extension("nodetend-draft");
    remove(&draft)?;
    let written = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)
        .and_then(|mut file| {
            write(&mut file)?;
            file.sync_all()
        });
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(remove(&draft)))?;
    sync_parent(path)
}

pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if missing(&error) => Ok(()),
        removed => removed.and_then(|()| sync_parent(path)),
    }
}

/// Never overwrites a file that has other content.
pub fn rename(root: &Root, from: &str, to: &str) -> anyhow::Result<()> {
    let source = locate_entry(root, from)?;
    let target = locate_entry(root, to)?;
    if target.symlink_metadata().is_ok() {
        if source.symlink_metadata().is_err() {
            return Ok(());
        }
        ensure!(
            root.bytes(from)? == root.bytes(to)?,
            "{to} already exists with other content"
        );
    }
    fs::rename(source, &target)?;
    Ok(sync_parent(&target)?)
}
