//! The timeline's file: JSON with a `schema`, replaced whole. Only root reads it, since it has digests of secret values.

use anyhow::Context;
use serde::Deserialize;

use crate::change::files;
use crate::host::Root;
use crate::host::root::{file_name, missing, parent};
use crate::timeline::{SCHEMA, Timeline};

pub const PATH: &str = "/var/lib/nodetend/timeline.json";
pub const DAMAGED_PATH: &str = "/var/lib/nodetend/timeline.damaged";

pub enum Stored {
    Nothing,
    Timeline(Timeline),
    /// A newer release wrote it, and it has to stay as it is.
    Newer(u64),
    Damaged,
}

#[derive(Deserialize)]
struct Header {
    schema: u64,
}

pub fn read(root: &Root) -> anyhow::Result<Stored> {
    let content = match root.bytes(PATH) {
        Err(error) if missing(&error) => return Ok(Stored::Nothing),
        content => content.with_context(|| format!("cannot read {PATH}"))?,
    };
    Ok(match serde_json::from_slice(&content) {
        Ok(Header { schema }) if schema > SCHEMA.into() => Stored::Newer(schema),
        _ => serde_json::from_slice(&content).map_or(Stored::Damaged, |mut timeline: Timeline| {
            timeline.redact_legacy_findings();
            Stored::Timeline(timeline)
        }),
    })
}

pub fn set_aside(root: &Root) -> anyhow::Result<()> {
    let moved = std::fs::rename(root.locate(PATH)?, files::locate_entry(root, DAMAGED_PATH)?);
    moved.with_context(|| format!("cannot move {PATH} aside"))
}

pub fn write(root: &Root, timeline: &Timeline) -> anyhow::Result<()> {
    let path = files::ensure_dir(root, parent(PATH))?.join(file_name(PATH));
    files::replace(&path, &serde_json::to_vec(timeline)?, 0o600).with_context(|| format!("cannot write {PATH}"))
}
