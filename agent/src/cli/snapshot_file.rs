//! Reads what `nodetend snapshot` wrote.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;

use crate::model::{SNAPSHOT_SCHEMA, Snapshot};
use crate::text;

const MAX_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
struct Header {
    schema: Option<u64>,
    taken_at: Option<serde::de::IgnoredAny>,
}

pub fn read(path: &Path) -> anyhow::Result<Snapshot> {
    load(path).with_context(|| format!("cannot use the snapshot {}", path.display()))
}

fn load(path: &Path) -> anyhow::Result<Snapshot> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut raw = Vec::new();
    let length = source.take(MAX_BYTES + 1).read_to_end(&mut raw)?;
    ensure!(
        length as u64 <= MAX_BYTES,
        "it is larger than {}",
        text::bytes(MAX_BYTES)
    );
    parse(&text::decode(&raw))
}

fn parse(json: &str) -> anyhow::Result<Snapshot> {
    ensure!(!json.trim().is_empty(), "it is empty");
    let explain = |error: serde_json::Error| {
        if error.is_eof() {
            anyhow!("it is truncated: it ends at line {}", error.line())
        } else {
            anyhow!("{error}")
        }
    };
    match serde_json::from_str(json).map_err(explain)? {
        Header {
            schema: Some(schema), ..
        } if schema > SNAPSHOT_SCHEMA.into() => {
            bail!("it has schema {schema}, from a newer nodetend; this one reads up to {SNAPSHOT_SCHEMA}")
        }
        Header {
            schema: Some(_),
            taken_at: Some(_),
        } => serde_json::from_slice(json.as_bytes()).map_err(explain),
        Header { .. } => bail!("it is JSON, but not the output of `nodetend snapshot`"),
    }
}
