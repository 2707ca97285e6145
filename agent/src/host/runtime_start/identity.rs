//! The file in which containerd keeps its UUID. A power cut can leave it full of zeros.
//! containerd then starts, but fails CRI's `Status` call, and the Node is not Ready.

use uuid::Uuid;

use super::Known;
use super::config::Config;
use crate::host::Root;
use crate::host::root::missing;
use crate::model::{BadFile, RuntimeStart};
use crate::text::shell;

pub fn judge(root: &Root, known: &Known<'_>, config: &Config, start: &mut RuntimeStart) {
    // A containerd 1 that minds the file reads it at every call. One that still answers does not mind.
    if known.major_version == Some(1) {
        return;
    }
    let path = format!("{}/io.containerd.grpc.v1.introspection/uuid", config.root);
    match root.bytes(&path) {
        // containerd replaces an empty file.
        Ok(content) if content.is_empty() || Uuid::try_parse_ascii(&content).is_ok() => {}
        Ok(_) => {
            let fix = format!("rm {}  # containerd makes a new one", shell(&path));
            let bad = BadFile::new(path, "it holds no UUID", "containerd");
            start.bad_files.push(bad.fix(fix));
        }
        Err(error) if missing(&error) => {}
        Err(error) => start.unseen = Some(format!("cannot read {path}: {error}")),
    }
}
